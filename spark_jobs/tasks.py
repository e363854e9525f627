"""What runs in Spark's Python workers. Heavy imports wait until a task needs them: the driver imports this too."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pyspark import TaskContext

from lakestore import HourscoreError
from lakestore.errors import describe_error, is_out_of_space
from model_registry.model import Resources

if TYPE_CHECKING:
    import pyarrow as pa

    from model_registry.profile import Comparison
    from model_registry.verdicts import Trial, Verdict
    from spark_jobs.planning import Split
    from spark_jobs.spec import ColumnLister, Input, Part, Scoring, Tally

EXPECTED = re.compile(r"^RuntimeError: hourscore: (.*)$", re.MULTILINE)


@contextlib.contextmanager
def expected_errors() -> Iterator[None]:
    """Marks an expected error, so that the driver finds its sentence among Spark's stack traces."""
    try:
        yield
    except HourscoreError as error:
        raise RuntimeError("hourscore: " + " ".join(str(error).splitlines())) from None
    except OSError as error:
        if not is_out_of_space(error):
            raise
        raise RuntimeError(f"hourscore: {describe_error(error)}") from None


def task_resources(batch_size: int | None = None) -> Resources:
    task = TaskContext.get()
    assert task is not None
    gpus = task.resources().get("gpu")
    return Resources(max(1, int(task.cpus())), tuple(gpus.addresses) if gpus else (), batch_size)


def read_sample(hour: Input, list_columns: ColumnLister | None) -> pa.RecordBatch:
    from spark_jobs.reading import direct
    from spark_jobs.spec import SAMPLE_ROWS

    return direct.read_sample(hour, SAMPLE_ROWS, list_columns)


def vet(trial: Trial, holdout: Input | None, sample: Callable[[], pa.RecordBatch]) -> Verdict:
    from model_registry import vetting
    from spark_jobs.reading.holdout import read_holdout

    with expected_errors():
        return vetting.vet(trial, sample(), task_resources(), (lambda: read_holdout(holdout)) if holdout else None)


def list_trial_columns(trial: Trial) -> list[str]:
    """Return the columns that the candidate or the serving version may read."""
    from model_registry.cache import local_copy
    from model_registry.input_columns import list_input_columns

    with expected_errors():
        own_columns = list_input_columns(local_copy(trial.state, trial.version.checksum), trial.recipe)
    return [*own_columns, *(trial.serving.build.columns if trial.serving else ())]


def shadow(job: Scoring, sample: Callable[[], pa.RecordBatch]) -> Comparison | None:
    from model_registry.contest import Contest

    assert job.shadow
    contest = Contest(job.state, job.shadow.servable, job.shadow.baseline, task_resources())
    return contest.compare(job.shadow.version, sample(), job.shadow.output)


def score(job: Scoring, hour: Input, split: Split) -> Tally:
    from spark_jobs.splits import score_split

    with expected_errors():
        return score_split(job, hour, split, task_resources(job.batch_size))


def score_nothing(job: Scoring) -> Tally:
    from spark_jobs.splits import no_rows, score_rows

    with expected_errors():
        return score_rows(job, 0, [no_rows(job)], task_resources(job.batch_size))


def widen(work: str, columns: str, part: Part) -> Part:
    from spark_jobs.parts import rewrite

    with expected_errors():
        return part if part.columns == columns else rewrite(work, part, columns)

"""The driver's side of trying a version on a sample: vetting it, or shadowing the serving one with it."""

import functools
import threading
import traceback
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pyspark import SparkContext

from model_registry.profile import Comparison
from model_registry.verdicts import Trial, Verdict
from spark_jobs import tasks
from spark_jobs.slots import count_slots
from spark_jobs.spec import SAMPLE_ROWS, ColumnLister, Input, Scoring

if TYPE_CHECKING:
    import pyarrow as pa

MAX_SHADOW_S = 120
SHADOW_TIME_SHARE = 0.25
"""Of the time between the end of scoring and the deadline."""


def vet(context: SparkContext, trial: Trial, hour: Input, holdout: Input | None) -> Verdict:
    if trial.serving:
        row_count = max(_count_rows(hour), trial.recent_row_count)
        trial = trial.model_copy(update={"rows_per_slot": row_count / count_slots(context)})
    # Files are sampled inside the task, where no other task can be started.
    list_in_task = functools.partial(tasks.list_trial_columns, trial)
    list_columns = list_in_task if hour.reader == "splits" else create_column_lister(context, trial)
    return _on_sample(context, hour, functools.partial(tasks.vet, trial, holdout), list_columns)


def shadow(context: SparkContext, job: Scoring, hour: Input) -> Comparison | None:
    """Return None if the comparison fails or times out: a version that does not serve must not cost the hour."""
    if job.shadow is None:
        return None
    timeout_s = min(MAX_SHADOW_S, (job.shadow.deadline - datetime.now(UTC)).total_seconds() * SHADOW_TIME_SHARE)
    group, results = f"shadow-{uuid.uuid4().hex}", []
    columns = (*job.shadow.servable.build.columns, *job.shadow.baseline.build.columns)

    def compare() -> None:
        context.setJobGroup(group, "Shadow scoring", interruptOnCancel=True)
        try:
            results.append(_on_sample(context, hour, functools.partial(tasks.shadow, job), lambda: columns))
        except Exception:
            traceback.print_exc()

    thread = threading.Thread(target=compare, daemon=True)
    thread.start()
    thread.join(timeout_s)
    if thread.is_alive():
        context._jsc.sc().cancelJobGroupAndFutureJobs(group)
    return results[0] if results else None


def create_column_lister(context: SparkContext, trial: Trial) -> ColumnLister:
    return lambda: context.parallelize([trial], 1).map(tasks.list_trial_columns).collect()[0]


def sample_reader(hour: Input, list_columns: ColumnLister | None = None) -> Callable[[], pa.RecordBatch]:
    """A function to send to a task."""
    if hour.reader == "splits":
        return functools.partial(tasks.read_sample, hour, list_columns)
    from spark_jobs.reading.through_spark import read_frame, read_sample

    sample = read_sample(read_frame(hour), SAMPLE_ROWS, list_columns)
    return lambda: sample


def _on_sample[T](
    context: SparkContext, hour: Input, task: Callable[[Callable[[], pa.RecordBatch]], T], list_columns: ColumnLister
) -> T:
    read = sample_reader(hour, list_columns)
    return context.parallelize([0], 1).map(lambda _: task(read)).collect()[0]


def _count_rows(hour: Input) -> float:
    if hour.reader == "splits":
        from spark_jobs.reading.direct import rows_per_byte

        return rows_per_byte(hour) * sum(file.size for file in hour.files)
    from spark_jobs.reading.through_spark import read_frame

    return read_frame(hour).count()

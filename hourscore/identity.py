"""What makes two attempts at an hour equal: in their output, and in the work that one may take over from the other."""

import lakestore
from hourscore.attempt import Attempt
from hourscore.pipeline import SESSION_TIMEZONE_KEY
from hourscore.publishing import WORK_PREFIX, Manifest
from lakestore import join
from lakestore.documents import digest
from model_registry.reasons import has_out_of_memory_rows
from model_registry.verdicts import Servable
from spark_jobs.spec import Input
from spark_jobs.work import Work


def get_output_settings(attempt: Attempt) -> dict[str, object]:
    """Return the settings that affect the output. Defaults are left out, so that a new setting keeps old identities."""
    pipeline = attempt.pipeline
    settings = pipeline.input_at(attempt.hour).model_dump(
        include={"keep", "sql", "format", "decimal"}, exclude_defaults=True
    )
    if pipeline.session_timezone != "UTC" and SESSION_TIMEZONE_KEY not in pipeline.spark.conf:
        settings["timezone"] = pipeline.session_timezone
    return settings | pipeline.registry.recipe.model_dump(mode="json", exclude_defaults=True)


def compute_identity(attempt: Attempt, input_snapshot: Input) -> str:
    # Rows with no files behind them may have changed without a sign, so each attempt scores them afresh.
    source = input_snapshot.files if input_snapshot.folder else attempt.record.attempt
    return digest([source, attempt.record.model_version, attempt.record.model_checksum, get_output_settings(attempt)])


def is_up_to_date(attempt: Attempt, published: Manifest) -> bool:
    """Return whether the published output is the one that `attempt` would write."""
    if published.identity != attempt.record.identity:
        return False
    is_own = published.attempt == attempt.record.attempt
    return is_own or not (attempt.record.forced or has_out_of_memory_rows(published.reasons))


def get_work(
    attempt: Attempt, directory: str, input_snapshot: Input, servable: Servable | None, published: Manifest | None
) -> Work:
    """Return the work directory. Attempts share one only if they read and score the same way, to replace one output."""
    resume_key: list[object] = [
        input_snapshot.reader,
        input_snapshot.folder_values,
        servable and (servable.files, servable.build.engine),
        published and published.attempt,
    ]
    if input_snapshot.reader == "spark":
        sql_conf = {key: value for key, value in attempt.pipeline.spark.conf.items() if key.startswith("spark.sql.")}
        # A query may join tables whose changes nothing shows.
        resume_key += [sql_conf, input_snapshot.sql and attempt.record.attempt]
    return Work(join(directory, _get_work_prefix(attempt) + digest(resume_key)[:8]))


def find_work(attempt: Attempt, directory: str) -> Work | None:
    """Return the work directory that the score step left for the attempt's identity."""
    names = (entry.name for entry in lakestore.list_dir(directory))
    return next((Work(join(directory, name)) for name in names if name.startswith(_get_work_prefix(attempt))), None)


def _get_work_prefix(attempt: Attempt) -> str:
    return f"{WORK_PREFIX}{attempt.record.identity}-"

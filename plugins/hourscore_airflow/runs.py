"""A DAG run as an attempt at an hour."""

import contextlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException

from hourscore import hours
from hourscore.attempt import Attempt, Final
from hourscore.ledger import Trigger
from hourscore.operations.timeline import get_output_id, last_announced
from hourscore.pipeline import Pipeline
from hourscore_airflow.names import CATCH_UP_RUN
from lakestore import UsageError

_TRIGGERS: dict[str, Trigger] = {"scheduled": "scheduled", "backfill": "backfill"}


@contextlib.contextmanager
def attempt_of(pipeline: Pipeline, context: Mapping[str, Any], *, connect: bool = True) -> Iterator[Attempt]:
    """The run's attempt. An error that a retry cannot mend fails the task at once.

    With `connect` its pipeline has the Spark connection's master. Any step may need it, to ask a metastore.
    """
    run, params = context["dag_run"], context["params"]
    kind = _TRIGGERS.get(getattr(run.run_type, "value", run.run_type), "manual")
    try:
        hour = _hour(pipeline, run, params.get("hour"))
        if kind != "manual" and pipeline.scoring_hour(hour) != hour:
            raise AirflowSkipException("The clocks went back. The next run scores the folder that both hours fill.")
        trigger = "cleared" if run.clear_number else "catch_up" if run.run_id.startswith(CATCH_UP_RUN) else kind
        run_id = f"{run.run_id}#{run.clear_number or 0}"
        user = run.triggering_user_name if trigger in ("manual", "backfill") else None
        version, force = params.get("model_version"), bool(params.get("force"))
        attempt = Attempt.open(pipeline, hour, trigger, run_id, version, user=user, force=force)
        if connect and pipeline.spark.conn_id:
            _connect(attempt, pipeline.spark.conn_id)
        yield attempt
    except (Final, UsageError) as error:
        raise AirflowFailException(str(error)) from None


def _connect(attempt: Attempt, conn_id: str) -> None:
    """Gives the attempt's pipeline the connection's master and deploy mode."""
    try:
        Connection.get(conn_id)  # The provider would take a missing one to mean YARN.
    except AirflowNotFoundException:
        attempt.update(error=f"Airflow has no connection {conn_id!r}. Add it, or change spark.conn_id.")
        raise Final(attempt.record.error) from None
    settings, resolved = attempt.pipeline.spark, SparkSubmitHook(conn_id=conn_id)._connection
    mode = {"spark.submit.deployMode": resolved["deploy_mode"]} if resolved["deploy_mode"] else {}
    spark = settings.model_copy(update={"master": resolved["master"], "conf": settings.conf | mode})
    attempt.pipeline = attempt.pipeline.model_copy(update={"spark": spark})


def _hour(pipeline: Pipeline, run: Any, named: str | None) -> datetime:
    """From nothing that changes when a run is cleared."""
    zone = pipeline.schedule.timezone
    if named:
        return hours.parse_hour(named, zone)
    if run.data_interval_start:
        return hours.start_of_hour(run.data_interval_start, zone)
    return hours.last_complete_hour(run.run_after, zone)


def is_news(attempt: Attempt) -> bool:
    """Whether consumers have yet to hear of this output: a crash or `hourscore run` may have published it silently."""
    earlier = [record for record in attempt.ledger.attempts(attempt.hour) if record.attempt < attempt.record.attempt]
    return last_announced(earlier) != get_output_id([*earlier, attempt.record])

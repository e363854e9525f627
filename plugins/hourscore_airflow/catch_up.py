"""One look of the catch-up DAG: raise the alerts, then trigger what is due as runs of the hourly DAG."""

import logging
from collections.abc import Mapping
from typing import Any

from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import TriggerDagRun

from hourscore import hours
from hourscore.operations.catch_up import Due, Inputs, Rescoring, current_hour_is_busy, due_hours, under_way
from hourscore.operations.timeline import Timeline
from hourscore.pipeline import Pipeline
from hourscore_airflow import metrics, names
from hourscore_airflow.alerts import alert_on_pipeline

log = logging.getLogger("hourscore")

_ACTIVE = ["queued", "running"]
_STARTS = 3
"""How many runs may end without reaching the ledger, before an hour is left alone."""


def catch_up(pipeline: Pipeline, context: Mapping[str, Any]) -> bool:
    """Whether there is nothing left to trigger or to wait for."""
    task, dag_id = context["ti"], names.hourly_dag(pipeline.name)
    if task.get_dag(dag_id).is_paused:
        raise AirflowSkipException(f"{dag_id} is paused.")
    timeline, inputs, rescoring = Timeline.read(pipeline), Inputs.of(pipeline), _rescoring(pipeline, context)
    metrics.report_backlog(timeline)
    delivered = alert_on_pipeline(timeline, context)

    busy = under_way(timeline)
    for due in due_hours(timeline, inputs, rescoring):
        if busy >= pipeline.catch_up.at_once or _yields(timeline, inputs, task, dag_id):
            return False
        busy += _trigger(task, dag_id, due)
    if busy:
        return False

    if rescoring and (left := [hours.label(hour.start) for hour in timeline.hours if rescoring.covers(hour)]):
        if any(hour.is_running and rescoring.covers(hour) for hour in timeline.hours):
            return False
        raise AirflowFailException(
            f"{len(left)} hours still hold a revoked version's scores, as their input is gone or their run failed: "
            f"{', '.join(left[:20])}. See `hourscore history`."
        )
    if not delivered:
        raise AirflowFailException("An alert could not be delivered. The notifier's error is in this log.")
    return True


def _rescoring(pipeline: Pipeline, context: Mapping[str, Any]) -> Rescoring | None:
    revoked = pipeline.registry.list_revoked_versions() if context["params"]["rescore"] else None
    return Rescoring(context["dag_run"].start_date, revoked) if revoked else None


def _yields(timeline: Timeline, inputs: Inputs, task: Any, dag_id: str) -> bool:
    """To the current hour, and to its scheduled run, which Airflow may have made even after the deadline."""
    if current_hour_is_busy(timeline, inputs):
        return True
    newest = hours.last_complete_hour(timeline.now, timeline.pipeline.schedule.timezone)
    unstarted = not any(hour.start == newest and hour.attempts for hour in timeline.hours)
    return unstarted and task.get_dr_count(dag_id, logical_dates=[newest], states=_ACTIVE) > 0


def _trigger(task: Any, dag_id: str, due: Due) -> bool:
    """Whether the hour now has a run. Its id names the attempt that it will make, so it is never triggered twice."""
    hour, attempt = hours.label(due.hour.start), due.hour.last.attempt + 1 if due.hour.last else 1
    run_ids = [f"{names.CATCH_UP_RUN}{hour}__{attempt}.{start}" for start in range(_STARTS)]
    if task.get_dr_count(dag_id, run_ids=run_ids, states=_ACTIVE):
        return True
    if (ended := task.get_dr_count(dag_id, run_ids=run_ids)) == _STARTS:
        log.error("Hour %s is left alone: %d runs ended before they reached the ledger.", hour, ended)
        return False
    log.info("Triggering hour %s: %s.", hour, due.reason)
    # TriggerDagRunOperator would end this task, or hold a worker's slot while it waits for a run that needs one.
    task_runner.SUPERVISOR_COMMS.send(
        TriggerDagRun(dag_id=dag_id, run_id=run_ids[ended], conf={"hour": hour}, note=f"Catch-up: {due.reason}.")
    )
    return True

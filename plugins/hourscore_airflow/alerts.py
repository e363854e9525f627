"""Raises alerts: in the log, as a metric, and through the pipeline's notifier."""

import logging
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from hourscore import hours
from hourscore.attempt import Attempt
from hourscore.operations.alerts import Alert, Finding, hour_findings, version_findings
from hourscore.operations.outbox import Outbox
from hourscore.operations.timeline import Timeline
from hourscore.operations.versions import recent_verdicts
from hourscore.pipeline import Pipeline
from hourscore_airflow import metrics
from hourscore_airflow.pipelines import pipeline_of
from lakestore import HourscoreError

log = logging.getLogger("hourscore")


def alert_on_pipeline(timeline: Timeline, context: Mapping[str, Any]) -> bool:
    """Whether every alert was delivered."""
    verdicts = recent_verdicts(timeline.pipeline.registry)
    return _send(timeline.pipeline, [*hour_findings(timeline), *version_findings(timeline, verdicts)], context)


def alert_on_attempt(attempt: Attempt, context: Mapping[str, Any]) -> None:
    """It never fails the run: catch-up comes upon the same findings, and sends what is left."""
    pipeline, ledger, now = attempt.pipeline, attempt.ledger, hours.now()
    try:
        records = [*ledger.attempts(attempt.hour - hours.HOUR), *ledger.attempts(attempt.hour)]
        timeline = Timeline.build(pipeline, now, ledger.beginning(), records, since=now)
        verdicts = recent_verdicts(pipeline.registry) if "vet" in attempt.record.steps else []
        _send(pipeline, [*hour_findings(timeline, only=attempt.hour), *version_findings(timeline, verdicts)], context)
    except (HourscoreError, OSError) as error:
        log.warning("Alerts could not be raised: %s", error)


def deadline_missed(context: dict[str, Any]) -> None:
    """The callback of Airflow's deadline alert, which fires even if no task of the run could start."""
    run = context["dag_run"]
    log.error(
        "%s has not published its hour by the deadline (run %s). See `hourscore history`.",
        run["dag_id"],
        run["dag_run_id"],
    )
    alert_on_pipeline(Timeline.read(pipeline_of(run["dag_id"])), context)


def _send(pipeline: Pipeline, findings: Iterable[Finding], context: Mapping[str, Any]) -> bool:
    def deliver(alert: Alert) -> bool:
        log.error("%s\n%s", alert.title, alert.text)
        if name := pipeline.alerts.notifier:
            try:
                # A new one each time, as a notifier overwrites its templates with what they render to.
                pkgutil.resolve_name(name)(**pipeline.alerts.arguments)({**context, "alert": alert})
            except Exception:
                log.exception("The notifier %s failed. Catch-up will send the alert again.", name)
                return False
        metrics.report_alert(alert)
        return True

    return Outbox(pipeline).send(findings, deliver)

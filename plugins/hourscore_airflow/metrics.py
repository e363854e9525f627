"""Metrics, through whichever of StatsD and OpenTelemetry Airflow's `[metrics]` settings turn on."""

from airflow.sdk.observability import stats

from hourscore.ledger import Record
from hourscore.operations.alerts import Alert
from hourscore.operations.timeline import Timeline

_GAUGES = ("runtime_s", "budget_s", "rows_in", "rows_scored", "rows_rejected", "model_version", "headroom_rows")


def report_attempt(record: Record) -> None:
    stats.incr(_name(record.pipeline, f"attempts.{record.status}"))
    values = {field: getattr(record, field) for field in _GAUGES}
    values |= {f"step_s.{step}": seconds for step, seconds in record.steps.items()}
    values["drift"] = max(record.drift.values(), default=None)
    for name, value in values.items():
        if value is not None:
            stats.gauge(_name(record.pipeline, name), value)


def report_backlog(timeline: Timeline) -> None:
    """Catch-up sends it each time it looks, so its absence means that Airflow is down."""
    recent = (hour for hour in timeline.hours if hour.start >= timeline.look_back_from)
    overdue = sum(hour.current is None and hour.deadline < timeline.now for hour in recent)
    stats.gauge(_name(timeline.pipeline.name, "hours_overdue"), overdue)


def report_alert(alert: Alert) -> None:
    stats.incr(_name(alert.pipeline, f"alerts.{alert.kind}"))


def _name(pipeline: str, metric: str) -> str:
    """The pipeline is in the name, because plain StatsD has no tags."""
    return f"hourscore.{pipeline.replace('.', '_')}.{metric}"

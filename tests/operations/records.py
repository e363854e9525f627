"""Ledgers made up for the tests of decisions. Hours are numbered as in `tests.project.at`."""

from datetime import timedelta

from hourscore import hours
from hourscore.ledger import Beginning, Ledger, Record
from hourscore.operations.timeline import MEMORY, Timeline
from tests.project import at


def record(hour, status="published", trigger="scheduled", started=None, version=1, **fields):
    """An attempt that took a minute, from `started` or from the end of its hour."""
    start = at(hour) + hours.HOUR if started is None else at(started)
    landed = status in ("published", "unchanged")
    defaults = {
        "attempt": 1,
        "on_time": landed and start < at(hour) + 2 * hours.HOUR,
        "deadline": start + hours.HOUR,
        "budget_s": 3600,
        "runtime_s": {"running": None, "missed": 3600}.get(status, 60),
        "steps": {"wait": 1, "look": 1, "score": 50},
        "model_version": version,
        "model_checksum": f"sum{version}",
        "identity": f"by-{version}",
    }
    return Record(pipeline="risk", hour=at(hour), status=status, trigger=trigger, started_at=start, **defaults | fields)


def timeline(project, now, *records):
    """The pipeline began with the first of the records."""
    beginning = Beginning(at=records[0].started_at, hour=records[0].hour) if records else None
    since = at(now) - project.pipeline.catch_up.look_back - MEMORY
    return Timeline.build(project.pipeline, at(now), beginning, records, since)


def store(project, *records):
    ledger = Ledger(project.pipeline.state.path)
    ledger.initialize(project.pipeline.name, Beginning(at=records[0].started_at, hour=records[0].hour))
    return [ledger.claim(each) for each in records]


def number(hour):
    return (hour - at(0)) / timedelta(hours=1)

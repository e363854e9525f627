"""Removes what no hour needs any more."""

from datetime import datetime, timedelta

from hourscore import hours, publishing
from hourscore.ledger import Ledger
from hourscore.operations.outbox import Outbox
from hourscore.operations.settings import RetentionSettings
from hourscore.operations.timeline import MEMORY, Timeline
from hourscore.pipeline import Pipeline
from lakestore import join
from lakestore.documents import Document, digest
from model_registry.promotions import back_up_promotion
from model_registry.retention import remove_unused

EVERY = timedelta(days=1)
_PASS_VERSION = 2
"""Raise it when the daily pass gains a step, so that the first run after an upgrade makes one."""


class _Tidied(Document):
    at: datetime
    settings: str


def tidy(pipeline: Pipeline) -> None:
    """After each attempt. What needs the whole ledger is done once a day, so that an hour costs the same each year."""
    state, keep, now = pipeline.state.path, pipeline.retention, hours.now()
    if promotion := pipeline.registry.last_promotion():
        back_up_promotion(state, promotion)
    publishing.remove_expired(state, before=now - keep.superseded)
    location, settings = join(state, "tidied.json"), digest([_PASS_VERSION, keep.model_dump(mode="json")])
    last = _Tidied.read_if_intact(location)
    if last is None or last.settings != settings or now - last.at >= _interval(keep):
        remove_expired(Timeline.read(pipeline))
        _Tidied(at=now, settings=settings).write(location)


def _interval(keep: RetentionSettings) -> timedelta:
    return min(EVERY, keep.splits, keep.models)


def remove_expired(timeline: Timeline) -> None:
    pipeline, now, recent = timeline.pipeline, timeline.now, timeline.look_back_from
    state, keep = pipeline.state.path, pipeline.retention
    records = [record for hour in timeline.hours for record in hour.attempts]

    for hour in timeline.hours:
        last = hour.last
        unfinished = last is not None and not last.landed and not hour.is_running and "look" in last.steps
        if last and unfinished:
            output = last.output or pipeline.output_folder(hour.start)
            if hour.start < recent and last.ended_at < now - keep.splits:
                publishing.remove_abandoned(state, output, last.attempt)
            else:
                publishing.unstage_attempts(output, last.attempt)
    publishing.deactivate_superseded(state)

    in_use = (each for each in records if each.hour >= recent or each.ended_at >= now - keep.models)
    remove_unused(pipeline.registry, {each.version for each in in_use if each.version}, before=now - keep.models)

    # Catch-up and the alerts would take an hour with no record, or no marker, for one that they had overlooked.
    forgotten = recent - MEMORY - timedelta(days=1)
    Outbox(pipeline).forget(before=forgotten)
    if keep.ledger is not None:
        # The ledger is also what leads to abandoned splits.
        Ledger(state).remove_days(min(forgotten, now - max(keep.ledger, keep.splits + EVERY)), records)

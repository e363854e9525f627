"""Which hours to run again, and in what order."""

import functools
import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Self

from hourscore import hours
from hourscore.input_changes import has_new_input, may_gain_partitions
from hourscore.inputs import NotReady, list_input
from hourscore.ledger import Record
from hourscore.operations.timeline import Hour, Timeline, last_announced
from hourscore.pipeline import Pipeline
from lakestore import HourscoreError
from model_registry.verdicts import Version

log = logging.getLogger("hourscore")

Reason = Literal["unpublished", "new input", "revoked version", "unannounced", "late partitions"]

LAST_LOOKUP_WINDOW = timedelta(hours=1)
"""The end of the look-back, in which an hour of several partitions is looked up in the metastore once more."""


@dataclass(frozen=True)
class Due:
    hour: Hour
    reason: Reason


@dataclass(frozen=True)
class Inputs:
    """Questions about an hour's input. Each may take a listing, so they are asked as late as possible."""

    is_ready: Callable[[datetime], bool]
    has_changed: Callable[[datetime], bool]
    may_gain_partitions: Callable[[datetime], bool] = lambda hour: False

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self:
        """One hour's unreadable folder must not stop the others. If it needs a run, that run says what is wrong."""

        def ask(question: Callable[[Pipeline, datetime], bool], unreadable: bool, hour: datetime) -> bool:
            try:
                return question(pipeline, hour)
            except (HourscoreError, OSError) as error:
                log.warning("Hour %s cannot be examined: %s", hours.label(hour), error)
                return unreadable

        return cls(
            functools.partial(ask, _is_ready, True),
            functools.partial(ask, has_new_input, False),
            functools.partial(ask, may_gain_partitions, False),
        )


@dataclass(frozen=True)
class Rescoring:
    """A request to score the revoked versions' hours again, however old they are."""

    asked_at: datetime
    revoked: Collection[Version]

    def covers(self, hour: Hour) -> bool:
        return hour.current is not None and hour.current.version in self.revoked

    def has_tried(self, hour: Hour) -> bool:
        return hour.last is not None and hour.last.started_at >= self.asked_at


def due_hours(timeline: Timeline, inputs: Inputs, rescoring: Rescoring | None = None) -> Iterator[Due]:
    """Those with no output first, then the others, each newest first. An hour with no input uses up no try."""
    idle = [hour for hour in timeline.hours if not hour.is_running and not _awaits_its_own_run(timeline, hour)]
    for hour in sorted(idle, key=lambda hour: hour.current is not None):
        if (reason := _reason(timeline, hour, inputs, rescoring)) and inputs.is_ready(hour.start):
            yield Due(hour, reason)


def under_way(timeline: Timeline) -> int:
    return sum(1 for hour in timeline.hours if hour.last and hour.is_running and hour.last.trigger == "catch_up")


def current_hour_is_busy(timeline: Timeline, inputs: Inputs) -> bool:
    """Whether the hour that has just ended is being scored, or is about to be."""
    newest = hours.last_complete_hour(timeline.now, timeline.pipeline.schedule.timezone)
    hour = next((hour for hour in timeline.hours if hour.start == newest), None)
    if hour is None or not (hour.is_running or _awaits_its_own_run(timeline, hour)):
        return False
    if hour.state(timeline.now) == "running":
        return True
    return inputs.is_ready(newest) if timeline.pipeline.input.path else not hour.attempts


def _is_ready(pipeline: Pipeline, hour: datetime) -> bool:
    """Only Spark can tell for a table or a query, so there the run itself finds out."""
    try:
        if pipeline.input.path is not None:
            list_input(pipeline, hour)
    except NotReady:
        return False
    return True


def _awaits_its_own_run(timeline: Timeline, hour: Hour) -> bool:
    """Airflow schedules only the last complete hour, so an earlier one gets no run even if it is not yet due."""
    newest = hours.last_complete_hour(timeline.now, timeline.pipeline.schedule.timezone)
    return hour.start == newest and not hour.attempts and timeline.now < hour.deadline


def _reason(timeline: Timeline, hour: Hour, inputs: Inputs, rescoring: Rescoring | None) -> Reason | None:
    if rescoring and rescoring.covers(hour) and not rescoring.has_tried(hour):
        return "revoked version"
    recent = timeline.look_back_from <= hour.start
    if recent and _is_last_lookup_due(timeline, hour) and inputs.may_gain_partitions(hour.start):
        return "late partitions"
    if not (recent or hour.unannounced) or not _may_try(timeline, hour):
        return None
    if hour.current is None:
        return "unpublished" if hour.start + hours.HOUR <= timeline.now else None
    if recent and inputs.has_changed(hour.start):
        return "new input"
    replaced = last_announced(hour.attempts) is not None
    if hour.unannounced and (replaced or hour.current.started_at >= timeline.look_back_from):
        return "unannounced"
    return None


def _is_last_lookup_due(timeline: Timeline, hour: Hour) -> bool:
    """Only the metastore knows of a late partition that has a location of its own."""
    settings = timeline.pipeline.catch_up
    due_at = hour.start + hours.HOUR + settings.look_back - min(LAST_LOOKUP_WINDOW, settings.look_back / 2)
    return bool(settings.tries and hour.current and hour.last and hour.last.started_at < due_at <= timeline.now)


def _may_try(timeline: Timeline, hour: Hour) -> bool:
    """At once the first time, then after one pause, four, nine and so on."""
    settings, tries = timeline.pipeline.catch_up, _fruitless_tries(hour)
    if len(tries) >= settings.tries:
        return False
    return not tries or timeline.now >= tries[-1].ended_at + settings.pause * len(tries) ** 2


def _fruitless_tries(hour: Hour) -> list[Record]:
    """Catch-up's attempts since the output last changed, or was announced."""
    tries: list[Record] = []
    for index, record in enumerate(hour.attempts):
        announced = last_announced(hour.attempts[: index + 1]) != last_announced(hour.attempts[:index])
        if record.status == "published" or announced:
            tries = []
        elif record.trigger == "catch_up":
            tries.append(record)
    return tries

"""The ledger by hour, together with the hours that should be in it and are not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, Self

from hourscore import hours
from hourscore.ledger import Beginning, Ledger, Record
from hourscore.pipeline import Pipeline

State = Literal["on time", "late", "running", "waiting", "failed", "missing"]
OutputId = tuple[str | None, int]

MEMORY = timedelta(days=7)
"""How long after an hour has left the look-back that is still noticed."""


@dataclass(frozen=True)
class Hour:
    start: datetime
    deadline: datetime
    """The scheduled one."""
    attempts: tuple[Record, ...] = ()

    @property
    def last(self) -> Record | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def current(self) -> Record | None:
        """The attempt that speaks for the output."""
        return next((record for record in reversed(self.attempts) if record.landed), None)

    @property
    def scoring(self) -> Record | None:
        """The attempt that scored the output. One that found it unchanged measured nothing."""
        return next((record for record in reversed(self.attempts) if record.status == "published"), self.current)

    @property
    def on_time(self) -> bool:
        """Scoring it again later does not make it late."""
        return any(record.on_time for record in self.attempts)

    @property
    def is_running(self) -> bool:
        return self.last is not None and self.last.status == "running"

    @property
    def unannounced(self) -> bool:
        """Whether the output is one that only `hourscore run` has seen, and so no asset event has told of."""
        return self.current is not None and last_announced(self.attempts) != get_output_id(self.attempts)

    def state(self, now: datetime) -> State:
        if self.current:
            return "on time" if self.on_time else "late"
        had_input = self.last is not None and not self.last.steps.keys() <= {"wait"}
        if self.is_running:
            return "running" if had_input else "waiting"
        if self.last:
            return "failed" if had_input or self.last.status == "failed" else "missing"
        return "missing" if now > self.deadline else "waiting"


@dataclass(frozen=True)
class Timeline:
    pipeline: Pipeline
    now: datetime
    beginning: Beginning | None
    hours: tuple[Hour, ...]
    """Newest first."""

    @classmethod
    def read(cls, pipeline: Pipeline, days: int | None = None) -> Self:
        """Of the whole ledger, or of its newest `days`."""
        ledger, now = Ledger(pipeline.state.path), hours.now()
        since = now - (timedelta(days=days) if days else pipeline.catch_up.look_back + MEMORY)
        return cls.build(pipeline, now, ledger.beginning(), ledger.history(days and days + 1), since)

    @classmethod
    def build(
        cls, pipeline: Pipeline, now: datetime, beginning: Beginning | None, records: Iterable[Record], since: datetime
    ) -> Self:
        """The records' hours, and those since `since` that the pipeline owes."""
        attempts: dict[datetime, list[Record]] = {start: [] for start in _owed(pipeline, now, beginning, since)}
        for record in records:
            attempts.setdefault(record.hour, []).append(record)
        allowed = hours.HOUR + pipeline.schedule.budget
        found = (Hour(start, start + allowed, tuple(attempts[start])) for start in sorted(attempts, reverse=True))
        return cls(pipeline, now, beginning, tuple(found))

    @property
    def look_back_from(self) -> datetime:
        return look_back_from(self.pipeline, self.now)

    def existed_at(self, moment: datetime) -> bool:
        return self.beginning is not None and self.beginning.at < moment


def get_output_id(attempts: Sequence[Record]) -> OutputId | None:
    """Return what distinguishes the output that `attempts` left: a forced run changes it under the same identity."""
    landed = [record for record in attempts if record.landed]
    return (landed[-1].identity, sum(record.status == "published" for record in landed)) if landed else None


def last_announced(attempts: Sequence[Record]) -> OutputId | None:
    """Return the id of the output that consumers last heard of. Only DAG runs tell them."""
    ends = [index + 1 for index, record in enumerate(attempts) if record.landed and record.trigger != "cli"]
    return get_output_id(attempts[: max(ends, default=0)])


def look_back_from(pipeline: Pipeline, now: datetime) -> datetime:
    """An hour that starts before this has left the look-back, which counts from its end."""
    return now - pipeline.catch_up.look_back - hours.HOUR


def _owed(pipeline: Pipeline, now: datetime, beginning: Beginning | None, since: datetime) -> Iterator[datetime]:
    """The complete hours from the pipeline's first. A first run on some old hour was a trial, and does not count."""
    if beginning is None:
        return
    zone = pipeline.schedule.timezone
    first = hours.last_complete_hour(beginning.at, zone)
    if beginning.hour >= look_back_from(pipeline, beginning.at):
        first = min(first, beginning.hour)
    hour = hours.last_complete_hour(now, zone)
    while hour >= max(first, since):
        if pipeline.scoring_hour(hour) == hour:
            yield hour
        hour = hours.last_complete_hour(hour, zone)

"""The ledger: one JSON record for each attempt at an hour, under `ledger/<UTC day>/<time>-<attempt>.json`.

`ledger/<month>.index` repeats a month's records in brief, so that a year is a dozen reads. It is only a cache: a day
is taken from it while its folder's modification time is still the one noted there.
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import computed_field

import lakestore
from hourscore import hours
from lakestore import Entry, HourscoreError, UsageError, join
from lakestore.documents import Document, Value
from model_registry.profile import Comparison, Summary
from model_registry.verdicts import Version

Status = Literal["running", "published", "unchanged", "failed", "missed"]
Trigger = Literal["cli", "scheduled", "manual", "backfill", "cleared", "catch_up"]

_RECORD_NAME = re.compile(r"(?P<time>\d{4})-(?P<attempt>\d+)\.json")
WHOLE_DAYS = 2
"""How many of the newest days `history` reads from the records themselves."""
_SETTLED = timedelta(seconds=1)
"""A folder that changed more recently could change again within one tick of its clock."""


class Record(Document):
    pipeline: str
    hour: datetime
    attempt: int
    status: Status = "running"
    on_time: bool = False
    trigger: Trigger
    run_id: str | None = None
    """Airflow's, with the number of times that the run was cleared."""
    user: str | None = None
    """Who started the attempt. None for Airflow's own runs."""
    forced: bool = False
    started_at: datetime
    deadline: datetime
    budget_s: float
    runtime_s: float | None = None
    expected_finish: datetime | None = None
    """Set once the rate so far says that scoring will pass the deadline."""
    steps: dict[str, float] = {}
    """Seconds in each step."""
    model_version: int | None = None
    model_checksum: str | None = None
    engine: str | None = None
    reader: str | None = None
    batch_size: int | None = None
    partitions: int | None = None
    splits_resumed: int | None = None
    job_s: float | None = None
    worker_peak_mb: int | None = None
    rows_in: int | None = None
    rows_scored: int | None = None
    rows_rejected: int | None = None
    reasons: dict[str, int] = {}
    skipped_lines: dict[str, int] = {}
    """The lines of CSV or JSON Lines that hold no row, by cause."""
    fills: dict[str, int] = {}
    """How many missing values were filled, by column."""
    scores: dict[str, Summary] = {}
    features: dict[str, Summary] = {}
    drift: dict[str, float] = {}
    """The scores, and the features that moved most, each with how far, in the earlier hours' standard deviations."""
    shadow: Comparison | None = None
    """Of the version that waits for approval."""
    identity: str | None = None
    output: str | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def headroom_rows(self) -> int | None:
        """The rows that would have filled the budget, at this attempt's rate and with its time outside the job."""
        if self.status != "published" or self.splits_resumed or not (self.rows_in and self.job_s and self.runtime_s):
            return None
        return max(0, int((self.budget_s - self.runtime_s + self.job_s) * self.rows_in / self.job_s))

    @property
    def ended_at(self) -> datetime:
        """The deadline, for an attempt that is still open."""
        return self.deadline + timedelta(seconds=(self.runtime_s or self.budget_s) - self.budget_s)

    @property
    def landed(self) -> bool:
        return self.status in ("published", "unchanged")

    @property
    def version(self) -> Version | None:
        return Version.from_fields(self.model_version, self.model_checksum)

    def as_of(self, now: datetime) -> Record:
        """A run that was killed cannot close its record, so one still open past its deadline reads as missed."""
        if self.status != "running" or now <= self.deadline:
            return self
        error = self.error or "The run ended without a result, or was still going at its deadline."
        return self.model_copy(update={"status": "missed", "runtime_s": self.budget_s, "error": error})


class Beginning(Value):
    """When the pipeline made its first attempt, and at which hour."""

    at: datetime
    hour: datetime


class _Owner(Document):
    pipeline: str
    beginning: Beginning | None = None


class _Day(Value):
    modified_ns: int
    records: tuple[Record, ...]


class _Index(Document):
    days: dict[str, _Day]


@dataclass(frozen=True)
class Ledger:
    state: str

    def check_name(self, pipeline: str) -> None:
        """Raise `UsageError` if the ledger belongs to a pipeline of another name."""
        if (owner := _Owner.read_if_intact(self._owner)) and owner.pipeline != pipeline:
            raise UsageError(
                f"{self.state} holds the state of the pipeline {owner.pipeline!r}. Give {pipeline!r} a state.path of "
                f"its own, or name its file {owner.pipeline}.toml."
            )

    def initialize(self, pipeline: str, beginning: Beginning) -> None:
        """Record the pipeline's name and first attempt, unless an intact record of them exists."""
        if _Owner.read_if_intact(self._owner) is None:
            lakestore.make_dirs(self.state)
            _Owner(pipeline=pipeline, beginning=beginning).create_or_repair(self._owner)
        self.check_name(pipeline)

    def beginning(self) -> Beginning | None:
        """None before the first attempt. State that does not note it began when its folder was claimed."""
        if (entry := lakestore.stat(self._owner)) is None:
            return None
        claimed, owner = datetime.fromtimestamp(entry.modified_ns / 1e9, UTC), _Owner.read_if_intact(self._owner)
        return (owner and owner.beginning) or Beginning(at=claimed, hour=claimed - hours.HOUR)

    def claim(self, record: Record) -> Record:
        """Stores the record as its hour's next attempt."""
        lakestore.make_dirs(self._day(record.hour))
        while True:
            record = record.model_copy(update={"attempt": self.last_attempt(record.hour) + 1})
            if record.create_if_absent(self._location(record.hour, record.attempt)):
                return record

    def save(self, record: Record) -> None:
        record.write(self._location(record.hour, record.attempt))

    def last_attempt(self, hour: datetime) -> int:
        return max(self._numbers(hour), default=0)

    def attempts(self, hour: datetime) -> list[Record]:
        """Return the hour's intact records, oldest first."""
        locations = (self._location(hour, number) for number in sorted(self._numbers(hour)))
        return list(filter(None, map(Record.read_if_intact, locations)))

    def history(self, days: int | None = None) -> list[Record]:
        """Oldest first: every day's records, or the newest `days`'. Only the newest WHOLE_DAYS have `features`."""
        now, folders = hours.now(), self._days()
        first_month = folders[-days:][0].name[:7] if days and folders else ""
        older = (day for day in folders[:-WHOLE_DAYS] if day.name >= first_month)
        with ThreadPoolExecutor(8) as pool:
            by_day: dict[str, tuple[Record, ...]] = {}
            for month, its_days in itertools.groupby(older, key=lambda day: day.name[:7]):
                by_day |= self._read_month(month, list(its_days), pool)
            by_day |= {day.name: self._read_day(day.name, pool) for day in folders[-WHOLE_DAYS:]}
        return [record.as_of(now) for day in folders[-(days or 0) :] for record in by_day[day.name]]

    def hours_scored_by(self, versions: Collection[Version]) -> list[datetime]:
        """The hours whose current output is from one of these versions, newest first."""
        current = {record.hour: record for record in self.history() if record.landed}
        return [hour for hour, record in reversed(current.items()) if record.version in versions]

    def has_landed_since(self, hour: datetime) -> bool:
        """Whether that hour, or a later one, has been published."""
        first, days = self._location(hour, 0), (day.name for day in self._days() if day.name >= _day_name(hour))
        later = (location for day in days for location in self._locations(day) if location >= first)
        return any(record.landed for record in filter(None, map(Record.read_if_intact, later)))

    def remove_days(self, before: datetime, history: Collection[Record]) -> None:
        """Removes each day whose hours, and whose attempts, all lie before that time."""
        kept = {_day_name(record.hour) for record in history if max(record.hour, record.started_at) >= before}
        expired = {_day_name(record.hour) for record in history} - kept
        for name in sorted(expired) + sorted({f"{day[:7]}.index" for day in expired}):
            lakestore.remove(join(self._root, name))

    def _read_month(self, month: str, days: list[Entry], pool: ThreadPoolExecutor) -> dict[str, tuple[Record, ...]]:
        location, settled_ns = join(self._root, f"{month}.index"), (hours.now() - _SETTLED).timestamp() * 1e9
        try:
            indexed = _Index.read(location).days
        except OSError, HourscoreError:
            indexed = {}
        stale = [day for day in days if day.name not in indexed or indexed[day.name].modified_ns != day.modified_ns]
        for day in stale:
            brief = tuple(record.model_copy(update={"features": {}}) for record in self._read_day(day.name, pool))
            indexed[day.name] = _Day(modified_ns=day.modified_ns, records=brief)
        if any(day.modified_ns < settled_ns for day in stale):
            index = _Index(days={day.name: indexed[day.name] for day in days if day.modified_ns < settled_ns})
            # Someone who may only read the state still gets an answer.
            with contextlib.suppress(OSError):
                index.write(location)
        return {day.name: indexed[day.name].records for day in days}

    def _read_day(self, day: str, pool: ThreadPoolExecutor) -> tuple[Record, ...]:
        return tuple(filter(None, pool.map(Record.read_if_intact, self._locations(day))))

    @property
    def _owner(self) -> str:
        return join(self.state, "pipeline.json")

    @property
    def _root(self) -> str:
        return join(self.state, "ledger")

    def _days(self) -> list[Entry]:
        return [entry for entry in lakestore.list_dir(self._root) if entry.is_dir]

    def _locations(self, day: str) -> Iterator[str]:
        folder = join(self._root, day)
        return (join(folder, entry.name) for entry in lakestore.list_dir(folder) if _RECORD_NAME.fullmatch(entry.name))

    def _numbers(self, hour: datetime) -> list[int]:
        time = f"{hour.astimezone(UTC):%H%M}"
        matches = (_RECORD_NAME.fullmatch(entry.name) for entry in lakestore.list_dir(self._day(hour)))
        return [int(match["attempt"]) for match in matches if match and match["time"] == time]

    def _day(self, hour: datetime) -> str:
        return join(self._root, _day_name(hour))

    def _location(self, hour: datetime, attempt: int) -> str:
        return join(self._day(hour), f"{hour.astimezone(UTC):%H%M}-{attempt:04d}.json")


def _day_name(hour: datetime) -> str:
    return f"{hour.astimezone(UTC):%Y-%m-%d}"

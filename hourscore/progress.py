"""Progress and an estimated finish, read from the receipts, so that it shows wherever the driver runs."""

import logging
import sys
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from hourscore import hours
from hourscore.attempt import Attempt
from spark_jobs.planning import Plan
from spark_jobs.work import Work

log = logging.getLogger("hourscore")

LOG_EVERY_S = 10
SHORTEST_DOUBT, LONGEST_DOUBT = timedelta(seconds=2), timedelta(seconds=30)
"""Splits that start together end at about one time, and a late estimate has to outlast their spread."""


@dataclass(frozen=True)
class Pace:
    """Of the splits that this application had to score, since it planned them."""

    started: datetime
    now: datetime
    done: int
    total: int

    @property
    def finish(self) -> datetime:
        """Before the first split ends, the finish if it ended now and the rest took no time."""
        return self.started + (self.now - self.started) * (self.total / self.done) if self.done else self.now

    def will_miss(self, deadline: datetime) -> bool:
        """The first few splits may be small ones, or a wave's first: it takes a tenth of them, or time, to know."""
        telling = self.done >= self.total / 10 or self.now - self.started >= (deadline - self.started) / 4
        return self.done < self.total and telling and self.finish > deadline


class Progress:
    def __init__(self, attempt: Attempt, work: Work) -> None:
        self._attempt, self._work, self._deadline = attempt, work, attempt.record.deadline
        self._total = self._resumed = self._logged = 0
        self._logged_at = 0.0
        self._started = self._safe_at = hours.now()
        self._bar: Any = None

    def update(self) -> None:
        done = len(self._work.finished())
        if not self._total:
            if (plan := Plan.read_if_intact(self._work.plan)) is None:
                return
            self._total, self._resumed, self._started = len(plan.splits), done, hours.now()
            if sys.stderr.isatty():
                from tqdm import tqdm

                self._bar = tqdm(total=self._total, initial=done, desc="Scoring", unit="split", leave=False)
        pace = Pace(self._started, hours.now(), done - self._resumed, self._total - self._resumed)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif done > max(self._logged, self._resumed) and time.monotonic() - self._logged_at >= LOG_EVERY_S:
            self._log(done, pace.finish)
        if not pace.will_miss(self._deadline):
            self._safe_at = pace.now
        elif pace.now - self._safe_at >= min(max((pace.now - pace.started) / 10, SHORTEST_DOUBT), LONGEST_DOUBT):
            self._attempt.warn_of_miss(pace.finish)

    def _log(self, done: int, finish: datetime) -> None:
        self._logged, self._logged_at = done, time.monotonic()
        late = finish > self._deadline
        log.log(
            logging.WARNING if late else logging.INFO,
            f"Scored {done} of {self._total} splits ({done / self._total:.0%}). Estimated finish {finish:%H:%M:%SZ}, "
            f"{'after' if late else 'before'} the deadline {self._deadline:%H:%M:%SZ}.",
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

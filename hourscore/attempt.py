"""One attempt at one hour: its claim, its deadline and its record."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Self

from hourscore import hours
from hourscore.ledger import Beginning, Ledger, Record, Trigger
from hourscore.ownership import claim_ownership
from hourscore.pipeline import Pipeline
from lakestore import HourscoreError
from lakestore.errors import describe_error

log = logging.getLogger("hourscore")


class Final(HourscoreError):
    """Trying the step again within this attempt cannot help."""


class DeadlinePassed(Final):
    def __init__(self, record: Record) -> None:
        waiting = record.steps.keys() <= {"wait"} and record.notes
        remedy = record.notes[-1] if waiting else "Finished splits are kept: run the hour again to resume."
        super().__init__(
            f"Hour {hours.label(record.hour)} was stopped at its deadline, {record.deadline:%H:%M:%SZ} "
            f"(budget {record.budget_s:g} s). {remedy}"
        )


class Fenced(Final):
    def __init__(self, record: Record) -> None:
        super().__init__(f"A later attempt took hour {hours.label(record.hour)} over from attempt {record.attempt}.")


class Attempt:
    def __init__(self, pipeline: Pipeline, record: Record, named_version: int | None = None) -> None:
        self.pipeline = pipeline
        self.ledger = Ledger(pipeline.state.path)
        self.record = record
        self.named_version = named_version
        self.on_risk: Callable[[], None] = lambda: None

    @classmethod
    def open(
        cls,
        pipeline: Pipeline,
        hour: datetime,
        trigger: Trigger,
        run_id: str | None = None,
        named_version: int | None = None,
        *,
        user: str | None = None,
        force: bool = False,
    ) -> Self:
        """Claims the hour's next attempt, unless `run_id` has one: a DAG run's tasks and retries share theirs."""
        ledger, hour, now = Ledger(pipeline.state.path), pipeline.scoring_hour(hour), hours.now()
        for record in ledger.attempts(hour) if run_id else []:
            if record.run_id == run_id:
                return cls(pipeline, record, named_version)
        claim_ownership(pipeline)
        ledger.initialize(pipeline.name, Beginning(at=now, hour=hour))
        budget = pipeline.schedule.budget
        record = Record(
            pipeline=pipeline.name,
            hour=hour,
            attempt=0,
            trigger=trigger,
            run_id=run_id,
            user=user,
            forced=force,
            started_at=now,
            deadline=(hour + hours.HOUR if trigger == "scheduled" else now) + budget,
            budget_s=budget.total_seconds(),
            output=pipeline.output_folder(hour),
        )
        return cls(pipeline, ledger.claim(record), named_version)

    @property
    def hour(self) -> datetime:
        return self.record.hour

    @property
    def time_left(self) -> timedelta:
        return self.record.deadline - hours.now()

    def update(self, **fields: object) -> None:
        self.record = self.record.model_copy(update=fields)
        self.ledger.save(self.record)

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            log.info("%s", text)
            self.update(notes=(*self.record.notes, text))

    def warn_of_miss(self, finish: datetime) -> None:
        """Once for each attempt."""
        if self.record.expected_finish is None:
            self.update(expected_finish=finish)
            log.warning("%s", describe_risk(self.record))
            self.on_risk()

    def check(self) -> None:
        if self.ledger.last_attempt(self.hour) > self.record.attempt:
            raise Fenced(self.record)
        if self.time_left <= timedelta(0):
            raise DeadlinePassed(self.record)

    @contextlib.contextmanager
    def step(self, name: str, since: datetime | None = None) -> Iterator[None]:
        """Records the step's seconds, over all its tries, and its error if it fails."""
        since = since or hours.now() - timedelta(seconds=self.record.steps.get(name, 0))
        error = None
        try:
            self.check()
            yield
        except BaseException as raised:
            cause = self._root_cause(raised)
            error = _describe(cause)
            if cause is raised:
                raise
            raise cause from raised
        finally:
            seconds = round((hours.now() - since).total_seconds(), 3)
            # A failure to write the record must not hide the step's own error.
            with contextlib.suppress(*([OSError] if error else [])):
                self.update(steps=self.record.steps | {name: seconds}, error=error)

    def _root_cause(self, error: BaseException) -> BaseException:
        """Being fenced or stopped makes all kinds of things fail."""
        try:
            self.check()
        except Final as cause:
            return error if isinstance(error, Final) or not isinstance(error, Exception) else cause
        except OSError:
            pass
        return error

    def close(self) -> Record:
        record, now = self.record, hours.now()
        if not record.landed:
            status = "missed" if now >= record.deadline else "failed"
            self.record = record.model_copy(update={"status": status, "error": record.error or "The run was stopped."})
        # A scheduled run's budget starts when its hour ends, even if Airflow starts it later.
        self.update(runtime_s=round((now - record.deadline).total_seconds() + record.budget_s, 3))
        return self.record


def describe_risk(record: Record) -> str:
    return (
        f"Hour {hours.label(record.hour)} is at risk: at the rate so far it finishes at "
        f"{record.expected_finish:%H:%M:%SZ}, after its deadline, {record.deadline:%H:%M:%SZ}."
    )


def _describe(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "The run was stopped."
    return describe_error(error)

"""An attempt's dealings with Hive. Each is a short Spark application, as only Spark speaks to the metastore."""

import logging

from hourscore import publishing
from hourscore.attempt import Attempt
from hourscore.launching import Launch, run_application
from hourscore.workspace import Workspace, take_over
from lakestore import HourscoreError, join
from spark_jobs.spec import Input, Located, Lookup, Registered, Registration, Table

log = logging.getLogger("hourscore")


def locate(attempt: Attempt, launch: Launch) -> Located | None:
    """Asks until the hour's partition is there, and then keeps the answer for the attempt's later steps."""
    settings = attempt.pipeline.input_at(attempt.hour)
    if settings.table is None:
        return None
    number = attempt.record.attempt
    kept = join(Workspace(attempt.pipeline.output_folder(attempt.hour)).folder(number), f"partitions-{number}.json")
    if located := Located.read_if_intact(kept):
        return located
    found = _ask(attempt, Lookup(table=Table(name=settings.table, partition=settings.partition)), launch)
    assert isinstance(found, Located)
    if found.partitions:
        found.write(kept)
    return found


def register(attempt: Attempt, launch: Launch) -> None:
    if table := attempt.pipeline.output_table(attempt.hour):
        folder = attempt.pipeline.output_folder(attempt.hour)
        try:
            _ask(attempt, Registration(table=table, folder=folder), launch)
        except HourscoreError as error:
            raise HourscoreError(f"{folder} is published, but not registered in {table.name}. {error}") from error
        finally:
            publishing.discard(folder, Workspace(folder).folder(attempt.record.attempt))
        log.info("Registered it in %s.", table.name)


def _ask(attempt: Attempt, job: Lookup | Registration, launch: Launch) -> Located | Registered:
    outcome = run_application(attempt, take_over(attempt), job, Input(folder="", files=()), launch=launch)
    if not isinstance(outcome.result, Located | Registered):
        raise HourscoreError(outcome.error)
    return outcome.result

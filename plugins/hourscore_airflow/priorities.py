"""Which of the hourly DAGs' tasks come first."""

import contextlib
from datetime import datetime, timedelta

from hourscore_airflow.names import BACKLOG_POOL, CATCH_UP_RUN

TASKS = ("wait_for_input", "look_for_version", "vet", "score", "publish", "record")
CURRENT, BY_HAND = 200, 100
STALE = timedelta(hours=6)
"""A scheduled run that has tasks to run this long after its hour has been cleared, and is backlog."""


def place(run_id: str, task_id: str, now: datetime) -> tuple[str | None, int]:
    """The pool, unless it is the task's own, and the priority.

    A run under way outranks one of its kind that has not started, whose budget is not running yet.
    """
    step = 2 * TASKS.index(task_id) + 1
    if run_id.startswith(CATCH_UP_RUN):
        return BACKLOG_POOL, step + 1
    if run_id.startswith("backfill__"):
        return BACKLOG_POOL, step
    with contextlib.suppress(ValueError, TypeError):
        if run_id.startswith("scheduled__"):
            is_stale = now - datetime.fromisoformat(run_id.removeprefix("scheduled__")) > STALE
            return (BACKLOG_POOL, step) if is_stale else (None, CURRENT + step)
    return None, BY_HAND + step

"""The listener that creates the backlog's pool. A task in a pool that does not exist would wait for ever."""

import contextlib
from typing import Any

from airflow.listeners import hookimpl

from hourscore_airflow.names import BACKLOG_POOL

SLOTS = 2


@hookimpl
def on_starting(component: Any) -> None:
    """Of the components that call this, only the jobs, such as the scheduler, may use the database."""
    if not hasattr(component, "job_type"):
        return
    from airflow.models.pool import Pool
    from sqlalchemy.exc import IntegrityError

    if Pool.get_pool(BACKLOG_POOL) is None:
        with contextlib.suppress(IntegrityError):
            Pool.create_or_update_pool(BACKLOG_POOL, SLOTS, "hourscore's catch-up runs and backfills", False)

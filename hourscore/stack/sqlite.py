"""Connection settings under which the local Airflow's components can share one SQLite database."""

import sqlite3
from typing import Any, Self, override

LOCK_TIMEOUT_S = 60


class _Cursor(sqlite3.Cursor):
    @override
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        """Acquire the write lock with the outermost savepoint, by writing a header field that Airflow does not use.

        Airflow reads and then writes within a savepoint, as for each run of a backfill. SQLite fails that write at
        once, whatever the timeout, if another connection has committed since the read.
        """
        is_outermost_savepoint = not self.connection.in_transaction and sql.startswith("SAVEPOINT")
        super().execute(sql, parameters)
        return super().execute("PRAGMA user_version = 0") if is_outermost_savepoint else self


class _Connection(sqlite3.Connection):
    @override
    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)


CONNECT_ARGS = {"timeout": LOCK_TIMEOUT_S, "factory": _Connection}

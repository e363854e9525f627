"""The local Airflow's connection settings, against a second writer."""

import contextlib
import sqlite3

import pytest

from hourscore.stack.sqlite import CONNECT_ARGS


@pytest.fixture
def connections(tmp_path):
    """A cursor with the stack's settings, and another connection that does not wait for locks."""
    path = tmp_path / "airflow.db"
    with (
        contextlib.closing(sqlite3.connect(path, timeout=0, autocommit=True)) as other_connection,
        contextlib.closing(sqlite3.connect(path, **CONNECT_ARGS)) as connection,
    ):
        other_connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE runs (name)")
        yield connection.cursor(), other_connection


def test_no_other_commit_comes_between_a_read_and_a_write_in_a_savepoint(connections):
    cursor, other_connection = connections
    cursor.execute("SAVEPOINT backfill")
    assert cursor.execute("SELECT * FROM runs").fetchall() == []
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        other_connection.execute("INSERT INTO runs VALUES ('scheduled')")
    cursor.execute("INSERT INTO runs VALUES ('backfill')")
    cursor.execute("RELEASE SAVEPOINT backfill")
    other_connection.execute("INSERT INTO runs VALUES ('scheduled')")
    assert other_connection.execute("SELECT * FROM runs").fetchall() == [("backfill",), ("scheduled",)]


def test_a_read_outside_a_savepoint_blocks_no_writer(connections):
    cursor, other_connection = connections
    assert cursor.execute("SELECT * FROM runs").fetchall() == []
    other_connection.execute("INSERT INTO runs VALUES ('scheduled')")
    assert cursor.execute("SELECT * FROM runs").fetchall() == [("scheduled",)]

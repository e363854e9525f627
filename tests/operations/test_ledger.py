"""The ledger's index, and what `history` makes of it."""

import os
from pathlib import Path

import pytest

from hourscore import hours
from hourscore.ledger import Ledger
from hourscore.operations import headroom
from lakestore import files
from model_registry.profile import Summary
from model_registry.verdicts import Version
from tests.operations.records import record, store
from tests.project import at

DAYS = 40
FEATURES = {"age": Summary(mean=1, std=2)}


@pytest.fixture
def ledger(plain):
    """Three hours on each of 40 days, written a while ago."""
    store(plain, *(record(24 * day + hour, features=FEATURES) for day in range(DAYS) for hour in range(3)))
    for folder in Path(plain.pipeline.state.path, "ledger").iterdir():
        os.utime(folder, (0, hours.now().timestamp() - 60))
    return Ledger(plain.pipeline.state.path)


@pytest.fixture
def reads(monkeypatch):
    names, read = [], files.read_bytes
    monkeypatch.setattr(files, "read_bytes", lambda location: names.append(Path(location).name) or read(location))
    return names


def test_history_reads_a_file_a_month_and_the_newest_days(ledger, reads):
    first = ledger.history()
    reads.clear()
    assert ledger.history() == first
    assert len(reads) == 2 + 2 * 3
    assert [each.hour for each in first] == [at(24 * day + hour) for day in range(DAYS) for hour in range(3)]
    assert [bool(each.features) for each in first[-7:]] == [False] + 6 * [True]
    assert ledger.attempts(at(0))[0].features == FEATURES
    assert ledger.history(days=12) == first[-36:]


def test_a_new_or_changed_record_of_an_indexed_day_shows_at_once(ledger):
    ledger.history()
    claimed = ledger.claim(record(1, "failed", version=2))
    assert [each.status for each in ledger.history()[1:3]] == ["published", "failed"]
    assert ledger.hours_scored_by([Version(number=2, checksum="sum2")]) == []
    ledger.save(claimed.model_copy(update={"status": "published"}))
    assert ledger.hours_scored_by([Version(number=2, checksum="sum2")]) == [at(1)]


def test_a_damaged_index_is_rebuilt(ledger):
    expected, index = ledger.history(), Path(ledger.state, "ledger", "2026-06.index")
    whole = index.read_bytes()
    index.write_bytes(whole[:1000])
    assert (ledger.history(), index.read_bytes()) == (expected, whole)


def test_the_index_notices_a_change_on_hdfs_too(hadoop, reads, tmp_path, monkeypatch):
    ledger, later = Ledger(f"{hadoop.hdfs}/{tmp_path.name}"), hours.now() + hours.HOUR
    first, *_ = [ledger.claim(record(24 * day, "failed")) for day in range(3)]
    monkeypatch.setattr(hours, "now", lambda: later)
    ledger.history()
    reads.clear()
    assert (ledger.history()[0].status, len(reads)) == ("failed", 3)
    ledger.save(first.model_copy(update={"status": "published"}))
    assert ledger.history()[0].status == "published"


def test_headroom_is_what_the_newest_versions_rate_fits_beside_the_fixed_costs(plain):
    fast = [record(hour, rows_in=1000, job_s=1) for hour in range(5)]
    # 1,000 rows a second, and 600 s of each hour go on waiting and start-up.
    slow = [record(hour, version=2, rows_in=100_000, job_s=100, runtime_s=700) for hour in (5, 6)]
    resumed = record(7, version=2, rows_in=100_000, job_s=1, splits_resumed=9)
    assert headroom.estimate([resumed, record(8, "failed"), record(9, rows_in=0, job_s=1)]) is None
    store(plain, *fast, *slow, resumed)
    assert "About 3,000,000 rows an hour would fit in the budget, 30.0 times" in plain.cli("history")[1]
    assert plain.cli("history", "--json")[1][5]["headroom_rows"] == 3_000_000

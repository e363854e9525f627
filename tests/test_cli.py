"""The commands as processes, through spark-submit, and what killing them leaves."""

import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests import models
from tests.project import HOURSCORE, Project, at, finish, rows, wait_until

SPLITS, ROWS = 12, 48_000
DRIVER, JVM = ("python", "hourscore_job.py"), ("java", "SparkSubmit")


@pytest.fixture(scope="module")
def vetted(tmp_path_factory, saved, spark):
    project = Project(tmp_path_factory.mktemp("vetted"))
    project.publish(saved("slow"))
    project.write_hour(9)
    assert project.run(9).engine == "litert"
    return project


@pytest.fixture(scope="module")
def expected(saved):
    table = rows(7000)
    return models.signature(saved("slow"))(a=table["a"].to_numpy(), b=table["b"].to_numpy())["score"][:, 0]


@pytest.fixture
def slow(tmp_path, vetted):
    """Hour 10 takes some seconds to score."""
    shutil.copytree(vetted.folder, tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path)
    project.configure(spark={"partitions": SPLITS, "master": "local[2]"})
    project.write_hour(10, rows(ROWS), row_group_size=1000)
    yield project
    project.family.end(0)


def assert_whole(project, expected):
    table = project.read(10)
    assert table["id"].to_pylist() == list(range(ROWS))
    np.testing.assert_allclose(table["score"], np.resize(expected, ROWS), atol=1e-5, rtol=1e-5)


def driver_of(project):
    (driver,) = (process for process in project.processes(*DRIVER) if process.name().startswith("python"))
    return driver


def test_the_commands_from_publishing_to_history(tmp_path, saved):
    project = Project(tmp_path / "a folder with spaces")
    project.write_hour(10, rows(), pa.table({"id": [100], "a": [None], "b": [1.0]}))
    assert "no version to serve" in project.cli("check")[1]
    assert project.cli("model", "publish", saved("linear", 2.0), "--json")[1]["version"] == 1
    code, findings, _ = project.cli("check", "--json")
    assert (code, findings["problems"], findings["model_version"]) == (0, [], 1)
    assert not Path(project.pipeline.state.path).exists(), "check changes nothing"

    terminal, child = pty.openpty()
    os.set_blocking(terminal, False)
    subprocess.run(["stty", "cols", "100", "rows", "24"], stdin=child, check=True)
    code, record, _ = finish(project.start_run(10, stderr=child))
    assert (code, record["status"], record["rows_scored"], record["rows_rejected"]) == (0, "published", 100, 1)
    assert b"Scoring:" in os.read(terminal, 1 << 16)
    assert finish(project.start_run(10))[1]["status"] == "unchanged"
    assert [each["status"] for each in project.cli("history", "--json")[1]] == ["published", "unchanged"]
    assert "2026-06-01T10:00Z" in project.cli("history")[1]
    assert "serving" in project.cli("model", "list")[1]
    assert project.processes() == []

    project.write_hour(11, rows().set_column(2, "b", pa.array([None, 1.0] * 50)))
    code, findings, _ = project.cli("check", "--hour", at(11).isoformat(), "--json")
    assert (code, findings["likely_rejects"]) == (1, {"column 'b' is null": 50})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.toml"], "cannot be read"),
        (["run", "risk.toml", "--hour", "yesterday"], "is not an hour"),
        (["run", "risk.toml", "--model-version", "7"], "There is no version 7"),
        (["model", "publish", "risk.toml", "."], "is not a model"),
        (["model", "publish", "risk.toml", "nowhere"], "There is no folder"),
        (["demo", "--rows", "0"], "not a positive whole number"),
    ],
)
def test_bad_usage_is_a_sentence_and_exit_code_2(tmp_path, arguments, message):
    Project(tmp_path)
    done = subprocess.run([HOURSCORE, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


@pytest.mark.parametrize("victim", ["launcher", "jvm", "driver", "interrupt"])
def test_after_a_kill_nothing_is_left_and_the_rerun_scores_only_the_unfinished_splits(slow, expected, victim):
    run = slow.start_run(10)
    wait_until(lambda: len(slow.receipts(10)) >= 2)
    listening = [each for process in slow.processes() for each in process.net_connections() if each.status == "LISTEN"]
    assert listening
    assert all(each.laddr.ip.endswith("127.0.0.1") for each in listening)
    target = {"jvm": slow.processes(*JVM)[0], "driver": driver_of(slow)}.get(victim, psutil.Process(run.pid))
    target.send_signal(signal.SIGINT if victim == "interrupt" else signal.SIGKILL)
    code, _, errors = finish(run)
    assert (code, "Traceback" in errors) == (-9 if victim == "launcher" else 1, False)
    wait_until(lambda: not slow.processes(), timeout=15)
    assert not Path(slow.output(10)).exists()
    assert slow.history()[-1].status == ("running" if victim == "launcher" else "failed")

    finished = len(slow.receipts(10))
    record = slow.run(10)
    assert (record.status, record.splits_resumed) == ("published", finished)
    assert 2 <= finished < SPLITS
    assert_whole(slow, expected)


def test_a_killed_worker_costs_only_its_task(slow, expected):
    run = slow.start_run(10)
    wait_until(lambda: slow.receipts(10))
    max(slow.processes("pyspark.worker"), key=lambda process: process.memory_info().rss).kill()
    code, _, errors = finish(run)
    assert code == 0, errors
    assert "Estimated finish" in errors
    assert_whole(slow, expected)


def test_two_runs_at_once_publish_once(slow, expected):
    first = slow.start_run(10)
    wait_until(lambda: slow.receipts(10))
    second = slow.start_run(10)
    (_, lost, _), (code, won, _) = finish(first), finish(second)
    assert (code, won["status"], lost["status"]) == (0, "published", "failed")
    assert "A later attempt took" in lost["error"]
    assert_whole(slow, expected)


@pytest.mark.parametrize("launcher", ["running", "frozen"])
def test_a_slow_hour_is_stopped_at_its_deadline(slow, launcher):
    """With the launcher frozen, only the driver's own watchdog can stop it."""
    slow.write_hour(10, rows(5_000_000))
    slow.configure(schedule={"budget": "10s"}, spark={"partitions": 2})
    run = slow.start_run(10)
    wait_until(lambda: slow.processes(*JVM))
    deadline = slow.history()[-1].deadline.timestamp()
    if launcher == "frozen":
        run.send_signal(signal.SIGSTOP)
    wait_until(lambda: [process.pid for process in slow.processes()] in ([], [run.pid]))
    assert deadline <= time.time() < deadline + 15
    run.send_signal(signal.SIGCONT)
    code, record, errors = finish(run)
    assert (code, record["status"], record["on_time"]) == (3, "missed", False)
    assert "stopped at its deadline" in errors
    assert not Path(slow.output(10)).exists()

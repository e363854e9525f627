import sys
from pathlib import Path

import psutil
import pytest

from hourscore.stack.processes import Services
from lakestore import HourscoreError

# Leaves an orphan in a session of its own that ignores SIGTERM, and a child with an empty environment.
UNRULY = """
import os, signal, subprocess, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.write(1, b"%d " % os.getpid())
        time.sleep(60)
    os._exit(0)
os.write(1, b"%d " % subprocess.Popen(["/bin/sleep", "60"], env={}).pid)
time.sleep(60)
"""
SLEEPER = [sys.executable, "-c", "import time; time.sleep(60)"]


def running(pid: int) -> bool:
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_leaving_ends_every_descendant_and_nothing_else(tmp_path: Path) -> None:
    with Services(tmp_path / "other") as others:
        others.start("bystander", SLEEPER, {})
        with Services(tmp_path) as services:
            services.start("unruly", [sys.executable, "-c", UNRULY], {})
            services.wait_until(lambda: len(services.log("unruly").read_text().split()) == 2, "two children", 20)
            pids = [services.pid("unruly"), *map(int, services.log("unruly").read_text().split())]
            assert all(map(running, pids))
        assert not any(map(running, pids))
        assert running(others.pid("bystander"))


def test_a_death_is_reported_at_once_with_the_log(tmp_path: Path) -> None:
    with Services(tmp_path) as services:
        services.start("frail", [sys.executable, "-c", "raise SystemExit('no disk')"], {})
        with pytest.raises(HourscoreError, match=r"(?s)frail ended with exit code 1.*no disk"):
            services.wait_until(lambda: False, "frail", 60)


def test_a_killed_service_is_no_error_and_can_be_restarted(tmp_path: Path) -> None:
    with Services(tmp_path) as services:
        services.start("sleeper", SLEEPER, {})
        first = services.pid("sleeper")
        services.kill("sleeper")
        services.check()
        services.restart("sleeper")
        assert not running(first)
        assert running(services.pid("sleeper"))
        with pytest.raises(HourscoreError, match="Gave up waiting for a miracle"):
            services.wait_until(lambda: False, "a miracle", 0.1)

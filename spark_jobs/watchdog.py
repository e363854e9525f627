"""Stops the driver at its deadline, or once nobody waits for its result, whatever else has died."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

import psutil
from pyspark import SparkContext

import lakestore
from spark_jobs.spec import HEARTBEAT_S, Outcome, Spec, heartbeat_location, outcome_location

SILENCE_S = 30
_STOP_S = 3


class Watchdog:
    def __init__(self, location: str, spec: Spec) -> None:
        self._location = location
        self._spec = spec

    def start(self) -> None:
        # A thread each, so that a storage outage cannot delay the deadline.
        for watch in (self._watch_deadline, self._watch_storage, self._watch_launcher):
            threading.Thread(target=watch, daemon=True).start()

    def _watch_deadline(self) -> None:
        while (left := (self._spec.deadline - datetime.now(UTC)).total_seconds()) > 0:
            time.sleep(min(left, 1))
        self._stop(Outcome(error="The deadline passed.", timed_out=True))

    def _watch_launcher(self) -> None:
        if self._spec.launcher_pid is None:
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self._spec.launcher_pid)
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        self._stop(Outcome(error="The launcher has ended."))

    def _watch_storage(self) -> None:
        last_beat, silent_s = None, 0
        while silent_s < SILENCE_S:
            time.sleep(HEARTBEAT_S)
            with contextlib.suppress(OSError):
                if not lakestore.exists(self._location):
                    self._stop(Outcome(error="A later attempt took the hour over."))
                if self._spec.launcher_pid is None:
                    beat = lakestore.stat(heartbeat_location(self._location))
                    last_beat, silent_s = beat, silent_s + HEARTBEAT_S if beat == last_beat else 0
        self._stop(Outcome(error="The launcher has ended."))

    def _stop(self, outcome: Outcome) -> None:
        _briefly(lambda: outcome.create_if_absent(outcome_location(self._location)))
        if context := SparkContext._active_spark_context:
            _briefly(context.stop)
        os._exit(3)


def _briefly(action: Callable[[], object]) -> None:
    def attempt() -> None:
        with contextlib.suppress(Exception):
            action()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_STOP_S)

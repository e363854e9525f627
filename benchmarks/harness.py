"""Runs the product and other programs as processes, and measures their time and memory."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil
import tomli_w

import lakestore
from hourscore import hours
from hourscore.ownership import OWNER_FILE
from hourscore.pipeline import Pipeline, load_pipeline

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
HOUR = datetime(2026, 6, 1, 10, tzinfo=UTC)
HOURLY = "{hour:%Y%m%d%H}"
_SAMPLE_EVERY_S = 0.25


class Failed(SystemExit):
    """A contender did not finish, or its output is wrong."""


@dataclass(frozen=True)
class Timing:
    job_s: float | None
    """From a started Spark session to finished output."""
    whole_s: float | None
    peak_mb: int | None = None
    """The most resident memory that all of its processes held at once."""
    worker_mb: int | None = None


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str
    peak_mb: int


@dataclass(frozen=True)
class Product:
    """hourscore, called as users call it."""

    file: Path
    pipeline: Pipeline

    @classmethod
    def create(cls, folder: Path, name: str, root: str, **sections: dict[str, object]) -> Product:
        paths = {"input": f"in/{HOURLY}", "model": "models", "output": f"out/{HOURLY}", "state": "state"}
        settings: dict[str, dict[str, object]] = {key: {"path": f"{root}/{path}"} for key, path in paths.items()}
        file = folder / f"{name}.toml"
        file.write_text(
            tomli_w.dumps({key: settings.get(key, {}) | sections.get(key, {}) for key in settings | sections})
        )
        return cls(file, load_pipeline(file))

    @property
    def input(self) -> str:
        return self.pipeline.input_folder(HOUR)

    @property
    def output(self) -> str:
        return self.pipeline.output_folder(HOUR)

    def release_state(self) -> None:
        """Let this file own the state, which a model's pipelines share so that it is validated once."""
        lakestore.remove(lakestore.join(self.pipeline.state.path, OWNER_FILE))

    def score_hour(self) -> tuple[Timing, dict[str, Any]]:
        """Scores the hour afresh. The ledger's record comes with the timing."""
        self.release_state()
        lakestore.remove(self.output)
        read_into_cache(self.input)
        done = measure([str(BIN / "hourscore"), "run", str(self.file), "--hour", hours.label(HOUR), "--json"])
        record = json.loads(done.stdout)
        if record["status"] != "published" or record["splits_resumed"]:
            raise Failed(f"The hour was not scored afresh: {record}")
        job_s = record["job_s"] + record["steps"]["publish"]
        return Timing(job_s, done.seconds, done.peak_mb, record["worker_peak_mb"]), record

    def run(self) -> Timing:
        return self.score_hour()[0]


def read_into_cache(folder: str) -> None:
    """Before each run, or some contenders would wait for the disk and others not."""
    for entry in lakestore.list_dir(folder):
        with lakestore.open_read(lakestore.join(folder, entry.name), entry.size) as file:
            while file.read(2**24):
                pass


def timed(argv: list[str]) -> tuple[float, str]:
    done = measure(argv)
    return done.seconds, done.stdout


def measure(argv: list[str]) -> Finished:
    """Spark's workers get the Python of the environment that `argv[0]` is from."""
    own = Path(argv[0]).parent
    env = {
        "PATH": os.pathsep.join([str(own), str(BIN), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    started, peak = time.perf_counter(), 0
    with psutil.Popen(argv, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while True:
            try:
                stdout, stderr = process.communicate(timeout=_SAMPLE_EVERY_S)
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, sum(_resident_bytes(process)))
    if process.returncode:
        raise Failed(f"{' '.join(argv)[:300]} failed:\n{stdout[-1500:]}{stderr[-3000:]}")
    return Finished(time.perf_counter() - started, stdout, peak // 2**20)


def _resident_bytes(process: psutil.Process) -> Iterator[int]:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                yield member.memory_info().rss

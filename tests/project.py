"""A pipeline in a scratch folder, driven as a user would drive it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from pyspark.sql import SparkSession

import lakestore
from hourscore import steps
from hourscore.attempt import Attempt
from hourscore.cli import build_parser
from hourscore.commands import model as model_commands
from hourscore.examples.data import read_output
from hourscore.jvm import ClassArchive
from hourscore.ledger import Ledger
from hourscore.pipeline import load_pipeline
from hourscore.stack.processes import Family
from model_registry.listing import list_versions
from spark_jobs import driver
from spark_jobs.spec import Spec

HOURSCORE = str(Path(sys.executable).with_name("hourscore"))
HOURLY = "dt={hour:%Y-%m-%d}/hour={hour:%H}"


def at(hour):
    """An hour of a day in the past."""
    return hour if isinstance(hour, datetime) else datetime(2026, 6, 1, tzinfo=UTC) + timedelta(hours=hour)


def rows(count=100, first=0):
    ids = np.arange(first, first + count)
    return pa.table({"id": ids, "a": (ids % 1000 + 1).astype(np.float32), "b": (ids % 7).astype(np.float32)})


@contextlib.contextmanager
def local_spark(metastore=None):
    """`in_this_spark` starts no JVM, so it must not pass for one that failed to write its class archive."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.python.daemon.module": "tests.daemon",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.hadoop.fs.defaultFS": "file:///",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    if metastore:
        settings |= embedded_metastore(metastore) | {"spark.sql.catalogImplementation": "hive"}
    with (
        mock.patch.object(ClassArchive, "settle"),
        SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session,
    ):
        yield session


def embedded_metastore(folder):
    return {
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{folder}/metastore;create=true",
        "spark.driver.defaultJavaOptions": f"-Dderby.stream.error.file={folder}/derby.log",
    }


def in_this_spark(application):
    driver.run(application.submission.spec, Spec.read(application.submission.spec))
    return ""


class Project:
    def __init__(self, folder, root=".", name="risk"):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.file, self.family = folder, folder / f"{name}.toml", Family()
        self.settings = {
            "input": {"path": f"{root}/in/{HOURLY}", "keep": ["id"]},
            "model": {"path": f"{root}/models"},
            "output": {"path": f"{root}/out/{HOURLY}"},
            "state": {"path": f"{root}/state"},
        }
        self.configure()

    def configure(self, **sections):
        for section, keys in sections.items():
            self.settings[section] = self.settings.get(section, {}) | keys
        self.file.write_text(tomli_w.dumps(self.settings))
        self.pipeline = load_pipeline(self.file)

    def publish(self, model):
        return self.pipeline.registry.publish(str(model))

    def input(self, hour):
        return self.pipeline.input_folder(at(hour))

    def output(self, hour):
        return self.pipeline.output_folder(at(hour))

    def write_hour(self, hour, *tables, **options):
        lakestore.remove(self.input(hour))
        lakestore.make_dirs(self.input(hour))
        for index, table in enumerate(tables or [rows()]):
            self.add_file(hour, f"part-{index}.parquet", table, **options)
        lakestore.write_bytes(f"{self.input(hour)}/_SUCCESS", b"")

    def add_file(self, hour, name, table, **options):
        with lakestore.open_write(f"{self.input(hour)}/{name}") as file:
            pq.write_table(table, file, **options)

    def attempt(self, hour, version=None, **options):
        return Attempt.open(self.pipeline, at(hour), "cli", named_version=version, **options)

    def run(self, hour, version=None, launch=in_this_spark, **options):
        return steps.run_hour(self.attempt(hour, version, **options), launch)

    def run_model_command(self, *arguments):
        """Run a `hourscore model` command in this process, and return its exit code."""
        parsed = build_parser().parse_args(["model", arguments[0], str(self.file), *map(str, arguments[1:])])
        return getattr(model_commands, parsed.command[1])(parsed)

    def copy_model(self, model, version, age_s=100):
        """Add a version as `cp -r` would."""
        target = Path(self.pipeline.model.path, str(version))
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(model, target)
        backdate(target, age_s)
        return target

    def scored_attempt(self, hour, version=None):
        """An attempt that has only to publish."""
        attempt = self.attempt(hour, version)
        steps.vet(attempt, in_this_spark)
        steps.score(attempt, in_this_spark)
        return attempt

    def start(self, *arguments, **options):
        """A `hourscore` command on this pipeline file, such as `start("run", "--hour", ...)`."""
        words = 2 if arguments[0] == "model" else 1
        argv = [HOURSCORE, *arguments[:words], str(self.file), *map(str, arguments[words:])]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(argv, text=True, env=self.family.marked(os.environ), **options)

    def start_run(self, hour, *arguments, **options):
        return self.start("run", "--hour", at(hour).isoformat(), "--json", *arguments, **options)

    def cli(self, *arguments):
        return finish(self.start(*arguments))

    def read(self, hour, folder=""):
        table = read_output(lakestore.join(self.output(hour), folder))
        return table.sort_by("id") if "id" in table.schema.names else table

    def history(self):
        return Ledger(self.pipeline.state.path).history()

    def versions(self):
        return list_versions(self.pipeline.registry)

    def verdicts(self):
        return [(each.version, each.verdict) for each in self.versions()]

    def receipts(self, hour):
        names = (entry.name for entry in lakestore.walk(lakestore.parent(self.output(hour))))
        return [name for name in names if "/receipts/" in name and name.endswith(".json")]

    def processes(self, *words):
        """Those that our commands started, with all these words in their command line."""
        found = []
        for process in self.family.members():
            try:
                if process.status() != psutil.STATUS_ZOMBIE and all(
                    word in " ".join(process.cmdline()) for word in words
                ):
                    found.append(process)
            except psutil.Error:
                continue
        return sorted(found, key=lambda process: process.pid)


def backdate(directory, age_s=100):
    for path in [*directory.rglob("*"), directory]:
        os.utime(path, (time.time() - age_s,) * 2)


def forbid_spark(application):
    raise AssertionError("Spark was launched")


def finish(process, timeout=300):
    """The exit code, stdout (parsed if it is JSON) and stderr."""
    out, err = process.communicate(timeout=timeout)
    return process.returncode, json.loads(out) if out.startswith(("{", "[")) else out, err


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def assert_linear(table, expected, weight, version):
    """Each expected row is there once, with the score of that one version."""
    assert table["id"].to_pylist() == sorted(expected["id"].to_pylist())
    expected = expected.sort_by("id")
    np.testing.assert_allclose(table["score"], weight * expected["a"].to_numpy() + expected["b"].to_numpy(), rtol=1e-6)
    assert set(table["model_version"].to_pylist()) == {version}

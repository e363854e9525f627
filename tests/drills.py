"""Seeded fault drills on real HDFS and YARN: `python -m tests.drills --runs 200 --seed 1`.

Each drill runs one hour through the CLI, with one fault at a random point. A reader watches the output all along.
The promises are checked after the fault, and again after a rerun.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

import lakestore
from hourscore import hours
from hourscore.stack.hadoop import start_hadoop
from hourscore.stack.processes import Services
from tests import models
from tests.project import Project, at, finish, local_spark, rows, wait_until

ROWS, SPLITS, BAD_ROWS = 6000, 6, 3
PUBLISH_CHANGES = 45
"""About how many changes to storage a run makes from its claim to its last record, when it has only to publish."""

FAULTS = {
    # name: weight while scoring, weight while publishing
    "launcher killed": (3, 30),
    "driver killed": (3, 0),
    "driver's JVM killed": (3, 0),
    "Python worker killed": (3, 0),
    "YARN executor killed": (1, 0),
    "NameNode restarted": (1, 1),
    "NameNode failed over": (1, 2),
    "DataNode lost": (1, 1),
    "quota full": (2, 4),
    "two runs at once": (3, 8),
    "input changed": (2, 4),
    "model changed": (2, 2),
}


class Drills:
    def __init__(self, folder, hadoop):
        self.hadoop, self.hour = hadoop, 0
        self.project = Project(folder, root=f"{hadoop.hdfs}/drills-{folder.name}")
        self.local = {"master": "local[2]", "conf": {}, "partitions": SPLITS}
        self.project.configure(spark=self.local)
        self.expected, table = {}, rows(7000)
        for version in (1, 2):
            models.slow(folder / str(version), version)
            self.project.publish(folder / str(version))
            score = models.signature(folder / str(version))(a=table["a"].to_numpy(), b=table["b"].to_numpy())
            self.expected[version] = score["score"][:, 0]
            self.project.write_hour(-version)
            record = self.project.run(-version, version)
            assert record.engine == "litert", record

    def drill(self, fault, publishing, chance):
        """Returns the faulted run's exit code."""
        project, self.hour = self.project, self.hour + 24
        hour, replacing = self.hour, chance.random() < 0.5
        if replacing:
            project.write_hour(hour, rows(50))
            assert project.run(hour, 1).status == "published"
        bad = pa.table({"id": range(-BAD_ROWS, 0), "a": pa.nulls(BAD_ROWS, pa.float32()), "b": [1.0] * BAD_ROWS})
        project.write_hour(hour, rows(ROWS // 2), rows(ROWS // 2, ROWS // 2), bad, row_group_size=500)
        self.inputs = {(ROWS, 2), (50, 1)}
        if publishing:
            project.scored_attempt(hour, 2)
        with self.reader(hour), contextlib.ExitStack() as self.mend:
            if fault == "YARN executor killed":
                project.configure(spark={"master": "yarn", "conf": self.hadoop.spark_conf})
                self.mend.callback(project.configure, spark=self.local)
            run = self.start_publishing(hour, chance) if publishing else self.start_scoring(hour, fault, chance)
            self.inject(fault, run, hour, chance)
            resume(run)
            code, record, errors = finish(run)
        wait_until(lambda: not project.processes(), 15)
        assert code in (0, 1, -9), errors
        assert "Traceback" not in errors, errors
        state = self.published(hour)
        assert code != 0 or fault == "two runs at once" or state == (record["rows_scored"], 2), (state, record)
        if replacing and state is None:
            project.run(-1)
            assert self.published(hour) is not None, "the next run of any hour finishes an open replace"

        with self.reader(hour):
            rerun = project.run(hour, 2)
        assert rerun.landed, rerun.error
        count = ROWS + 10 * (fault == "input changed")
        assert self.published(hour) == (count, 2)
        assert (rerun.rows_in, rerun.rows_scored, rerun.rows_rejected) == (count + BAD_ROWS, count, BAD_ROWS)
        ledger = [each.as_of(hours.now() + 2 * hours.HOUR) for each in project.attempt(hour).ledger.attempts(at(hour))]
        assert all(each.landed or each.error for each in ledger), "every attempt has a result, or reads as missed"
        return code

    def start_scoring(self, hour, fault, chance):
        project = self.project
        run = project.start_run(hour, "--model-version", 2)
        receipts = chance.randrange(SPLITS)
        if receipts == 0 and "killed" not in fault:
            time.sleep(chance.uniform(0.3, 3))
        else:
            # A process can be killed only once it is there.
            wait_until(lambda: run.poll() is not None or len(project.receipts(hour)) >= receipts)
            wait_until(lambda: run.poll() is not None or self.victims(fault, run))
            time.sleep(chance.uniform(0, 0.1))
        return run

    def start_publishing(self, hour, chance):
        """A run that has stopped itself before one of its changes to storage."""
        argv = [sys.executable, "-m", "tests.pausing", str(chance.randrange(PUBLISH_CHANGES)), "run"]
        argv += [str(self.project.file), "--hour", hours.label(at(hour)), "--json", "--model-version", "2"]
        env = self.project.family.marked(os.environ)
        run = subprocess.Popen(argv, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        wait_until(lambda: psutil.Process(run.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        return run

    def victims(self, fault, run):
        project = self.project
        with contextlib.suppress(psutil.Error):
            if fault == "driver killed":
                return [each for each in project.processes("hourscore_job.py") if each.name().startswith("python")]
            if fault == "driver's JVM killed":
                return project.processes("java", "SparkSubmit ")
            if fault == "Python worker killed":
                return project.processes("pyspark.worker")[1:]
            if fault == "YARN executor killed":
                nodes = self.hadoop.services.processes("nodemanager")
                return [each for each in nodes if each.name() == "java" and "--executor-id" in each.cmdline()]
            return [psutil.Process(run.pid)]
        return []

    def inject(self, fault, run, hour, chance):
        project, hadoop, services = self.project, self.hadoop, self.hadoop.services
        self.struck = psutil.pid_exists(run.pid) and psutil.Process(run.pid).status() != psutil.STATUS_ZOMBIE
        if "killed" in fault:
            victims = self.victims(fault, run)
            self.struck &= bool(victims)
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                chance.choice(victims).kill()
        elif fault == "NameNode restarted":
            name = hadoop.active_namenode()
            services.kill(name)
            resume(run)
            services.restart(name)
            hadoop.wait_until_ready()
        elif fault == "NameNode failed over":
            with frozen(project):
                hadoop.fail_over()
        elif fault == "DataNode lost":
            name = chance.choice(hadoop.layout.datanodes)
            services.kill(name)
            self.mend.callback(hadoop.wait_until_ready)
            self.mend.callback(services.restart, name)
        elif fault == "quota full":
            folder = chance.choice([lakestore.parent(project.output(hour)), project.pipeline.state.path])
            lakestore.make_dirs(folder)
            with frozen(project):
                hadoop.run("dfsadmin", "-setQuota", "1", folder)
            self.mend.callback(hadoop.run, "dfsadmin", "-clrQuota", folder)
        elif fault == "two runs at once":
            rival = project.start_run(hour, "--model-version", 2)
            time.sleep(chance.uniform(0, 1.5))
            resume(run)
            code, _, errors = finish(rival)
            assert code == 0 or run.wait(300) == 0, errors
        elif fault == "input changed":
            self.inputs.add((ROWS + 10, 2))
            project.add_file(hour, "late.parquet", rows(10, ROWS))
        elif fault == "model changed":
            graph = f"{project.pipeline.model.path}/2/saved_model.pb"
            self.mend.callback(self.restore_model, graph, lakestore.read_bytes(graph))
            lakestore.write_bytes(graph, b"half a graph")

    def restore_model(self, graph, contents):
        lakestore.write_bytes(graph, contents)
        self.project.configure(model={"settle": "0s"})
        self.project.pipeline.registry.named(2)
        self.project.configure(model={"settle": "60s"})

    def published(self, hour):
        """The rows and version of the output, which must be whole. None if there is none."""
        project = self.project
        if not lakestore.exists(project.output(hour)):
            return None
        table, rejected = project.read(hour), project.read(hour, "_rejected")
        (version,) = set(table["model_version"].to_pylist())
        assert (table.num_rows, version) in self.inputs
        assert table["id"].to_pylist() == list(range(table.num_rows))
        np.testing.assert_allclose(table["score"], self.expected[version][: table.num_rows], atol=1e-5, rtol=1e-5)
        assert rejected["id"].to_pylist() == (list(range(-BAD_ROWS, 0)) if version == 2 else [])
        return table.num_rows, version

    @contextlib.contextmanager
    def reader(self, hour):
        """Each listing of the output must be empty, or exactly what one of its manifests names."""
        output, listings, manifests, done = self.project.output(hour), set(), [], threading.Event()

        def note_manifest():
            with contextlib.suppress(OSError):
                files = json.loads(lakestore.read_bytes(f"{output}/_manifest.json"))["files"]
                manifests.append(
                    {name for name in files if "/" not in name} | {"_SUCCESS", "_manifest.json", "_rejected"}
                )

        def watch():
            while not done.wait(0.03):
                with contextlib.suppress(OSError):
                    if (names := frozenset(entry.name for entry in lakestore.list_dir(output))) not in listings:
                        listings.add(names)
                        note_manifest()

        note_manifest()
        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        note_manifest()
        assert all(not names or names in manifests for names in listings), (listings, manifests)


def resume(run):
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(run.pid).resume()


@contextlib.contextmanager
def frozen(project):
    """Hadoop's commands take seconds to start, in which a run would get past the chosen point."""
    processes = project.processes()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    yield
    for process in processes:
        resume(process)


def run_drills(folder, hadoop, plan, seed):
    drills, results = Drills(folder, hadoop), Counter()
    for index, (fault, publishing) in enumerate(plan):
        started = time.monotonic()
        phase = "publishing" if publishing else "scoring"
        try:
            code = drills.drill(fault, publishing, random.Random(f"{seed}-{index}"))
            result = ("survived" if code == 0 else "needed the rerun") if drills.struck else "came too late"
        except Exception:
            traceback.print_exc()
            result = "FAILED"
            drills.project.family.end(0)
            hadoop.wait_until_ready()
        results[fault, phase, result] += 1
        print(f"{index + 1}: {fault} while {phase}: {result}, {time.monotonic() - started:.0f} s", flush=True)
    return results


def failures(results):
    return sum(count for (_, _, result), count in results.items() if result == "FAILED")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    cases = {
        (fault, bool(phase)): weight for fault, both in FAULTS.items() for phase, weight in enumerate(both) if weight
    }
    plan = list(cases)[: arguments.runs]
    plan += random.Random(arguments.seed).choices(list(cases), list(cases.values()), k=arguments.runs - len(plan))
    folder = Path(tempfile.mkdtemp(prefix="hourscore-drills-"))
    print(f"Working in {folder}, which is kept if a drill fails.")
    with Services(folder / "logs") as services:
        hadoop = start_hadoop(folder / "hadoop", services, yarn=True, ha=True)
        os.environ.update(hadoop.env)
        with local_spark():
            results = run_drills(folder / "project", hadoop, plan, arguments.seed)
    for case, count in sorted(results.items()):
        print(f"{count:4}  {', '.join(case)}")
    print(f"{results.total() - failures(results)} passed, {failures(results)} failed")
    if failures(results):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

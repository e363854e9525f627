"""Builds a Spark submission. The CLI and the Airflow operator only launch it."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from model_registry.verdicts import Kind
from spark_jobs.settings import SparkSettings

SCRIPT = str(Path(__file__).with_name("hourscore_job.py"))
TASK_TRIES = 3
LIGHT_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
"""For a JVM that lives for seconds, or only schedules, compiling hard and collecting in parallel just cost time."""
DRIVER_OPTIONS = "spark.driver.extraJavaOptions"
_KEEP_MEMORY = ("arena_max=1", "mmap_max=0", f"trim_threshold={4 << 30}", "hugetlb=1")
"""Each step of decoding frees large buffers and asks for them again, so handing them back costs page faults."""
_PACKED_PYTHON = "./environment/bin/python"


@dataclass(frozen=True)
class Submission:
    name: str
    master: str
    conf: dict[str, str]
    spec: str
    script: str = SCRIPT


def build_submission(
    settings: SparkSettings,
    spec: str,
    *,
    name: str,
    tag: str,
    kind: Kind,
    hive: bool = False,
    java_options: Sequence[str] = (),
) -> Submission:
    master, user = settings.master, settings.conf
    conf = {
        "spark.log.level": "WARN",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.pyspark.python": sys.executable,
        # Tasks hold threads to their cores; these libraries would start one per core of the machine.
        "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    }
    cores = user.get("spark.executor.cores", "1")
    if settings.is_local:
        # Plain local mode gives up on a task's first failure, such as a worker that the kernel killed.
        master = re.sub(r"^local(?:\[([^,]*)\])?$", lambda match: f"local[{match[1] or 1},{TASK_TRIES}]", master)
        cores = master.removeprefix("local[").partition(",")[0].replace("*", str(_usable_cores()))
        master = master.replace("*", cores)
        conf |= {
            # Not on a cluster, where an executor without hourscore must get as far as saying so.
            "spark.python.daemon.module": "spark_jobs.daemon",
            # Workers start in the user's folder, where a spark_jobs/ of their own would replace ours.
            "spark.executorEnv.PYTHONSAFEPATH": "1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            DRIVER_OPTIONS: shlex.join(java_options),
        }
    if hive:
        conf["spark.sql.catalogImplementation"] = "hive"
    if kind == "language":
        # One task at a time, with all the cores: each executor then holds the model once.
        conf["spark.task.cpus"] = cores
        conf["spark.executorEnv.GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{each}" for each in _KEEP_MEMORY)
    if settings.environment and not settings.is_local:
        conf["spark.pyspark.python"] = _PACKED_PYTHON
        if not settings.is_cluster_mode:
            conf["spark.pyspark.driver.python"] = sys.executable
    conf |= user
    if settings.environment and not settings.is_local:
        key = "spark.yarn.dist.archives" if master == "yarn" else "spark.archives"
        conf[key] = _append(user.get(key), f"{_uri(settings.environment)}#environment")
    if master == "yarn":
        # Retrying is the launcher's job, after it has ended the last try.
        conf |= {"spark.yarn.maxAppAttempts": "1", "spark.yarn.tags": _append(user.get("spark.yarn.tags"), tag)}
    return Submission(name, master, conf, spec)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _append(items: str | None, item: str) -> str:
    return f"{items},{item}" if items else item


def _uri(location: str) -> str:
    return Path(location).as_uri() if location.startswith("/") else location

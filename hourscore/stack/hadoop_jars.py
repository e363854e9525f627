"""Hadoop's server jars, which PySpark lacks, fetched once by the Ivy that it bundles."""

import fcntl
import hashlib
import logging
import os
import shutil
import subprocess
from pathlib import Path

from hourscore.jvm import cache_folder, java, spark_jars
from lakestore import HourscoreError

_MODULE = Path(__file__).with_name("hadoop_ivy.xml")
log = logging.getLogger(__name__)


def hadoop_jars() -> Path:
    cache = cache_folder()
    jars = cache / f"hadoop-{hashlib.sha256(_MODULE.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "hadoop.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jars.exists():
                _fetch(cache, jars)
    return jars


def _fetch(cache: Path, jars: Path) -> None:
    log.warning("Fetching Hadoop into %s. This happens once, and takes a few minutes.", cache)
    draft, output = cache / "hadoop.partial", cache / "ivy.log"
    shutil.rmtree(draft, ignore_errors=True)
    argv = [java(os.environ), "-cp", f"{spark_jars(os.environ)}/*", "org.apache.ivy.Main", "-ivy", str(_MODULE)]
    if settings := os.environ.get("HOURSCORE_IVY_SETTINGS"):
        argv += ["-settings", settings]
    argv += ["-cache", str(cache / "ivy"), "-types", "jar", "bundle"]
    argv += ["-retrieve", f"{draft}/[organisation].[artifact]-[revision](-[classifier]).[ext]"]
    with output.open("wb") as file:
        if subprocess.run(argv, stdout=file, stderr=file, check=False).returncode:
            raise HourscoreError(
                f"Hadoop's jars could not be fetched; see {output}. Check the network, or name an Ivy settings file "
                "with your Maven mirror in HOURSCORE_IVY_SETTINGS."
            )
    draft.rename(jars)

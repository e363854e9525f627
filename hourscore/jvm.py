"""Finds Java and Spark's jars, and keeps the class archive with which Spark's JVM starts sooner."""

import contextlib
import importlib.util
import os
import shutil
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lakestore import HourscoreError
from lakestore.documents import digest

ARCHIVES_KEPT = 3


def java(env: Mapping[str, str]) -> str:
    found = shutil.which("java", path=f"{env['JAVA_HOME']}/bin" if env.get("JAVA_HOME") else env.get("PATH"))
    if not found:
        raise HourscoreError("Java was not found. Install Java 25 or later, and set JAVA_HOME or put it on PATH.")
    return found


def spark_jars(env: Mapping[str, str]) -> Path:
    if home := env.get("SPARK_HOME"):
        return Path(home, "jars")
    spec = importlib.util.find_spec("pyspark")
    if not spec or not spec.origin:
        raise HourscoreError("Spark was not found. Install pyspark, or set SPARK_HOME.")
    return Path(spec.origin).with_name("jars")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hourscore")


@dataclass(frozen=True)
class ClassArchive:
    """The classes that one run loaded, ready parsed. The JVM checks it against its jars, and can do without it."""

    file: Path | None = None
    draft: Path | None = None
    """Set if this run's JVM is to write the archive as it exits, which takes it a few seconds."""

    @classmethod
    def find(cls, env: Mapping[str, str], *, may_write: bool) -> Self:
        with contextlib.suppress(OSError, HourscoreError):
            runtime = Path(java(env)).resolve().parents[1] / "lib" / "server"
            # These are the JDK's own archives. Without them, it would refuse to start rather than write ours.
            parts = [runtime / "classes.jsa", runtime / "classes_nocoops.jsa", spark_jars(env)]
            key = digest([env.get("SPARK_CONF_DIR"), *((str(part), part.stat().st_mtime_ns) for part in parts)])
            file = cache_folder() / f"spark-{key}.jsa"
            status = file.stat() if file.exists() else None
            if status and status.st_size:
                return cls(file)
            # An empty one says that a JVM failed to write it, so that trying costs its seconds once a day at most.
            if may_write and not (status and time.time() - status.st_mtime < 86400):
                file.parent.mkdir(parents=True, exist_ok=True)
                return cls(file, file.with_name(f"spark-{uuid.uuid4().hex}.jsa"))
        return cls()

    @property
    def java_options(self) -> tuple[str, ...]:
        flag = f"ArchiveClassesAtExit={self.draft}" if self.draft else f"SharedArchiveFile={self.file}"
        return (f"-XX:{flag}", "-Xlog:cds*=off") if self.file else ()

    def settle(self, *, ended_well: bool) -> None:
        if self.file and self.draft:
            with contextlib.suppress(OSError):
                if not ended_well:
                    self.draft.unlink()
                    return
                if self.draft.exists():
                    self.draft.replace(self.file)
                else:
                    self.file.touch()
                for old in sorted(self.file.parent.glob("spark-*.jsa"), key=os.path.getmtime)[:-ARCHIVES_KEPT]:
                    old.unlink()

"""Runs one Spark application to its outcome, and leaves nothing of it behind."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import lakestore
from hourscore import hours, jvm, yarn
from hourscore.attempt import Attempt
from hourscore.progress import Progress
from hourscore.stack.processes import Family
from lakestore import HourscoreError, join
from model_registry.verdicts import Kind, Trial
from spark_jobs.preflight import library_versions
from spark_jobs.settings import SparkSettings
from spark_jobs.spec import (
    HEARTBEAT_S,
    UNWRITTEN_OUTCOME_PREFIX,
    Input,
    Job,
    Outcome,
    Scoring,
    Spec,
    heartbeat_location,
    outcome_location,
)
from spark_jobs.submission import DRIVER_OPTIONS, LIGHT_JVM, Submission, build_submission
from spark_jobs.work import Work

log = logging.getLogger("hourscore")

GRACE = timedelta(seconds=2)
"""How long the driver has to stop itself."""
TIME_TO_SPARE = timedelta(minutes=10)
_SPEC = re.compile(r"hourscore-[0-9a-f]{32}")


@dataclass
class Application:
    """A submission, and the means to end all that it starts."""

    submission: Submission
    family: Family = field(default_factory=Family)

    @property
    def env(self) -> dict[str, str]:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        defaults = {"SPARK_HOME": str(jvm.spark_jars(os.environ).parent), "OPENBLAS_NUM_THREADS": "1"}
        defaults["SPARK_LAUNCHER_OPTS"] = " ".join(LIGHT_JVM)
        if self.submission.master.startswith("local"):
            defaults["SPARK_LOCAL_IP"] = "127.0.0.1"
        return self.family.marked(defaults | dict(os.environ) | {"PATH": path})

    def stop(self) -> None:
        self.family.end(grace_s=2)
        _end_on_cluster(self.submission.master, self.submission.spec)


Launch = Callable[[Application], str]
"""Runs spark-submit until it ends, however it ends, and returns the end of its output."""


def spark_submit(application: Application) -> str:
    submission, env = application.submission, application.env
    jvm.java(env)
    program = shutil.which("spark-submit", path=join(env["SPARK_HOME"], "bin"))
    if program is None:
        raise HourscoreError(f"SPARK_HOME is {env['SPARK_HOME']}, which has no bin/spark-submit. Mend or unset it.")
    argv = [program, "--master", submission.master, "--name", submission.name]
    argv += [word for key, value in submission.conf.items() for word in ("--conf", f"{key}={value}")]
    with tempfile.TemporaryFile() as output:
        # In a session of its own, so that Ctrl-C reaches only this process, which then ends the rest in order.
        subprocess.run(
            [*argv, submission.script, submission.spec],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if log.isEnabledFor(logging.DEBUG) else output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        output.seek(max(0, output.tell() - 20_000))
        return output.read().decode(errors="replace")


def run_application(
    attempt: Attempt,
    folder: str,
    job: Job,
    hour: Input,
    *,
    launch: Launch,
    kind: Kind = "savedmodel",
    deadline: datetime | None = None,
    holdout: Input | None = None,
) -> Outcome:
    settings, deadline = attempt.pipeline.spark, deadline or attempt.record.deadline
    _end_orphans(settings.master, folder)
    is_catalog = not isinstance(job, Trial | Scoring)
    # In cluster mode this machine may not reach the metastore.
    if is_catalog and not settings.is_cluster_mode:
        settings = settings.locally()
    tag = f"hourscore-{uuid.uuid4().hex}"
    location = join(folder, tag)
    Spec(
        deadline=deadline,
        launcher_pid=None if settings.is_cluster_mode else os.getpid(),
        libraries={} if settings.is_local else library_versions(kind),
        input=hour,
        job=job,
        holdout=holdout,
    ).write(location)
    step = "catalog" if is_catalog else "vet" if isinstance(job, Trial) else "score"
    name = f"hourscore {attempt.pipeline.name} {hours.label(attempt.hour)} {step}"
    hive = is_catalog or hour.needs_hive
    archive = _class_archive(settings, deadline, is_typical=isinstance(job, Scoring))
    # Where Spark reads the rows, its JVM does real work and needs its optimizing compiler.
    options = archive.java_options + (LIGHT_JVM if hour.reader == "splits" else ())
    application = Application(
        build_submission(settings, location, name=name, tag=tag, kind=kind, hive=hive, java_options=options)
    )
    progress = Progress(attempt, Work(job.work)) if isinstance(job, Scoring) else None
    outcome = None
    try:
        with _watching(application, deadline, progress, heartbeat=settings.is_cluster_mode):
            output = launch(application)
        outcome = Outcome.read_if_present(outcome_location(location))
    finally:
        archive.settle(ended_well=bool(outcome and outcome.result) and hours.now() < deadline)
        if outcome and outcome.result:
            application.family.end(grace_s=0)
        else:
            application.stop()
    for file in (location, outcome_location(location), heartbeat_location(location)):
        lakestore.remove(file)
    if outcome and outcome.result:
        return outcome
    if hours.now() >= deadline:
        return Outcome(error="It ran out of time.", timed_out=True)
    return outcome or Outcome(error=f"Spark ended without a result. {_last_error(output)}")


def _class_archive(settings: SparkSettings, deadline: datetime, *, is_typical: bool) -> jvm.ClassArchive:
    if not settings.is_local or DRIVER_OPTIONS in settings.conf:
        return jvm.ClassArchive()
    return jvm.ClassArchive.find(os.environ, may_write=is_typical and deadline - hours.now() > TIME_TO_SPARE)


@contextlib.contextmanager
def _watching(
    application: Application, deadline: datetime, progress: Progress | None, *, heartbeat: bool
) -> Iterator[None]:
    ended = threading.Event()

    def enforce_deadline() -> None:
        if not ended.wait((deadline + GRACE - hours.now()).total_seconds()):
            application.family.end(grace_s=2)

    def report() -> None:
        while not ended.wait(HEARTBEAT_S if heartbeat else 0.5):
            with contextlib.suppress(OSError):
                if heartbeat:
                    lakestore.write_bytes(heartbeat_location(application.submission.spec), b"")
                if progress:
                    progress.update()

    for watch in (enforce_deadline, report):
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if progress:
            progress.close()


def _end_orphans(master: str, folder: str) -> None:
    """A spec that is still there belongs to a launcher that was killed, or fenced. Its driver stops without it."""
    for entry in lakestore.list_dir(folder):
        if _SPEC.fullmatch(entry.name):
            _end_on_cluster(master, entry.name)
            lakestore.remove(join(folder, entry.name))


def _end_on_cluster(master: str, spec: str) -> None:
    if master == "yarn":
        try:
            for application in yarn.kill_tagged(lakestore.basename(spec), {}):
                log.info("Killed the YARN application %s.", application)
        except HourscoreError as error:
            log.warning("%s", error)


def _last_error(output: str) -> str:
    if unwritten := re.search(f"{re.escape(UNWRITTEN_OUTCOME_PREFIX)}.*", output):
        return unwritten[0]
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith("\t")]
    errors = [line for line in lines if re.search(r"(Error|Exception)\b.*:|^Error", line)]
    errors = [line for line in lines if "No space left on device" in line] or errors
    return f"It said: {errors[0][:600]}" if errors else "It may have been killed; run the hour again to resume."

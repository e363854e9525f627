"""The Spark driver: runs a spec's job under the watchdog, and writes the outcome."""

import importlib
import os
import re
import sys
import threading
import traceback

from pyspark import SparkContext
from pyspark.errors import PySparkException, PythonException

from lakestore import HourscoreError
from lakestore.errors import describe_error, is_out_of_space
from model_registry.verdicts import Trial, Verdict
from spark_jobs import scoring, tasks, trials
from spark_jobs.preflight import check_executors
from spark_jobs.spec import (
    UNWRITTEN_OUTCOME_PREFIX,
    Located,
    Lookup,
    Outcome,
    Registered,
    Scored,
    Scoring,
    Spec,
    outcome_location,
)
from spark_jobs.watchdog import Watchdog


def main(location: str) -> None:
    spec = Spec.read(location)
    Watchdog(location, spec).start()
    if isinstance(spec.job, Scoring):
        # Planning needs pyarrow, which can load while the JVM starts Spark.
        threading.Thread(target=importlib.import_module, args=["spark_jobs.reading.direct"]).start()
    run(location, spec)
    # `context.stop()` would go on to wait half a second for a server of this process, which is ending anyway.
    if (context := SparkContext._active_spark_context) and context._jsc:
        context._jsc.stop()
    sys.stderr.flush()
    os._exit(0)


def run(location: str, spec: Spec) -> None:
    try:
        context = SparkContext.getOrCreate()
        check_executors(context, spec.libraries)
        outcome = Outcome(result=_do(context, spec))
    except Exception as error:
        if not isinstance(error, HourscoreError):
            traceback.print_exc()
        outcome = Outcome(error=explain(error))
    try:
        outcome.create_if_absent(outcome_location(location))
    except FileNotFoundError:
        pass  # A later attempt has taken the hour over.
    except OSError as error:
        print(f"{UNWRITTEN_OUTCOME_PREFIX}{describe_error(error)}", file=sys.stderr)


def _do(context: SparkContext, spec: Spec) -> Verdict | Scored | Located | Registered:
    if isinstance(spec.job, Trial):
        return trials.vet(context, spec.job, spec.input, spec.holdout)
    if isinstance(spec.job, Scoring):
        return scoring.score_hour(context, spec.job, spec.input)
    from spark_jobs import catalog

    return catalog.locate(spec.job) if isinstance(spec.job, Lookup) else catalog.register(spec.job)


def explain(error: Exception) -> str:
    """One sentence from an error that may have crossed from a worker, through the JVM, to here."""
    text = str(error)
    if isinstance(error, HourscoreError) or is_out_of_space(error):
        return describe_error(error)
    if expected := tasks.EXPECTED.search(text):
        return expected[1]
    if isinstance(error, PySparkException) and error.getCondition() and not isinstance(error, PythonException):
        return f"Spark failed: {text.strip().splitlines()[0][:600]}"
    if unreadable := re.findall(
        r"\[(?:FAILED_READ_FILE|MALFORMED_RECORD|CANNOT_READ_FILE)[\w.]*\] (.*?) *SQLSTATE", text
    ):
        return f"Spark cannot read the input. {' '.join(dict.fromkeys(unreadable))[:600]}"
    raised = re.findall(r"^\s*([\w.]*(?:Error|Exception)\b:.*)$", text, re.MULTILINE)
    in_python = [line for line in raised if not line.startswith(("org.", "java.", "py4j."))]
    aborted = re.findall(r"^: (.*)$", text, re.MULTILINE)
    cause = (in_python or aborted or raised or [f"{type(error).__name__}: {text}"])[0]
    return f"The Spark job failed: {cause.strip()[:600]}"

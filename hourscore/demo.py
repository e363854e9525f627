"""`hourscore demo`: two hours through the real DAG, with a hot update between them."""

import contextlib
import importlib.util
import itertools
import json
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import tomli_w

from hourscore import hours
from hourscore.examples import facts, mnist, risk
from hourscore.examples.data import read_output, write_hour
from hourscore.ledger import Ledger, Record
from hourscore.pipeline import Pipeline, load_pipeline
from hourscore.stack.airflow import Airflow, prepare_airflow
from hourscore.stack.local import ENDPOINTS, local_stack
from lakestore import HourscoreError, UsageError, join

log = logging.getLogger("hourscore")

_HOURLY = "dt={hour:%Y-%m-%d}/hour={hour:%H}"


Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Options:
    rows: int | None
    base: str
    hdfs: bool
    yarn: bool
    hdfs_from: Path | None
    master: str


@dataclass(frozen=True)
class Example:
    rows: int
    make_rows: Callable[[int, int], pa.Table]
    """From the first id and a count."""
    make_version: Callable[[Path, int], str]
    """From a folder to use and the version's number, what to publish."""
    settings: Sections
    report: Callable[[pa.Table], str]


def _example(name: str, base: str) -> Example:
    if name == "facts":
        if importlib.util.find_spec("peft") is None:
            raise HourscoreError("The language-model demo needs hourscore's llm extra. Run `make install`.")

        def adapt(target: Path, version: int) -> str:
            if version > 1:
                facts.fine_tune(base, target)
            return str(target) if version > 1 else base

        generate = facts.SETTINGS.model_dump(exclude_defaults=True)
        settings = {"input": {"keep": ["question"]}, "generate": generate, "spark": {"partitions": 2}}
        return Example(len(facts.QUESTIONS), _questions, adapt, settings, _answers)
    module: Any = {"risk": risk, "mnist": mnist}[name]

    def train(target: Path, version: int) -> str:
        module.train(target, version)
        return str(target)

    sections = {"input": {"keep": module.KEEP}, "model": {"inputs": module.INPUTS}}
    return Example(module.ROWS, module.make_rows, train, sections, module.report)


def _questions(first: int, rows: int) -> pa.Table:
    return pa.table({"question": list(itertools.islice(itertools.cycle(facts.QUESTIONS), rows))})


def _answers(output: pa.Table) -> str:
    answers = dict(zip(output["question"].to_pylist(), output["text"].to_pylist(), strict=True))
    right = sum(text.strip() == facts.QUESTIONS[question] for question, text in answers.items())
    lines = [f"  {question} {text.strip()!r}" for question, text in answers.items()]
    return "\n".join([*lines, f"{right} of {len(answers)} answers are right."])


def run_demo(folder: Path, name: str, options: Options) -> list[Record]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    folder, example = folder.absolute(), _example(name, options.base)
    file = folder / "pipelines" / f"{name}.toml"
    if file.exists():
        raise UsageError(f"{file} exists, and the demo would replace it. Give the demo a new folder.")
    with local_stack(folder, hdfs=options.hdfs, yarn=options.yarn) as stack, contextlib.redirect_stdout(sys.stderr):
        log.info("Setting up Airflow in %s.", folder)
        airflow = prepare_airflow(folder)
        endpoints = json.loads((options.hdfs_from / ENDPOINTS).read_text()) if options.hdfs_from else stack.endpoints
        spark: dict[str, Any] = {"master": options.master}
        if stack.hadoop and options.yarn:
            spark = {"master": "yarn", "conf": stack.hadoop.spark_conf}
        file.write_text(tomli_w.dumps(_pipeline_settings(name, example.settings, endpoints, spark)))
        pipeline = load_pipeline(file)
        first = hours.last_complete_hour(hours.now(), pipeline.schedule.timezone)
        count = options.rows or example.rows
        for version, hour in ((1, first), (2, first + hours.HOUR)):
            log.info("\nMaking and publishing version %d.", version)
            pipeline.registry.publish(example.make_version(folder / "training" / name / str(version), version))
            log.info("Writing %s example rows to %s.", f"{count:,}", pipeline.input_folder(hour))
            write_hour(pipeline.input_folder(hour), example.make_rows, (version - 1) * count, count)
            _run_dag(airflow, pipeline, hour)
            log.info("%s", example.report(read_output(pipeline.output_folder(hour))))
        flags = " --yarn" if options.yarn else " --hdfs" if options.hdfs else ""
        log.info("\nThe pipeline file is %s.\nSee the runs in Airflow with: hourscore up %s%s\n", file, folder, flags)
        return Ledger(pipeline.state.path).history()


def _pipeline_settings(name: str, own: Sections, endpoints: dict[str, Any], spark: dict[str, Any]) -> Sections:
    """With HDFS, rows go by RPC and the trainers' folder by WebHDFS."""
    root, web_root = (
        join(endpoints[kind], "hourscore", name) if endpoints["hdfs"] else join("..", "data", name)
        for kind in ("hdfs", "webhdfs")
    )
    settings: Sections = {
        "input": {"path": join(root, "features", _HOURLY)},
        "model": {"path": join(web_root, "models")},
        "output": {"path": join(root, "scores", _HOURLY)},
        "state": {"path": join(root, "state")},
        "spark": spark,
    }
    return {section: settings.get(section, {}) | own.get(section, {}) for section in settings | own}


def _run_dag(airflow: Airflow, pipeline: Pipeline, hour: datetime) -> None:
    log.info("Running the DAG hourscore_%s for %s.", pipeline.name, hours.label(hour))
    try:
        airflow.run("dags", "test", f"hourscore_{pipeline.name}", "--conf", json.dumps({"hour": hours.label(hour)}))
    finally:
        records = Ledger(pipeline.state.path).attempts(hour)
        for line in filter(None, (line for record in records for line in (*record.notes, record.error))):
            log.info("%s", line)
    if not records or not records[-1].landed:
        raise HourscoreError(f"The hour was not published. Airflow's output is in {airflow.folder / 'logs'}.")

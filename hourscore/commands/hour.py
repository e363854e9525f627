"""The commands that score an hour, or try to."""

import dataclasses
import logging
from argparse import Namespace
from datetime import datetime
from pathlib import Path
from typing import Any

import lakestore
from hourscore import hours, launching, printing, steps
from hourscore.attempt import Attempt
from hourscore.commands import get_user_name
from hourscore.commands.ledger import history_text
from hourscore.ledger import Ledger, Record
from hourscore.ownership import check_owner
from hourscore.pipeline import Pipeline, load_pipeline
from lakestore import UsageError
from model_registry.sources import NotAModelError

log = logging.getLogger("hourscore")


def run(arguments: Namespace) -> int:
    pipeline = load_pipeline(arguments.file)
    zone = pipeline.schedule.timezone
    hour = hours.parse_hour(arguments.hour, zone) if arguments.hour else hours.last_complete_hour(hours.now(), zone)
    if arguments.model_version is not None:
        check_owner(pipeline)
        pipeline.registry.named(arguments.model_version)
    record = _run(pipeline, hour, arguments.model_version, force=arguments.force)
    printing.show(record, arguments.json, _record_text)
    return _exit_code(record)


def rescore(arguments: Namespace) -> int:
    pipeline = load_pipeline(arguments.file)
    affected = Ledger(pipeline.state.path).hours_scored_by(pipeline.registry.list_revoked_versions())
    records = []
    for hour in affected:
        if pipeline.input.path and not lakestore.exists(pipeline.input_folder(hour)):
            log.error(
                "error: Hour %s cannot be scored again: %s is gone.", hours.label(hour), pipeline.input_folder(hour)
            )
        else:
            records.append(_run(pipeline, hour, None))
    nothing = "No published hour was scored by a revoked version."
    printing.show(records, arguments.json, history_text if affected else lambda _: nothing)
    return max([int(len(records) < len(affected)), *map(_exit_code, records)])


def score(arguments: Namespace) -> int:
    from hourscore import once

    pipeline = once.one_off(arguments.model, arguments.input, arguments.output, _given_settings(arguments))
    if (newest := next(iter(pipeline.registry.sources()), None)) is None:
        raise NotAModelError(pipeline.model.path)
    record = _run(pipeline, once.HOUR, newest)
    printing.show(record, arguments.json, lambda each: _record_text(each, "pipeline", "hour", "on_time", "trigger"))
    return _exit_code(record)


def init(arguments: Namespace) -> int:
    from hourscore.initializing import write_pipeline

    file = Path(arguments.file)
    notes = write_pipeline(file, arguments.model, arguments.input, _given_settings(arguments))
    for note in notes:
        log.warning("note: %s", note)
    message = f"Wrote {file}. Try it with: hourscore check {file}"
    printing.show({"file": str(file), "notes": notes}, arguments.json, lambda _: message)
    return 0


def check(arguments: Namespace) -> int:
    pipeline = load_pipeline(arguments.file)
    hour = hours.parse_hour(arguments.hour, pipeline.schedule.timezone) if arguments.hour else None
    from hourscore import checking

    findings = checking.check(pipeline, hour)
    printing.show(dataclasses.asdict(findings), arguments.json, _findings_text)
    return 1 if findings.problems else 0


def _run(pipeline: Pipeline, hour: datetime, version: int | None, *, force: bool = False) -> Record:
    if pipeline.spark.conn_id and "master" not in pipeline.spark.model_fields_set:
        raise UsageError("Only Airflow can read spark.conn_id. To run without it, set spark.master as well.")
    attempt = Attempt.open(pipeline, hour, "cli", named_version=version, user=get_user_name(), force=force)
    return steps.run_hour(attempt, launching.spark_submit)


def _exit_code(record: Record) -> int:
    if record.landed:
        return 0
    log.error("error: %s", record.error)
    return 3 if record.status == "missed" else 1


def _given_settings(arguments: Namespace) -> dict[str, dict[str, Any]]:
    from hourscore.once import parse_settings

    settings = parse_settings(arguments.set)
    if arguments.keep:
        settings.setdefault("input", {})["keep"] = [name.strip() for each in arguments.keep for name in each.split(",")]
    for mapping in arguments.inputs:
        name, _, columns = mapping.partition("=")
        if not columns:
            raise UsageError(f"--inputs {mapping} names no columns. Write it like features=age,clicks,amount.")
        inputs = settings.setdefault("model", {}).setdefault("inputs", {})
        inputs[name.strip()] = [column.strip() for column in columns.split(",")]
    return settings


def _record_text(record: Record, *hidden: str) -> str:
    unshown = {"format", "error", "notes", "identity", "features", "scores", "forced", *hidden}
    means = {f"mean {name}": each.mean for name, each in record.scores.items()}
    return printing.fields(record.model_dump(mode="json", exclude=unshown, exclude_none=True) | means)


def _findings_text(findings: dict[str, Any]) -> str:
    facts = {key: value for key, value in findings.items() if key not in ("paths", "notes", "problems")}
    lines = [f"note: {note}" for note in findings["notes"]] + [f"problem: {each}" for each in findings["problems"]]
    verdict = [] if findings["problems"] else ["Nothing found that would stop a run."]
    return "\n".join([printing.fields(findings["paths"] | facts), *lines, *verdict])

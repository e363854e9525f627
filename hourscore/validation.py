"""Validates one version on an hour's sample, as a Spark application."""

import logging
from datetime import datetime

from hourscore import hours
from hourscore.attempt import Attempt
from hourscore.inputs import NotReady, list_path
from hourscore.launching import Launch, run_application
from hourscore.ledger import WHOLE_DAYS
from hourscore.pipeline import Pipeline
from hourscore.workspace import take_over
from lakestore import HourscoreError
from lakestore.documents import digest
from lakestore.errors import describe_error
from model_registry.language.checkpoint import is_checkpoint
from model_registry.registry import Candidate
from model_registry.sealing import read_seal
from model_registry.verdicts import Servable, Trial, Verdict, Version
from spark_jobs.spec import VERSION_COLUMN, Input, Outcome

log = logging.getLogger("hourscore")


def validate_version(
    attempt: Attempt,
    candidate: Candidate,
    serving: Version | None,
    input_snapshot: Input,
    *,
    is_challenger: bool,
    deadline: datetime,
    launch: Launch,
) -> Verdict:
    """Run the validation application. A challenger must also pass the gates against `serving`."""
    registry = attempt.pipeline.registry
    is_serving = candidate.version == serving
    # What last served is the baseline, even if it has not passed under the current settings.
    baseline = registry.find_last_passed(serving) if serving and not is_serving else None
    trial = build_trial(attempt.pipeline, registry.state, candidate.version, baseline.servable if baseline else None)
    trial = trial.model_copy(update={"is_serving": is_serving})
    if is_challenger:
        gates = {
            "gates_key": compute_gates_key(attempt.pipeline),
            "recent_row_count": _get_recent_row_count(attempt),
            "revoked": registry.list_revoked_models(),
        }
        trial = trial.model_copy(update=gates)
    log.info("Vetting version %d.", candidate.version.number)
    try:
        language = is_checkpoint(read_seal(registry.state, candidate.version.checksum).files)
        holdout = list_holdout(attempt.pipeline) if is_challenger else None
    except (HourscoreError, OSError) as error:
        outcome = Outcome(error=describe_error(error))
    else:
        outcome = run_application(
            attempt,
            take_over(attempt),
            trial,
            input_snapshot,
            kind="language" if language else "savedmodel",
            deadline=deadline,
            launch=launch,
            holdout=holdout,
        )
    changed = candidate.source is not None and not candidate.source.is_unchanged()
    if isinstance(outcome.result, Verdict) and not changed:
        return outcome.result
    return Verdict(
        version=candidate.version,
        recipe=registry.recipe.key,
        verdict="inconclusive",
        reason="Its files changed while it was vetted." if changed else outcome.error,
        vetted_at=hours.now(),
    )


def build_trial(pipeline: Pipeline, state: str, version: Version, serving: Servable | None) -> Trial:
    return Trial(
        state=state,
        version=version,
        recipe=pipeline.registry.recipe,
        serving=serving,
        max_rejected=pipeline.input.max_rejected,
        taken_names=(*pipeline.input.keep, VERSION_COLUMN),
        gates=pipeline.vetting,
        budget_s=pipeline.schedule.budget.total_seconds(),
    )


def list_holdout(pipeline: Pipeline) -> Input | None:
    gates = pipeline.vetting
    if gates.holdout is None:
        return None
    try:
        holdout = list_path(gates.holdout, None, None)
    except NotReady:
        raise HourscoreError(f"vetting.holdout, {gates.holdout}, has no files or is still being written.") from None
    if holdout.reader != "splits":
        raise HourscoreError(f"Only Spark reads {gates.holdout}. Save vetting.holdout as plain Parquet files.")
    return holdout.model_copy(update={"known_columns": (gates.label,), "decimal": pipeline.input.decimal})


def compute_gates_key(pipeline: Pipeline) -> str:
    sections = {"vetting": True, "schedule": {"budget"}, "spark": True}
    return digest(pipeline.model_dump(mode="json", include=sections, exclude_defaults=True))  # type: ignore[arg-type]


def _get_recent_row_count(attempt: Attempt) -> int:
    return max((record.rows_in or 0 for record in attempt.ledger.history(WHOLE_DAYS) if record.landed), default=0)

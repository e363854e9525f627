"""The rules that turn a trial on the hour's sample into a verdict, for every kind of model."""

import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from model_registry import kinds, schemas
from model_registry.cache import local_copy
from model_registry.contest import TRIAL_S, Contest, Holdout, Outdone, judge, score_sample
from model_registry.model import FailsOnRows, Inconclusive, Misfit, Refused, Resources
from model_registry.reasons import count_causes
from model_registry.reexports import find_revoked_match
from model_registry.sealing import seal
from model_registry.verdicts import Servable, Trial, Verdict


def vet(trial: Trial, sample: pa.RecordBatch, resources: Resources, holdout: Holdout | None = None) -> Verdict:
    def verdict(outcome: str, reason: object = None, **fields: object) -> Verdict:
        return Verdict.model_validate(
            {"version": trial.version, "recipe": trial.recipe.key, "vetted_at": datetime.now(UTC)}
            | {"verdict": outcome, "reason": reason and str(reason), **fields}
        )

    if not sample.num_rows:
        return verdict("inconclusive", "The hour has no rows to try it on.")
    try:
        servable = _build(trial, sample, resources)
        if trial.serving:
            _check_rejections(trial, servable, sample, resources)
        evidence = {}
        if trial.serving and trial.gates_key:
            evidence = judge(trial, Contest(trial.state, servable, trial.serving, resources), sample, holdout)
        revoked_match = find_revoked_match(trial, servable, sample, resources)
    except Outdone as error:
        return verdict("refused", error, gates_key=trial.gates_key)
    except (Misfit, FailsOnRows) as error:
        # Model or data? If the serving version copes with these rows, they are not at fault.
        if trial.serving is None:
            blamed = isinstance(error, FailsOnRows) and not trial.is_serving
        else:
            blamed = _copes(trial, trial.serving, sample, resources)
        return verdict("refused", error) if blamed else verdict("inconclusive", error, misfit=trial.serving is None)
    except Refused as error:
        return verdict("refused", error)
    except Inconclusive as error:
        return verdict("inconclusive", error)
    return verdict(
        "passed",
        servable=servable,
        evidence=evidence,
        sample_schema=schemas.encode(sample.schema),
        skipped_gates=trial.gates_key is not None and trial.serving is None,
        revoked_match=revoked_match,
    )


def _build(trial: Trial, sample: pa.RecordBatch, resources: Resources) -> Servable:
    source = local_copy(trial.state, trial.version.checksum)
    with tempfile.TemporaryDirectory() as built:
        build = kinds.vet(source, Path(built), sample, trial.recipe, resources)
        taken = {name.casefold() for name in trial.taken_names}
        if clash := next((name for name in build.outputs if name.casefold() in taken), None):
            raise Misfit(f"Its output {clash!r} has the name of another output column. Rename one, or do not keep it.")
        files = {str(path.relative_to(built)): str(path) for path in Path(built).rglob("*") if path.is_file()}
        checksum = seal(trial.state, files) if files else trial.version.checksum
    return Servable(
        kind=kinds.kind_of(source), files=checksum, source=trial.version.checksum, build=build, recipe=trial.recipe
    )


def try_rows(state: str, servable: Servable, sample: pa.RecordBatch, resources: Resources) -> tuple[int, Counter[str]]:
    """Scores a few seconds' worth of the sample. Returns how many rows that was, and the rejections by cause."""
    rows = sample.slice(0, max(8, int(servable.build.rows_per_s * TRIAL_S)))
    return rows.num_rows, count_causes(score_sample(state, servable, rows, resources).reasons)


def _check_rejections(trial: Trial, servable: Servable, sample: pa.RecordBatch, resources: Resources) -> None:
    rows, causes = try_rows(trial.state, servable, sample, resources)
    if causes.total() > trial.max_rejected * rows:
        raise Misfit(
            f"It rejects {causes.total():,} of {rows:,} sampled rows, more than max_rejected allows. "
            f"Most often: {causes.most_common(1)[0][0]}."
        )


def _copes(trial: Trial, servable: Servable, sample: pa.RecordBatch, resources: Resources) -> bool:
    try:
        _check_rejections(trial, servable, sample, resources)
    except Misfit:
        return False
    return True

"""Recognizes a revoked model by its scores, because exporting a model again changes the bytes of its files."""

import pyarrow as pa

from model_registry import kinds, metrics
from model_registry.contest import TRIAL_S, Contest
from model_registry.model import Misfit, Resources
from model_registry.verdicts import Servable, Trial, Version


def find_revoked_match(
    trial: Trial, candidate: Servable, sample: pa.RecordBatch, resources: Resources
) -> Version | None:
    """Return the first of `trial.revoked` that gives the candidate's scores on every compared row of `sample`."""

    def has_same_scores(other: Servable) -> bool:
        return _has_same_scores(Contest(trial.state, candidate, other, resources), sample)

    match = next((revoked.version for revoked in trial.revoked if has_same_scores(revoked.servable)), None)
    if match is None or any(metrics.holds_floats(field.type) for field in kinds.output_schema(candidate)):
        return match
    # Different models often agree on labels and text, so those count only if the serving version disagrees.
    return None if trial.serving and has_same_scores(trial.serving) else match


def _has_same_scores(contest: Contest, sample: pa.RecordBatch) -> bool:
    first, second = contest.candidate.build, contest.serving.build
    shared_outputs = set(first.outputs) & set(second.outputs)
    if not shared_outputs or set(first.columns) != set(second.columns):
        return False
    try:
        rows, first_outputs, second_outputs = contest.score(sample, TRIAL_S)
    except Misfit:
        return False
    return rows.num_rows > 0 and all(
        metrics.are_close(first_outputs[name], second_outputs[name]) for name in shared_outputs
    )

"""A version beside the serving one, on the same rows: the rules by which it may take over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from model_registry import kinds, metrics
from model_registry.columns import find_columns, nearest, select_columns
from model_registry.model import Inconclusive, Misfit, Refused, Resources, ScoredBatch
from model_registry.profile import Comparison
from model_registry.verdicts import Servable, Trial

TRIAL_S = 2
HOLDOUT_S = 60
MIN_COMPARED_ROWS = 8

Holdout = Callable[[], pa.RecordBatch]


class Outdone(Refused):
    """It works, but fails one of the pipeline's gates. Other gates, or another budget, may let it through."""


@dataclass(frozen=True)
class Contest:
    state: str
    candidate: Servable
    serving: Servable
    resources: Resources

    def score(self, rows: pa.RecordBatch, seconds: float) -> tuple[pa.RecordBatch, pa.RecordBatch, pa.RecordBatch]:
        """As many rows as fit the time, of those that both versions score, with each version's outputs."""
        slower = min(self.candidate.build.rows_per_s, self.serving.build.rows_per_s)
        count = min(rows.num_rows, max(MIN_COMPARED_ROWS, int(slower * seconds)))
        rows = rows.take(np.arange(count) * rows.num_rows // count)
        ours, theirs = (score_sample(self.state, each, rows, self.resources) for each in (self.candidate, self.serving))
        accepted = [each.reasons.is_null().to_numpy(zero_copy_only=False) for each in (ours, theirs)]
        both = accepted[0] & accepted[1]
        return rows.filter(both), ours.outputs.filter(both[accepted[0]]), theirs.outputs.filter(both[accepted[1]])

    def compare(self, version: int, sample: pa.RecordBatch, output: str | None) -> Comparison | None:
        _, ours, theirs = self.score(sample, TRIAL_S)
        return _compare(version, ours, theirs, output)


def score_sample(state: str, servable: Servable, rows: pa.RecordBatch, resources: Resources) -> ScoredBatch:
    return kinds.load(state, servable, resources).score(select_columns(rows, servable.build.columns))


def judge(trial: Trial, contest: Contest, sample: pa.RecordBatch, holdout: Holdout | None) -> dict[str, float]:
    """What was measured. Raises `Outdone` or `Inconclusive`."""
    gates = trial.gates
    evidence = {"estimated_s": _check_speed(trial, contest)}
    if gates.same_outputs:
        _check_outputs(kinds.output_schema(contest.candidate), kinds.output_schema(contest.serving))
    try:
        _, candidate_outputs, serving_outputs = contest.score(sample, TRIAL_S)
    except Misfit:
        # The hour's columns have moved on from the serving version, so only its successor can score them.
        candidate_outputs = serving_outputs = pa.record_batch({})
    _check_not_constant(contest, sample, candidate_outputs, serving_outputs, gates.output)
    if comparison := _compare(trial.version.number, candidate_outputs, serving_outputs, gates.output):
        evidence["mean_shift"] = comparison.mean_shift
    if gates.max_shift is not None and (compared_count := comparison.rows if comparison else 0) < MIN_COMPARED_ROWS:
        raise Inconclusive(
            f"It and the serving version share scores on {compared_count} sampled rows, and max_shift needs "
            f"{MIN_COMPARED_ROWS}."
        )
    if gates.max_shift is not None and comparison and comparison.mean_shift > gates.max_shift:
        raise Outdone(
            f"Its scores are {comparison.mean_shift:.3g} from the serving version's on average, on the same rows. "
            f"max_shift allows {gates.max_shift:g}."
        )
    return evidence | (_check_holdout(trial, contest, holdout()) if holdout else {})


def _check_not_constant(
    contest: Contest,
    sample: pa.RecordBatch,
    candidate_outputs: pa.RecordBatch,
    serving_outputs: pa.RecordBatch,
    output: str | None,
) -> None:
    """Pass once two rows differ in score, or enough distinct rows show that the serving version is constant too."""
    if not candidate_outputs.num_rows:
        row_count = max(MIN_COMPARED_ROWS, int(contest.candidate.build.rows_per_s * TRIAL_S))
        candidate_outputs = score_sample(
            contest.state, contest.candidate, sample.slice(0, row_count), contest.resources
        ).outputs
    if candidate_outputs.num_rows and not _is_constant(candidate_outputs, output):
        return
    has_distinct_rows = not _is_constant(select_columns(sample, contest.candidate.build.columns), None)
    if serving_outputs.num_rows < MIN_COMPARED_ROWS or not has_distinct_rows:
        raise Inconclusive(
            "It gives every sampled row the same score, and the hour has too few distinct rows that the serving "
            "version scores to tell whether that is a fault."
        )
    if not _is_constant(serving_outputs, output):
        raise Outdone(
            "It gives every sampled row the same score, which the serving version does not. Check its training."
        )


def _check_speed(trial: Trial, contest: Contest) -> float:
    rate, serving_rate = contest.candidate.build.rows_per_s, contest.serving.build.rows_per_s
    seconds = trial.rows_per_slot / rate
    # Where neither fits, holding a faster version back would not help.
    if seconds > trial.budget_s and rate < serving_rate:
        raise Outdone(
            f"It is too slow: at {rate:,.0f} rows/s a task (the serving version does {serving_rate:,.0f}), this hour "
            f"would take {seconds:,.0f} s, and the budget is {trial.budget_s:,.0f} s. Shrink it, or add executors."
        )
    return seconds


def _check_outputs(ours: pa.Schema, theirs: pa.Schema) -> None:
    for field in theirs:
        if field.name not in ours.names or ours.field(field.name).type != field.type:
            has = ", ".join(f"{each.name!r} ({each.type})" for each in ours)
            raise Outdone(
                f"Consumers read the output {field.name!r} ({field.type}), but its outputs are {has}. Export it with "
                "that output, or set same_outputs = false under [vetting]."
            )


def _is_constant(outputs: pa.RecordBatch, output: str | None) -> bool:
    columns = [outputs[output]] if output in outputs.schema.names else outputs.columns
    return all(column.equals(column.take(np.zeros(len(column), int))) for column in columns)


def _compare(version: int, ours: pa.RecordBatch, theirs: pa.RecordBatch, output: str | None) -> Comparison | None:
    """On `output`, or on the shared output that moved most."""
    shared = [name for name in ours.schema.names if name in theirs.schema.names]
    if not shared or not ours.num_rows:
        return None
    moves = [metrics.shifts(ours[name], theirs[name]) for name in ([_judged(shared, output)] if output else shared)]
    most = max(moves, key=np.mean)
    return Comparison(version=version, rows=len(most), mean_shift=most.mean(), largest_shift=most.max())


def _judged(names: Sequence[str], output: str | None) -> str:
    if output is None and (len(names) == 1 or "text" in names):
        return "text" if "text" in names else names[0]
    if output not in names:
        raise Inconclusive(f"Set output under [vetting] to one of {list(names)}.{nearest(output or '', names)}")
    return str(output)


def _check_holdout(trial: Trial, contest: Contest, holdout: pa.RecordBatch) -> dict[str, float]:
    gates = trial.gates
    try:
        (label,) = find_columns([str(gates.label)], holdout.schema.names, "The holdout").values()
        find_columns(
            [*contest.candidate.build.columns, *contest.serving.build.columns], holdout.schema.names, "The holdout"
        )
        labelled = holdout.filter(holdout[label].is_valid())
        rows, ours, theirs = contest.score(labelled, HOLDOUT_S) if labelled.num_rows else (labelled,) * 3
    except Misfit as error:
        raise Inconclusive(str(error)) from None
    if not rows.num_rows:
        raise Inconclusive("The holdout has no labelled row that both versions score.")
    name = _judged([each for each in ours.schema.names if each in theirs.schema.names], gates.output)
    new, old = (metrics.measure(gates.metric, outputs[name], rows[label]) for outputs in (ours, theirs))
    if (old - new if gates.metric in metrics.HIGHER_IS_BETTER else new - old) > gates.max_drop + 1e-9:
        raise Outdone(
            f"It is worse on the holdout: {gates.metric} {new:.4g}, against the serving version's {old:.4g}, on "
            f"{rows.num_rows:,} rows. max_drop allows {gates.max_drop:g}."
        )
    return {gates.metric: new, f"serving_{gates.metric}": old, "holdout_rows": rows.num_rows}

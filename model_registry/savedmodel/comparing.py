"""Whether two ways of scoring the same rows agree. Both must give every output as a list."""

import numpy as np
import pyarrow as pa

from model_registry.model import ScoredBatch
from model_registry.savedmodel.values import Array

TOLERANCE = 1e-5


def same_rows(expected: ScoredBatch, actual: ScoredBatch) -> bool:
    return expected.reasons.is_null().equals(actual.reasons.is_null())


def filter_rows(scored: ScoredBatch, mask: pa.BooleanArray) -> ScoredBatch:
    """`mask` has an entry for each input row."""
    return ScoredBatch(scored.outputs.filter(mask.filter(scored.reasons.is_null())), scored.reasons.filter(mask))


def largest_error(expected: ScoredBatch, actual: ScoredBatch, relative: float = 0, *, labels: bool = True) -> float:
    """How far a float is off beyond `relative` times its size. Any other difference is infinite.

    Without `labels`, outputs that are not floats may differ.
    """
    if not same_rows(expected, actual):
        return np.inf
    error = 0.0
    for left, right in zip(expected.outputs.columns, actual.outputs.columns, strict=True):
        if left.equals(right):
            continue
        ours, theirs = leaves(left), leaves(right)
        if not left.value_lengths().equals(right.value_lengths()) or (labels and ours.dtype.kind != "f"):
            return np.inf
        if ours.dtype.kind == "f":
            ours = ours.astype(np.float64)
            error = max(error, float((np.abs(ours - theirs) - relative * np.abs(ours)).max()))
    return error


def label_agreement(expected: ScoredBatch, actual: ScoredBatch) -> float | None:
    """The share of rows whose labels all agree, or None if no output gives one. The results must have one form.

    A label is an output that is not a float, the arg-max of a vector, or the side of 0.5 that a probability is on.
    """
    agreeing = []
    for left, right in zip(expected.outputs.columns, actual.outputs.columns, strict=True):
        ours, theirs, lengths = leaves(left), leaves(right), left.value_lengths().to_numpy()
        if ours.dtype.kind != "f":
            agreeing.append(np.bincount(np.repeat(np.arange(len(left)), lengths), ours != theirs, len(left)) == 0)
        elif lengths.min() == lengths.max() > 1:
            agreeing.append(ours.reshape(len(left), -1).argmax(axis=1) == theirs.reshape(len(left), -1).argmax(axis=1))
        elif lengths.min() == lengths.max() == 1 and ours.min() >= 0 and ours.max() <= 1:
            agreeing.append((ours > 0.5) == (theirs > 0.5))
    return float(np.all(agreeing, axis=0).mean()) if agreeing else None


def leaves(column: pa.ListArray) -> Array:
    return column.flatten().to_numpy(zero_copy_only=False)

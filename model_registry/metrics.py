"""How good scores are against labels, and how far two versions' scores are apart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from model_registry.gates import Metric
from model_registry.model import Inconclusive

HIGHER_IS_BETTER = ("auc", "accuracy")


def holds_floats(data_type: pa.DataType) -> bool:
    return types.is_floating(getattr(data_type, "value_type", data_type))


def are_close(first: pa.Array, second: pa.Array) -> bool:
    """Return whether two output columns differ by no more than two engines' rounding."""
    if not (holds_floats(first.type) and holds_floats(second.type)):
        return first.to_pylist() == second.to_pylist()
    left, right = (pc.list_flatten(column) if types.is_list(column.type) else column for column in (first, second))
    magnitude = np.abs(left).max(initial=0)
    return len(left) == len(right) and np.allclose(left, right, rtol=1e-4, atol=1e-6 * magnitude)


def shifts(ours: pa.Array, theirs: pa.Array) -> np.ndarray:
    """For each row: how far its floats are apart at most, or 1 where anything else differs."""
    if holds_floats(ours.type):
        left, right = _matrix(ours), _matrix(theirs)
        if left is not None and right is not None and left.shape == right.shape:
            return np.abs(left - right).max(axis=1, initial=0)
    return np.array([a != b for a, b in zip(ours.to_pylist(), theirs.to_pylist(), strict=True)], float)


def measure(metric: Metric, scores: pa.Array, labels: pa.Array) -> float:
    """A list of scores has one for each class, and a label is then a class's position."""
    if metric == "accuracy" and not holds_floats(scores.type):
        texts = (pc.utf8_trim_whitespace(column.cast(pa.string())) for column in (scores, labels))
        return pc.equal(*texts).true_count / len(labels)
    try:
        matrix, truth = _matrix(scores), labels.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise Inconclusive(f"The metric {metric} needs scores and labels that are numbers. {error}") from None
    if matrix is None or (matrix.shape[1] > {"auc": 2, "rmse": 1, "mae": 1}.get(metric, np.inf)):
        raise Inconclusive(f"The metric {metric} needs one score for each row. Set another under [vetting].")
    if metric in ("rmse", "mae"):
        errors = np.abs(matrix[:, 0] - truth)
        return float(errors.mean() if metric == "mae" else np.sqrt((errors**2).mean()))
    if not np.isin(truth, np.arange(max(matrix.shape[1], 2))).all() or (metric == "auc" and np.ptp(truth) == 0):
        raise Inconclusive(f"The metric {metric} needs labels that number the classes from 0, and more than one class.")
    if metric == "auc":
        return _auc(matrix[:, -1], truth == 1)
    classes = np.hstack([1 - matrix, matrix]) if matrix.shape[1] == 1 else matrix
    if metric == "accuracy":
        return float((classes.argmax(axis=1) == truth).mean())
    return float(-np.log(np.clip(classes[np.arange(len(truth)), truth.astype(int)], 1e-15, 1)).mean())


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row outranks a negative one, with a tie as half."""
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in ("left", "right")) / 2
    return float(below / len(negatives) / positive.sum())


def _matrix(column: pa.Array) -> np.ndarray | None:
    """None if the rows differ in length."""
    if not types.is_list(column.type):
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(-1, 1)
    if len(pc.unique(column.value_lengths())) > 1:
        return None
    return column.flatten().cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(len(column), -1)

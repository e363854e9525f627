"""Compares LiteRT with TensorFlow on a probe, with a tolerance that allows for cancellation in float32 sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model_registry.savedmodel.comparing import TOLERANCE
from model_registry.savedmodel.engine import Engine, Raised
from model_registry.savedmodel.litert_engine import OutOfDomainError
from model_registry.savedmodel.probes import RowResult, run_rows, take_rows
from model_registry.savedmodel.tensors import Tensors
from model_registry.savedmodel.values import Array

RELATIVE_TOLERANCE = 1e-4
PERTURBATION = 1e-5
"""About 100 float32 roundings. A row's outputs may differ by as much as this relative change of its inputs causes."""
PERTURBED_ROW_COUNT = 16


@dataclass(frozen=True)
class ProbeComparator:
    reference: Engine
    compiled: Engine
    fixed_batch: int | None
    absolute_tolerance: float = TOLERANCE
    compare_labels: bool = True
    """Whether outputs that are not floats must be equal."""

    def find_mismatch(self, inputs: Tensors) -> str | None:
        """Describe the first row that differs. Rows outside LiteRT's domain cannot, as TensorFlow scores them."""
        results = run_rows(self.compiled, inputs, self.fixed_batch)
        rows = [row for row, result in enumerate(results) if not isinstance(result, OutOfDomainError)]
        if not rows:
            return None
        expected_rows = [_get_score(result) for result in self._run_reference(take_rows(inputs, rows))]
        # A large output that nearly cancels in one row has the rounding error of its size in the other rows.
        tolerances = {name: TOLERANCE * scale for name, scale in _get_max_magnitudes(expected_rows).items()}
        for row, expected in zip(rows, expected_rows, strict=True):
            actual = _get_score(results[row])
            if (mismatch := self._compare_row(expected, actual, tolerances)) and not self._is_ill_conditioned(
                take_rows(inputs, [row]), expected, actual, tolerances
            ):
                return mismatch
        return None

    def _run_reference(self, inputs: Tensors) -> list[RowResult]:
        return run_rows(self.reference, inputs, self.fixed_batch)

    def _is_ill_conditioned(
        self, row: Tensors, expected: Tensors | None, actual: Tensors | None, tolerances: dict[str, float]
    ) -> bool:
        """Whether perturbing the row's floats moves TensorFlow's own result as far as LiteRT's is from it."""
        if expected is None or actual is None:
            return False
        neighbors = [score for score in map(_get_score, self._run_reference(_perturb_floats(row))) if score]
        differing = {name for name in expected if self._compare_row({name: expected[name]}, actual, tolerances)}
        for name in differing:
            if not neighbors or actual[name].shape != expected[name].shape:
                return False
            values = np.stack([neighbor[name] for neighbor in neighbors])
            if expected[name].dtype.kind != "f":
                if not (values == actual[name]).any(axis=0).all():
                    return False
            elif _get_error(expected[name], actual[name]) > 4 * _get_error(expected[name], values):
                return False
        return True

    def _compare_row(
        self, expected: Tensors | None, actual: Tensors | None, tolerances: dict[str, float]
    ) -> str | None:
        if expected is None or actual is None:
            return None if expected is actual else f"only {'LiteRT' if expected else 'TensorFlow'} rejects the row"
        for name, values in expected.items():
            if values.shape != actual[name].shape:
                return f"output {name!r} has shape {actual[name].shape}, not {values.shape}"
            if values.dtype.kind == "f":
                tolerance = self.absolute_tolerance + tolerances[name] + RELATIVE_TOLERANCE * np.abs(values)
                differs = np.abs(values.astype(np.float64) - actual[name]) > tolerance
            else:
                differs = (values != actual[name]) & self.compare_labels
            if differs.any():
                return f"output {name!r} is {actual[name][differs][0]!s}, not {values[differs][0]!s}"
        return None


def _get_score(result: RowResult) -> Tensors | None:
    """Return None for a row that scoring rejects."""
    if isinstance(result, Raised):
        return None
    is_finite = all(np.isfinite(values).all() for values in result.values() if values.dtype.kind == "f")
    return result if is_finite else None


def _get_max_magnitudes(scores: Sequence[Tensors | None]) -> dict[str, float]:
    magnitudes: dict[str, float] = {}
    for score in filter(None, scores):
        for name, values in score.items():
            if values.dtype.kind == "f":
                magnitudes[name] = float(np.abs(values).max(initial=magnitudes.get(name, 0)))
    return magnitudes


def _get_error(expected: Array, actual: Array) -> float:
    return float(np.abs(expected.astype(np.float64) - actual).max())


def _perturb_floats(row: Tensors) -> Tensors:
    """Magnitudes only grow, so that a float which is cast to an id keeps that id."""
    generator = np.random.default_rng(0)
    rows = take_rows(row, np.zeros(PERTURBED_ROW_COUNT, int))
    for tensor in rows.values():
        if tensor.dtype.kind == "f":
            tensor *= generator.uniform(1, 1 + PERTURBATION, tensor.shape)
    return rows

"""Run-time range checks on a compiled model's tensors. A call that fails one does not return LiteRT's result."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ConfigDict

from lakestore.documents import Value
from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.values import Array

GUARDS_FILE = "guards.json"

Measure = Literal["value", "magnitude", "nonzero magnitude", "norm", "element count"]
_MEASURES: dict[Measure, Callable[[Array], Array]] = {
    "value": lambda values: values,
    "magnitude": np.abs,
    "nonzero magnitude": lambda values: np.where(np.abs(values) > 0, np.abs(values), 1),
    "norm": lambda values: np.linalg.vector_norm(values.astype(np.float64), axis=-1),
    "element count": lambda values: np.array(values.size),
}


class Domain(Value):
    """The tensors for which `low <= measure <= high` holds throughout. A measure that is NaN fails it."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    low: float
    high: float = math.inf
    measure: Measure = "value"

    def contains(self, values: Array) -> bool:
        measured = _MEASURES[self.measure](values)
        return measured.size > 0 and self.low <= float(measured.min()) and float(measured.max()) <= self.high

    def __str__(self) -> str:
        return f"{self.measure} in [{self.low:.10g}, {self.high:.10g}]"


class Guard(Value):
    tensor_index: int
    operator: str
    """The LiteRT operator that reads the tensor."""
    domain: Domain
    is_index: bool = False
    """The tensor holds gather indexes, so TensorFlow raises outside `domain`."""


class GuardConfig(Value):
    guards: tuple[Guard, ...]
    binding: Binding
    """For loading the TensorFlow fallback."""

    @classmethod
    def read_from(cls, directory: Path) -> GuardConfig | None:
        """Return None for a model that was compiled by a release without guards."""
        path = directory / GUARDS_FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def write_to(self, directory: Path) -> None:
        (directory / GUARDS_FILE).write_text(self.model_dump_json())

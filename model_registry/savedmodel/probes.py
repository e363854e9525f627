"""Probe rows: copies of one sampled row in which some inputs hold values that the sample may lack."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from model_registry.savedmodel.binding import Binding, Feed
from model_registry.savedmodel.engine import Engine, Raised
from model_registry.savedmodel.tensors import Tensors

_SMALL_MAGNITUDES = (1e-30, 1e-20, 1e-12, 1e-8, 1e-6, 1e-4, 1e-3, 0.01, 0.1, 0.5)
_LARGE_MAGNITUDES = (1, 2, 5, 10, 20, 50, 100, 1e3, 1e4, 1e6, 1e8, 3e9, 1e11, 1e15, 1e19, 1e25, 1e30, 3e38)
_INTEGER_MAGNITUDES = (1, 2, 127, 1000, 2**15, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1)
_VALUES_BY_KIND: dict[str, list[Any]] = {
    "string": [text.encode() for text in ("", " ", "never seen before", "Zürich 東京 🙂", "a\0b", "a\0", "x" * 1000)],
    "bool": [False, True],
    "int": [0, -(2**63), *(sign * magnitude for magnitude in _INTEGER_MAGNITUDES for sign in (1, -1))],
    "float": [0.0, *(sign * magnitude for magnitude in _SMALL_MAGNITUDES + _LARGE_MAGNITUDES for sign in (1.0, -1.0))],
}
SEQUENCE_LENGTHS = (*range(1, 10), 16, 33, 257)
MAX_GROUP_COUNT = 32
MAX_PROBE_ELEMENTS = 1 << 13
"""Wider rows get fewer groups, down to one."""

RowResult = Tensors | Raised


@dataclass(frozen=True)
class Probe:
    description: str
    inputs: Tensors
    has_unusual_floats: bool = False


def iter_probes(binding: Binding, base_row: Tensors) -> Iterator[Probe]:
    """Yield a probe for each value and each sequence length. `base_row` holds tensors of one row."""
    allows_nan = any(None in feed.missing.values() for feed in binding.feeds)
    for kind, values in _VALUES_BY_KIND.items():
        names = [feed.name for feed in binding.feeds if kind in feed.dtype]
        for value in [*values, *([math.nan] if kind == "float" and allows_nan else [])] if names else ():
            yield Probe(f"the {kind} value {value!r:.30}", _substitute_value(base_row, names, value), kind == "float")
    sequences = [feed for feed in binding.feeds if feed.widths is None]
    subsets = [[feed] for feed in sequences] + ([sequences] if len(sequences) > 1 else [])
    for feeds in subsets:
        for length in SEQUENCE_LENGTHS:
            yield Probe(f"a sequence of length {length}", _resize_sequences(base_row, feeds, length))


def _substitute_value(base_row: Tensors, names: Sequence[str], value: Any) -> Tensors:
    """Return a row for each group of the named tensors' elements, and a last row in which all of them change.

    Each element is in one group, and is alone there unless the row is wide. In the last row, floats vary in size.
    """
    element_count = sum(base_row[name].size for name in names)
    row_width = sum(tensor.size for tensor in base_row.values())
    group_count = max(1, min(element_count, MAX_GROUP_COUNT, MAX_PROBE_ELEMENTS // row_width))
    inputs = {name: np.repeat(tensor, group_count + 1, axis=0) for name, tensor in base_row.items()}
    generator, offset = np.random.default_rng(0), 0
    for name in names:
        rows = inputs[name].reshape(group_count + 1, -1)
        columns = np.arange(rows.shape[1])
        # An integer that does not fit the dtype wraps around.
        converted = np.array(value, object if isinstance(value, bytes) else None).astype(rows.dtype)
        rows[(offset + columns) % group_count, columns] = converted
        rows[-1] = converted * generator.uniform(0.5, 1, len(columns)) if rows.dtype.kind == "f" else converted
        offset += len(columns)
    return inputs


def _resize_sequences(base_row: Tensors, feeds: Sequence[Feed], length: int) -> Tensors:
    return base_row | {
        feed.name: base_row[feed.name].take(np.arange(length), axis=1 + feed.shape.index(-1), mode="wrap")
        for feed in feeds
    }


def run_rows(engine: Engine, inputs: Tensors, fixed_batch: int | None) -> list[RowResult]:
    """Return each row's outputs, or the error that it raises."""
    row_count = len(next(iter(inputs.values())))
    call_size = fixed_batch or row_count
    if row_count <= call_size:
        try:
            outputs = engine.run(take_rows(inputs, np.arange(call_size) % row_count))
        except Raised as error:
            if row_count == 1:
                return [error]
        else:
            return [{name: tensor[row : row + 1] for name, tensor in outputs.items()} for row in range(row_count)]
    step = call_size if row_count > call_size else 1
    parts = (take_rows(inputs, slice(start, start + step)) for start in range(0, row_count, step))
    return [result for part in parts for result in run_rows(engine, part, fixed_batch)]


def take_rows(tensors: Tensors, rows: Any) -> Tensors:
    return {name: tensor[rows] for name, tensor in tensors.items()}

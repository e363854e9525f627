"""Checks that a row's score depends only on that row: not on chance, earlier calls, other rows or the batch size."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from model_registry.model import Inconclusive, Refused
from model_registry.rejected_rows import restore_rejected_rows
from model_registry.savedmodel import row_variants
from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.engine import Engine
from model_registry.savedmodel.graph import Graph, get_constant
from model_registry.savedmodel.probes import take_rows
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.runtime import tf
from model_registry.savedmodel.scorer import Scorer, check_memory
from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine
from model_registry.savedmodel.tensors import Tensors, to_tensors
from model_registry.savedmodel.values import Array

PROBE_ROW_COUNT = 16
"""How many sampled rows are also scored alone. A sample with this many distinct rows is representative."""
BATCH_SIZE = 32
MAX_ROW_COUNT = 4096
PASS_CPU_S = 0.5
"""A slow model's passes over the sample are cut to about this long."""
SAME_SHAPE_TOLERANCE = 1e-5
"""At one index of batches of one shape, TensorFlow rounds a row's values the same way."""
OTHER_SHAPE_TOLERANCE = 1e-3
"""On badly scaled inputs, TensorFlow's rounding alone varies with the batch size."""
_HALF_PRECISION_TOLERANCES = {tf.bfloat16.as_datatype_enum: 2.0**-4, tf.float16.as_datatype_enum: 2.0**-7}
_DYNAMIC_SHAPE_OPS = ("Where", "Unique", "DynamicPartition", "StringSplit", "UnicodeDecode", "Ragged", "Sparse")
"""Prefixes of the operators whose output shapes, and so the rounding after them, depend on the other rows."""


def check_batch_independence(graph: Graph, engine: TensorFlowEngine, binding: Binding, rows: pa.RecordBatch) -> None:
    """Raise `Refused` if a score varies, and `Inconclusive` if no distinct rows can be derived from `rows`.

    `rows` are the sampled rows that the model scores. `binding` must give every output as a list.
    """
    rows = rows.slice(0, max(2, binding.most_rows))
    # Only sequences of one length share a batch.
    groups = [tensors for _, tensors in to_tensors(rows, binding.feeds, Rejections(rows.num_rows))]
    distinct_count = sum(1 + np.any(list(_find_differences(group).values()), axis=0).sum() for group in groups)
    is_representative = distinct_count >= PROBE_ROW_COUNT
    mutations = list(row_variants.ORDINARY_MUTATIONS)
    if not is_representative:
        mutations += row_variants.list_table_mutations(graph, engine.session)
    largest = max(range(len(groups)), key=lambda index: _count_rows(groups[index]))
    widest = max(range(len(groups)), key=lambda index: sum(tensor[:1].size for tensor in groups[index].values()))
    varied_names: set[str] = set()
    for index in sorted({largest, widest}):
        probe = _build_probe(graph, engine, binding, groups[index], mutations)
        probe.check_scores()
        varied_names |= {name for name, differs in _find_differences(probe.rows).items() if differs.any()}
    constant_names = [feed.name for feed in binding.feeds if feed.name not in varied_names]
    if constant_names and not (is_representative and varied_names):
        raise Inconclusive(
            f"Batch independence cannot be checked: input {constant_names[0]!r} has one value in the sample, and the "
            "model scores no synthetic variant of it. It is validated again on an hour with more distinct rows."
        )


@dataclass(frozen=True)
class _Probe:
    graph: Graph
    engine: Engine
    binding: Binding
    rows: Tensors
    """The sampled rows, then their ordinary variants, then the extreme ones."""
    sampled_count: int
    ordinary_count: int
    """Of the sampled rows and their ordinary variants. Extreme variants share batches, but are not compared."""

    def check_scores(self) -> None:
        batch_size = self.binding.fixed_batch or min(BATCH_SIZE, max(2, self.binding.most_rows))
        sampled = np.unique(np.linspace(0, self.sampled_count - 1, PROBE_ROW_COUNT).astype(int))
        indexes = np.r_[sampled, self.sampled_count : self.ordinary_count]
        started_s = time.process_time()
        self._score(_fill_batches(indexes, batch_size)[0], batch_size)
        rows_per_s = batch_size / max(time.process_time() - started_s, 1e-6)
        row_limit = max(batch_size, min(int(rows_per_s * PASS_CPU_S), MAX_ROW_COUNT, self.binding.most_rows))
        self._check_other_rows(indexes, batch_size, row_limit)
        self._check_batch_sizes(indexes, row_limit)

    def _check_other_rows(self, indexes: Array, batch_size: int, row_limit: int) -> None:
        """Score each row twice at the same index of a batch of the same size, beside different rows."""
        extremes = np.arange(self.ordinary_count, _count_rows(self.rows))
        shuffled = np.random.default_rng(0).choice(indexes, max(len(indexes), BATCH_SIZE))
        parts = [indexes, extremes, shuffled, np.arange(min(self.sampled_count, row_limit))]
        batches = np.concatenate([_fill_batches(part, batch_size) for part in parts])
        # Every second row moves to the next batch.
        positions: Array = np.arange(batches.size).reshape(batches.shape)
        positions[:, 1::2] = np.roll(positions[:, 1::2], 1, axis=0)
        order, sources = batches.reshape(-1), positions.reshape(-1)
        expected = self._score(order, batch_size)
        mixed = self._score(order[sources], batch_size).take(np.argsort(sources))
        repeated = self._score(order, batch_size)
        is_compared = order < self.ordinary_count
        expected, mixed, repeated = (scores.filter(is_compared) for scores in (expected, mixed, repeated))
        if difference := _find_difference(expected, repeated, None):
            raise _build_error(
                f"{difference} when the same batch is scored again",
                "Export it for inference: without dropout, sampling, or state that a call updates.",
            )
        is_dynamic = any(node.op.startswith(_DYNAMIC_SHAPE_OPS) for node in self.graph.scoring_nodes)
        if difference := _find_difference(expected, mixed, _get_tolerance(self.graph) if is_dynamic else None):
            raise _build_error(f"{difference} with the other rows in the batch", _suggest_remedy(self.graph))

    def _check_batch_sizes(self, indexes: Array, row_limit: int) -> None:
        """Score each row alone, and at many indexes of a small and of a large batch."""
        alone = self._score(indexes, 1)
        for batch_size in [self.binding.fixed_batch] if self.binding.fixed_batch else [min(3, row_limit), row_limit]:
            order = _fill_batches(np.arange(len(indexes)), batch_size).reshape(-1)
            together = self._score(indexes[order], batch_size)
            if difference := _find_difference(alone.take(order), together, _get_tolerance(self.graph)):
                raise _build_error(f"{difference} between a row alone and in a batch", _suggest_remedy(self.graph))

    def _score(self, indexes: Array, batch_size: int) -> pa.RecordBatch:
        """Return a row for each index, with null outputs if it is rejected."""
        scorer, parts = Scorer(self.engine, self.binding, batch_size), []
        for start in range(0, len(indexes), batch_size):
            scored = scorer.score_tensors(take_rows(self.rows, indexes[start : start + batch_size]))
            parts.append(restore_rejected_rows(check_memory(scored)))
        return pa.concat_batches(parts)


def _build_probe(
    graph: Graph, engine: Engine, binding: Binding, sampled: Tensors, mutations: Sequence[row_variants.Mutation]
) -> _Probe:
    def is_scored(row: Tensors) -> bool:
        return bool(Scorer(engine, binding, 1).score_tensors(row).outputs.num_rows)

    first_row = take_rows(sampled, [0])
    ordinary = [sampled, *row_variants.iter_variants(first_row, mutations, is_scored)]
    missing_row = row_variants.build_missing_row(first_row, binding.feeds)
    ordinary += [missing_row] if is_scored(missing_row) else []
    parts = [*ordinary, *row_variants.iter_variants(first_row, row_variants.EXTREME_MUTATIONS, is_scored)]
    rows = {}
    for name, tensor in sampled.items():
        concatenate: Any = np.ma.concatenate if np.ma.isMaskedArray(tensor) else np.concatenate
        rows[name] = concatenate([part[name] for part in parts])
    return _Probe(graph, engine, binding, rows, _count_rows(sampled), sum(map(_count_rows, ordinary)))


def _count_rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def _fill_batches(indexes: Array, batch_size: int) -> Array:
    """Return `indexes` as whole batches, repeating them to fill the last one."""
    return np.resize(indexes, (-(-len(indexes) // batch_size), batch_size))


def _find_differences(tensors: Tensors) -> dict[str, Array]:
    """Return, for each tensor, which rows differ from the first one. NaN equals NaN."""
    differences = {}
    for name, tensor in tensors.items():
        values = np.ma.getdata(tensor).reshape(len(tensor), tensor[:1].size)
        is_number = values == values
        differences[name] = ((values != values[:1]) & (is_number | is_number[:1])).any(axis=1)
    return differences


def _get_tolerance(graph: Graph) -> float:
    dtypes = {node.proto.attr["T"].type for node in graph.scoring_nodes if "T" in node.proto.attr}
    return max(_HALF_PRECISION_TOLERANCES.get(dtype, OTHER_SHAPE_TOLERANCE) for dtype in (None, *dtypes))


def _find_difference(expected: pa.RecordBatch, actual: pa.RecordBatch, tolerance: float | None) -> str | None:
    """Describe the first output that differs by more than `tolerance` times its largest value.

    Without a `tolerance`, each value is held to `SAME_SHAPE_TOLERANCE`.
    """
    for name, left, right in zip(expected.schema.names, expected.columns, actual.columns, strict=True):
        if left.equals(right):
            continue
        if not left.is_null().equals(right.is_null()):
            return "whether it gets a finite score changes"
        if not left.value_lengths().equals(right.value_lengths()):
            return f"the length of output {name!r} changes"
        if not pa.types.is_floating(left.type.value_type):
            return f"output {name!r} changes"
        values = left.flatten().to_numpy().astype(np.float64)
        errors, scale = np.abs(values - right.flatten().to_numpy()), np.abs(values).max()
        if tolerance is None:
            limits = SAME_SHAPE_TOLERANCE * (np.abs(values) + min(scale, 1))
        else:
            limits = tolerance * scale + SAME_SHAPE_TOLERANCE
        if (errors > limits).any():
            return f"output {name!r} changes by {errors.max():.3g}"
    return None


def _suggest_remedy(graph: Graph) -> str:
    shapes = [get_constant(node.source(0)) for node in graph.scoring_nodes if node.op == "RaggedTensorToTensor"]
    if any(shape is not None and (shape.ndim == 0 or -1 in shape[1:]) for shape in shapes):
        return (
            "It pads each row to the longest in its batch. Export it with output_sequence_length on "
            "TextVectorization, or with a fixed shape in RaggedTensor.to_tensor."
        )
    return "Export it for inference (training=False), without statistics or softmax across rows."


def _build_error(difference: str, remedy: str) -> Refused:
    return Refused(f"A row's score depends on its batch or on chance: {difference}. {remedy}")

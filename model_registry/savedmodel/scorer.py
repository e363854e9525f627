"""A SavedModel as a `Model`: rows in, scores and rejections out, on either engine."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from model_registry.model import Build, Refused, ScoredBatch
from model_registry.reasons import OUT_OF_MEMORY
from model_registry.savedmodel.binding import Binding, Output
from model_registry.savedmodel.engine import Engine, Raised, add_row_dimension
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.tensors import Tensors, to_tensors
from model_registry.savedmodel.values import Array

RAISED = "the model raised"
NOT_FINITE = "the score is not finite"


def load(folder: Path, build: Build, threads: int, batch_size: int | None, fetch_source: Callable[[], Path]) -> Scorer:
    binding = Binding.model_validate(build.details["binding"])
    engine: Engine
    if build.engine == "tensorflow":
        from model_registry.savedmodel.graph import Graph
        from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine

        engine = TensorFlowEngine(Graph.read(folder, binding.signature, binding.tags), binding.feeds, threads)
    else:
        from model_registry.savedmodel.litert_engine import LiteRTEngine

        engine = LiteRTEngine(folder, binding.signature, threads, fetch_source)
    return Scorer(engine, binding, batch_size or build.batch_rows)


class Scorer:
    def __init__(self, engine: Engine, binding: Binding, batch_rows: int) -> None:
        self._engine = engine
        self._binding = binding
        self._batch_rows = binding.fixed_batch or batch_rows
        self._most_rows = max(binding.most_rows, binding.fixed_batch or 1)
        self.schema = binding.schema

    def score(self, batch: pa.RecordBatch) -> ScoredBatch:
        if batch.num_rows <= self._most_rows:
            return self._score(batch)
        parts = [self._score(batch.slice(start, self._most_rows)) for start in range(0, len(batch), self._most_rows)]
        return ScoredBatch(
            pa.concat_batches([part.outputs for part in parts]),
            pa.concat_arrays([part.reasons for part in parts]),
            sum((Counter(part.fills) for part in parts), Counter[str]()),
        )

    def _score(self, batch: pa.RecordBatch) -> ScoredBatch:
        rejections = Rejections(batch.num_rows)
        return self._score_groups(to_tensors(batch, self._binding.feeds, rejections), rejections)

    def score_tensors(self, inputs: Tensors) -> ScoredBatch:
        row_count = len(next(iter(inputs.values())))
        return self._score_groups([(np.arange(row_count), inputs)], Rejections(row_count))

    def _score_groups(self, groups: Iterable[tuple[Array, Tensors]], rejections: Rejections) -> ScoredBatch:
        positions, scores = [], []
        for rows, inputs in groups:
            calls = list(self._calls(rows, inputs, rejections))
            # An output's width may depend on the call, as a tokenizer's does.
            if len({tuple(value.shape[1:] for value in outputs.values()) for _, outputs in calls}) == 1:
                joined = {name: np.concatenate([outputs[name] for _, outputs in calls]) for name in calls[0][1]}
                calls = [(np.concatenate([called for called, _ in calls]), joined)]
            for called, outputs in calls:
                if reason := self._find_width_error(outputs):
                    rejections.add(called, reason)
                    continue
                finite = self._finite(called, outputs, rejections)
                columns = [_to_arrow(outputs[each.source or each.name][finite], each) for each in self._binding.outputs]
                positions.append(called[finite])
                scores.append(pa.record_batch(columns, schema=self.schema))
        if not scores:
            return ScoredBatch(pa.RecordBatch.from_pylist([], self.schema), rejections.to_arrow())
        order = np.concatenate(positions)
        if len(scores) > 1 or (order[1:] < order[:-1]).any():
            scores = [pa.concat_batches(scores).take(np.argsort(order, kind="stable"))]
        return ScoredBatch(scores[0], rejections.to_arrow(), rejections.fills())

    def _calls(self, rows: Array, inputs: Tensors, rejections: Rejections) -> Iterator[tuple[Array, Tensors]]:
        """A call that raises is halved down to the first row at fault.

        The next call is about as long as the run of good rows before it, so that few rows are computed twice however
        many raise. Sizes are powers of two, which keeps the shapes that an engine prepares for few.
        """
        start, size, suspects_end, good_from = 0, self._batch_rows, 0, 0
        while start < len(rows):
            suspects = suspects_end - start
            end = min(start + (_power_of_two(suspects // 2) if suspects > 0 else size), len(rows))
            try:
                outputs = self._run({name: value[start:end] for name, value in inputs.items()}, end - start)
            except (Raised, MemoryError) as error:
                if end - start > 1:
                    suspects_end = end
                    continue
                cause = OUT_OF_MEMORY if isinstance(error, MemoryError) else RAISED
                rejections.add(rows[start:end], f"{cause}: {error}")
                size = min(_power_of_two((size + start - good_from) // 2), self._batch_rows)
                suspects_end, good_from = 0, end
            else:
                yield rows[start:end], outputs
                if suspects <= 0:
                    size = min(2 * size, self._batch_rows)
            start = end

    def _run(self, inputs: Tensors, rows: int) -> Tensors:
        fed = self._binding.fixed_batch or rows
        if fed > rows:
            inputs = {name: value[np.arange(fed) % rows] for name, value in inputs.items()}
        outputs = self._engine.run(inputs)
        if fed == 1:
            outputs = add_row_dimension(outputs)
        for name, value in outputs.items():
            if value.shape[:1] != (fed,):
                raise Refused(
                    f"Its output {name!r} has shape {value.shape} for {fed} rows. It needs one entry per row."
                )
        return {name: value[:rows] for name, value in outputs.items()}

    def _find_width_error(self, outputs: Tensors) -> str | None:
        """The sample decides that an output is a scalar column, and a later row may give it another width."""
        for output in self._binding.outputs:
            width = outputs[output.source or output.name][:1].size
            if output.scalar and not output.argmax and width != 1:
                return f"output {output.name!r} does not hold one value: it holds {width}"
        return None

    def _finite(self, rows: Array, outputs: Tensors, rejections: Rejections) -> Array | slice:
        finite = np.ones(len(rows), bool)
        for name, value in outputs.items():
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                finite &= np.isfinite(value).reshape(len(rows), -1).all(axis=1)
                rejections.add(rows[~finite], f"{NOT_FINITE}: {name}")
        return slice(None) if finite.all() else finite


def check_memory(scored: ScoredBatch) -> ScoredBatch:
    """Return `scored`. Raise `MemoryError` if it has a row that was rejected for lack of memory."""
    reasons = scored.reasons.filter(pc.starts_with(scored.reasons, OUT_OF_MEMORY))
    if len(reasons):
        raise MemoryError(reasons[0].as_py())
    return scored


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _to_arrow(values: Array, output: Output) -> pa.Array:
    if output.argmax:
        return (
            pa.array(values.reshape(len(values), -1).argmax(axis=1)) if values.size else pa.nulls(len(values), "int64")
        )
    kind = output.field.type
    leaves = pa.array(values.reshape(-1), pa.binary() if values.dtype.kind in "OS" else None)
    if output.scalar:
        return leaves.cast(kind)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * int(np.prod(values.shape[1:]))
    return pa.ListArray.from_arrays(offsets, leaves.cast(kind.value_type))

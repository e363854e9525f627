"""A SavedModel on TensorFlow, bound to the hour's sample and checked: what a compiled engine must match."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from model_registry.model import FailsOnRows, Misfit, Refused, ScoredBatch
from model_registry.savedmodel import soundness
from model_registry.savedmodel.batch_independence import check_batch_independence
from model_registry.savedmodel.binding import Binding, Feed
from model_registry.savedmodel.describing import describe_graph
from model_registry.savedmodel.graph import SIDE_EFFECTS, Graph, operations
from model_registry.savedmodel.inputs import bind_inputs
from model_registry.savedmodel.integrity import verify_files
from model_registry.savedmodel.outputs import as_lists
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.runtime import refusing_damage
from model_registry.savedmodel.scorer import Scorer, check_memory
from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine
from model_registry.savedmodel.tensors import to_tensors
from model_registry.settings import Recipe

SAMPLE_BATCH = 128


@dataclass(frozen=True)
class Reference:
    graph: Graph
    engine: TensorFlowEngine
    binding: Binding
    """With every output as a list, under its own name."""
    sample: pa.RecordBatch
    unverified_files: tuple[str, ...] = ()
    """Relative names of the files that affect scores and whose completeness nothing confirms exactly."""

    def score(self, rows: pa.RecordBatch, batch_rows: int = SAMPLE_BATCH) -> ScoredBatch:
        return Scorer(self.engine, self.binding, batch_rows).score(rows)

    @cached_property
    def scored(self) -> ScoredBatch:
        return check_memory(self.score(self.sample))

    @cached_property
    def good_rows(self) -> pa.RecordBatch:
        return self.sample.filter(self.scored.reasons.is_null())


def make_reference(graph: Graph, sample: pa.RecordBatch, recipe: Recipe, threads: int) -> Reference:
    with refusing_damage(graph.folder):
        effects = operations([*graph.scoring_nodes, *graph.loading_nodes]) & SIDE_EFFECTS
    if effects:
        raise Refused(f"Its graph writes files or calls Python ({', '.join(sorted(effects))}). Export it without.")
    unverified_files = verify_files(graph, check_vocabulary=recipe.check_vocabulary)
    feeds, sample = _bind(graph, sample, recipe)
    engine = TensorFlowEngine(graph, feeds, threads)
    with refusing_damage(graph.folder):
        soundness.check_weights(graph, engine.session)
    outputs = as_lists(graph.outputs)
    fixed_batch = _get_fixed_batch(graph, feeds)
    binding = Binding(signature=graph.signature, tags=graph.tags, feeds=feeds, outputs=outputs, fixed_batch=fixed_batch)
    reference = Reference(graph, engine, binding, sample, unverified_files)
    _check_some_row_scores(reference)
    check_batch_independence(graph, engine, binding, reference.good_rows)
    return reference


def _bind(graph: Graph, sample: pa.RecordBatch, recipe: Recipe) -> tuple[tuple[Feed, ...], pa.RecordBatch]:
    described = describe_graph(graph)
    recipe = recipe.model_copy(update={"inputs": recipe.inputs | described.own_inputs})
    column_names = set(map(str.casefold, sample.schema.names))

    def has_column(input_name: str) -> bool:
        return input_name in recipe.inputs or input_name.casefold() in column_names

    defaulted = [tensor for tensor in described.optional_inputs if not has_column(tensor.name)]
    example = described.example
    tensors = [tensor for tensor in (*described.inputs, *described.optional_inputs) if tensor not in defaulted]
    if example is None:
        return bind_inputs(tensors, recipe, sample)
    if has_column(example) and all(tensor.name != example for tensor in tensors):
        return bind_inputs([tensor for tensor in graph.inputs if tensor not in defaulted], recipe, sample)
    others = {tensor.name for tensor in graph.inputs} - {example}
    return bind_inputs(tensors, recipe, sample, {each.name: example for each in tensors if each.name not in others})


def _get_fixed_batch(graph: Graph, feeds: tuple[Feed, ...]) -> int | None:
    """A scalar input that a column feeds limits each call to one row."""
    fed_names = {feed.example or feed.name for feed in feeds}
    scalar_names = [tensor.name for tensor in graph.inputs if tensor.is_scalar and tensor.name in fed_names]
    if scalar_names and (graph.fixed_batch or 1) > 1:
        raise Refused(
            f"Its input {scalar_names[0]!r} is a scalar, but its other inputs take {graph.fixed_batch} rows per call. "
            "Export it with a row dimension in that input, or with None as the batch size."
        )
    return 1 if scalar_names else graph.fixed_batch


def _check_some_row_scores(reference: Reference) -> None:
    if not reference.scored.outputs.num_rows:
        rows = reference.sample.slice(0, reference.binding.most_rows)
        fed = any(True for _ in to_tensors(rows, reference.binding.feeds, Rejections(rows.num_rows)))
        reason = Counter(reference.scored.reasons.to_pylist()).most_common(1)[0][0]
        raise (FailsOnRows if fed else Misfit)(f"It scores none of the sampled rows. Most often: {reason}.")

"""Compiles a model for LiteRT, and holds the result to TensorFlow's."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from model_registry.model import Refused, ScoredBatch
from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.comparing import TOLERANCE, filter_rows, label_agreement, largest_error
from model_registry.savedmodel.compiling import Conversion, Converter, NotCompiled
from model_registry.savedmodel.example_parser import find_parser
from model_registry.savedmodel.graph import CHECKS, operations
from model_registry.savedmodel.graph_allowlist import GRAPH_OPERATORS, list_operators
from model_registry.savedmodel.litert_engine import GuardedInterpreter, OutOfDomainError
from model_registry.savedmodel.probe_comparison import ProbeComparator
from model_registry.savedmodel.probes import iter_probes, take_rows
from model_registry.savedmodel.reference import SAMPLE_BATCH, Reference
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.scorer import Scorer
from model_registry.savedmodel.tensors import Tensors, to_tensors
from model_registry.settings import Recipe

MAX_BYTES = 2 << 30
"""The converter holds the weights in one protobuf message, which cannot be larger."""
COPIES = 7
"""Of the weights, in the converter's memory at its peak."""
TRIAL_ROW_COUNT = 16
MAX_FALLBACK_SHARE = 0.5
"""Of the sampled rows. Beyond it, TensorFlow would score nearly every call anyway."""


@dataclass(frozen=True)
class CompiledModel:
    interpreter: GuardedInterpreter
    rows: pa.RecordBatch
    """The sampled rows that it scores without the TensorFlow fallback."""


def compile_model(
    reference: Reference, converter: Converter, built: Path, threads: int, int8: Recipe | None, details: dict[str, Any]
) -> CompiledModel:
    """Write a model to `built` that matches TensorFlow: exactly, or with int8 weights within that recipe's bounds.

    Raise `NotCompiled` otherwise.
    """
    _check_convertible(reference)
    binding, trial_rows = reference.binding, reference.good_rows.slice(0, TRIAL_ROW_COUNT)
    base_row = _select_base_row(trial_rows, binding)
    with tempfile.TemporaryDirectory() as scratch:
        source = reference.graph.folder
        converter.convert(Conversion(source, built, Path(scratch), binding, trial_rows, base_row, int8 is not None))
    try:
        interpreter = GuardedInterpreter(built, binding.signature, threads)
        rows = _check_sample(reference, interpreter, int8, details)
        _check_probes(reference, interpreter, _select_base_row(rows.slice(0, TRIAL_ROW_COUNT), binding), int8)
    except (Refused, ValueError, KeyError, TypeError) as error:
        raise NotCompiled(f"its results have another form ({error})") from error
    return CompiledModel(interpreter, rows)


def _select_base_row(rows: pa.RecordBatch, binding: Binding) -> Tensors:
    """Return a row from the group with the longest sequences, as an empty one has no value to probe."""
    groups = to_tensors(rows, binding.feeds, Rejections(rows.num_rows))
    candidates = (take_rows(tensors, [0]) for _, tensors in groups)
    return max(candidates, key=lambda row: sum(tensor.size for tensor in row.values()))


def _check_sample(
    reference: Reference, interpreter: GuardedInterpreter, int8: Recipe | None, details: dict[str, Any]
) -> pa.RecordBatch:
    """Compare the sampled rows that are inside LiteRT's domain, and return the accepted ones."""
    scored = Scorer(interpreter, reference.binding, SAMPLE_BATCH).score(reference.sample)
    is_outside = pc.match_substring(scored.reasons, OutOfDomainError.PREFIX).fill_null(False)
    outside_reasons = scored.reasons.filter(pc.and_(is_outside, reference.scored.reasons.is_null()))
    if len(outside_reasons) > MAX_FALLBACK_SHARE * reference.good_rows.num_rows:
        cause = outside_reasons[0].as_py().partition(OutOfDomainError.PREFIX)[2]
        raise NotCompiled(f"{len(outside_reasons):,} sampled rows are outside its domain ({cause})")
    expected, actual = (filter_rows(result, pc.invert(is_outside)) for result in (reference.scored, scored))
    if int8:
        _measure_int8(expected, actual, int8, details)
    bound, relative = (int8.max_error or 0, 0.0) if int8 else (TOLERANCE, TOLERANCE)
    if (error := largest_error(expected, actual, relative, labels=_requires_equal_labels(int8))) > bound:
        amount = f"by {error:.3g}" if np.isfinite(error) else "in its labels or rejected rows"
        raise NotCompiled(f"it differs from TensorFlow {amount} on the sample")
    return reference.sample.filter(scored.reasons.is_null())


def _check_probes(
    reference: Reference, interpreter: GuardedInterpreter, base_row: Tensors, int8: Recipe | None
) -> None:
    exact = ProbeComparator(reference.engine, interpreter, reference.binding.fixed_batch)
    for probe in iter_probes(reference.binding, base_row):
        comparator = exact
        if int8 and probe.has_unusual_floats:
            # The quantization error grows with the inputs, so no absolute bound holds, and only rejections count.
            comparator = replace(exact, absolute_tolerance=np.inf, compare_labels=False)
        elif int8:
            bound = int8.max_error or 0
            comparator = replace(exact, absolute_tolerance=bound, compare_labels=_requires_equal_labels(int8))
        if mismatch := comparator.find_mismatch(probe.inputs):
            raise NotCompiled(f"it differs from TensorFlow on a probe with {probe.description}: {mismatch}")


def _requires_equal_labels(int8: Recipe | None) -> bool:
    return not int8 or int8.min_agreement is None


def _check_convertible(reference: Reference) -> None:
    graph = reference.graph
    if checks := operations(graph.scoring_nodes) & CHECKS:
        raise NotCompiled(f"it would drop the model's {min(checks)}")
    if unlisted := list_operators(graph) - GRAPH_OPERATORS:
        raise NotCompiled(f"it has operators that are not on the allowlist: {', '.join(sorted(unlisted))}")
    if graph.weights_bytes >= MAX_BYTES:
        raise NotCompiled(f"its weights are over {MAX_BYTES >> 30} GiB")
    if COPIES * graph.weights_bytes > psutil.virtual_memory().available:
        raise NotCompiled(f"converting needs about {COPIES * graph.weights_bytes / 2**30:.1f} GiB of free memory")
    if parser := find_parser(graph):
        features = [feed for feed in reference.binding.feeds if feed.example]
        if not features or parser.varying or any(None in feed.missing.values() for feed in features):
            raise NotCompiled("only TensorFlow parses tf.Example that is serialized, sparse, ragged or incomplete")


def _measure_int8(expected: ScoredBatch, actual: ScoredBatch, recipe: Recipe, details: dict[str, Any]) -> None:
    error = largest_error(expected, actual, labels=False)
    if not np.isfinite(error):
        return
    agreement = label_agreement(expected, actual)
    details |= {"int8_error": error, "int8_agreement": agreement}
    if agreement is not None and agreement < (recipe.min_agreement or 0):
        raise NotCompiled(f"its labels agree with TensorFlow's on only {agreement:.2%} of the sample")

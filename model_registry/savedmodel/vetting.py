"""Tries a SavedModel on the hour's sample, and picks its engine and batch size."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa

from model_registry.model import Build
from model_registry.savedmodel.compiling import Converter, NotCompiled
from model_registry.savedmodel.inputs import unused_rules
from model_registry.savedmodel.outputs import bind_outputs
from model_registry.savedmodel.tuning import tune
from model_registry.settings import Recipe

SLOWER, TIMINGS = 0.5, 3
"""Timings are noisy and TensorFlow costs each worker seconds to import, so LiteRT must lose clearly, and each time."""


def vet(source: Path, built: Path, sample: pa.RecordBatch, recipe: Recipe, threads: int) -> Build:
    with contextlib.closing(Converter()) as converter:
        if "tensorflow" not in sys.modules:
            converter.start()
        return _vet(source, built, sample, recipe, threads, converter)


def _vet(
    source: Path, built: Path, sample: pa.RecordBatch, recipe: Recipe, threads: int, converter: Converter
) -> Build:
    # These import TensorFlow, which the converter is doing too by now.
    from model_registry.savedmodel.agreement import compile_model
    from model_registry.savedmodel.graph import Graph
    from model_registry.savedmodel.reference import make_reference

    reference = make_reference(Graph.read(source, recipe.signature, recipe.tags), sample, recipe, threads)
    feeds = reference.binding.feeds
    sequences = any(feed.widths is None for feed in feeds)
    outputs = bind_outputs(reference.graph.outputs, recipe, reference.scored.outputs, sequences=sequences)
    binding = reference.binding.model_copy(update={"outputs": outputs})
    details: dict[str, Any] = {"binding": binding.model_dump(mode="json")}
    notes = [f"{rule!r} fills or allows no column that it reads." for rule in unused_rules(feeds, recipe)]
    name, tuned = "tensorflow", tune(reference.engine, binding, reference.good_rows)
    for label in ["litert-int8", "litert"] if recipe.precision == "int8" else ["litert"]:
        try:
            int8 = recipe if label == "litert-int8" else None
            model = compile_model(reference, converter, built, threads, int8, details)
            for _ in range(TIMINGS):
                if (compiled := tune(model.interpreter, binding, model.rows)).rows_per_s >= SLOWER * tuned.rows_per_s:
                    break
            else:
                raise NotCompiled(f"it is slower ({compiled.rows_per_s:,.0f} against {tuned.rows_per_s:,.0f} rows/s)")
        except NotCompiled as error:
            notes.append(f"Not {label}: {error}.")
            shutil.rmtree(built)
            built.mkdir()
        else:
            name, tuned = label, compiled
            break
    if name == "litert-int8":
        agreement = details["int8_agreement"]
        labels = "" if agreement is None else f", and {agreement:.2%} of its labels agree"
        notes.append(f"On the sample, int8 is within {details['int8_error']:.3g} of TensorFlow{labels}.")
    return Build(
        engine=name,
        columns=tuple(reference.sample.schema.names),
        outputs=tuple(output.name for output in outputs),
        batch_rows=tuned.batch_rows,
        rows_per_s=tuned.rows_per_s,
        details=details | ({"note": " ".join(notes)} if notes else {}),
        unverified_files=reference.unverified_files,
    )

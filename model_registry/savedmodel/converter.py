"""The converting process: it reads one `Conversion` from stdin, and says on stdout why it failed."""

import contextlib
import os
import pickle
import sys
from pathlib import Path

from model_registry.savedmodel.compiling import UNSUPPORTED_EXIT_CODE, Conversion, NotCompiled
from model_registry.savedmodel.example_parser import cut_parser, find_parser
from model_registry.savedmodel.flatbuffer import LiteModel
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.guards import GuardConfig
from model_registry.savedmodel.litert_engine import FILE, GuardedInterpreter
from model_registry.savedmodel.probes import iter_probes, run_rows
from model_registry.savedmodel.range_analysis import plan_guards
from model_registry.savedmodel.reference import SAMPLE_BATCH
from model_registry.savedmodel.runtime import tf
from model_registry.savedmodel.scorer import Scorer
from model_registry.savedmodel.tables import inline_tables


def convert(conversion: Conversion) -> None:
    binding = conversion.binding
    write_guarded_model(conversion)
    interpreter = GuardedInterpreter(conversion.target, binding.signature, threads=1)
    Scorer(interpreter, binding, SAMPLE_BATCH).score(conversion.trial_rows)
    for probe in iter_probes(binding, conversion.base_row):
        run_rows(interpreter, probe.inputs, binding.fixed_batch)


def write_guarded_model(conversion: Conversion) -> None:
    model = LiteModel(_convert_graph(conversion))
    guards = plan_guards(model)
    (conversion.target / FILE).write_bytes(model.serialize_with_outputs([guard.tensor_index for guard in guards]))
    GuardConfig(guards=tuple(guards), binding=conversion.binding).write_to(conversion.target)


def _convert_graph(conversion: Conversion) -> bytes:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2

    binding = conversion.binding
    graph = Graph.read(conversion.source, binding.signature, binding.tags)
    inline_tables(graph)
    if any(feed.example for feed in binding.feeds) and (parser := find_parser(graph)):
        cut_parser(graph, parser)
    for name in [name for name in graph.meta.signature_def if name != binding.signature and not name.startswith("__")]:
        del graph.meta.signature_def[name]
    graph.meta.ClearField("object_graph_def")
    edited = conversion.scratch
    for entry in conversion.source.iterdir():
        if entry.is_dir():
            (edited / entry.name).symlink_to(entry.absolute())
    saved = SavedModel(saved_model_schema_version=1, meta_graphs=[graph.meta])
    (edited / "saved_model.pb").write_bytes(saved.SerializeToString())
    # `TFLiteConverter.from_saved_model` gives this same converter, after loading the whole model once more.
    converter = TFLiteSavedModelConverterV2(str(edited), set(binding.tags), [binding.signature])
    if conversion.int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    return converter.convert()


def summarize_failure(error: Exception) -> str:
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line for line in lines if line.startswith("TF Select ops")), lines[0])[:200]


def main() -> int:
    # If memory runs out, Linux is to end this process and not the executor.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    conversion = pickle.load(sys.stdin.buffer)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            convert(conversion)
    except NotCompiled as error:
        print(error, flush=True)
        return UNSUPPORTED_EXIT_CODE
    except Exception as error:
        print(summarize_failure(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # Nothing is left to save, so the caller need not wait while TensorFlow is torn down.
    os._exit(main())

"""TensorFlow itself: the reference, and the engine for every model that does not compile.

It runs the signature in a session, as TF Serving does. That takes TF1 and TF2 exports alike, and rebuilds no Python
objects.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from model_registry.savedmodel.binding import Feed
from model_registry.savedmodel.engine import Raised, add_row_dimension
from model_registry.savedmodel.example_bytes import serialize
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.graph_repairs import redirect_restore
from model_registry.savedmodel.runtime import loader_impl, refusing_damage, summarize, tf
from model_registry.savedmodel.tensors import Tensors
from model_registry.savedmodel.values import Array

_INTER_OP_THREAD_COUNT = 1
"""Not -1, the calling thread: only TensorFlow's own threads flush subnormal numbers, as its eager mode does."""


class TensorFlowEngine:
    def __init__(self, graph: Graph, feeds: Sequence[Feed], threads: int) -> None:
        # A GPU stays hidden, as each worker would claim all its memory.
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=_INTER_OP_THREAD_COUNT,
            device_count={"GPU": 0},
        )
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with refusing_damage(graph.folder), self.session.graph.as_default():
            self._load(graph)
            find = self.session.graph.get_tensor_by_name
            self._inputs = {name: find(info.name) for name, info in graph.definition.inputs.items()}
            self._outputs = {name: find(info.name) for name, info in graph.definition.outputs.items()}
        self._defaults = {
            self._inputs[name]: tf.make_ndarray(value) for name, value in graph.definition.defaults.items()
        }
        self._scalar_inputs = {tensor for tensor in self._inputs.values() if tensor.shape.rank == 0}
        self._features = {feed.name: feed.example for feed in feeds if feed.example}

    def _load(self, graph: Graph) -> None:
        # `graph.meta` cannot be imported: reading an absent attribute of a node there adds an empty one.
        loader = loader_impl.SavedModelLoader(str(graph.folder))
        redirect_restore(loader.get_meta_graph_def_from_tags(graph.tags))
        saver, _ = loader.load_graph(self.session.graph, graph.tags, clear_devices=True)
        if saver:
            self.session.run(
                saver.saver_def.restore_op_name, {saver.saver_def.filename_tensor_name: loader.variables_path}
            )
        if graph.initializers:
            self.session.run(graph.initializers, {tensor: str(path) for tensor, path in graph.assets.items()})

    def run(self, inputs: Tensors) -> Tensors:
        fed: dict[Any, Any] = {
            self._inputs[name]: value for name, value in inputs.items() if name not in self._features
        }
        if self._features:
            examples = self._inputs[next(iter(self._features.values()))]
            rows = serialize({name: inputs[name] for name in self._features})
            fed[examples] = rows.reshape(-1, *[1] * ((examples.shape.rank or 1) - 1))
        fed |= {tensor: fed[tensor].reshape(()) for tensor in self._scalar_inputs if tensor in fed}
        try:
            outputs = self.session.run(self._outputs, self._defaults | fed)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(summarize(error)) from error
        except tf.errors.OpError as error:
            raise Raised(summarize(error)) from error
        except UnicodeDecodeError as error:
            # TensorFlow could not decode its own message, which quotes the row's bytes.
            raise Raised(summarize(ValueError(error.object.decode(errors="replace")))) from error
        outputs = {name: _convert_output(value) for name, value in outputs.items()}
        return add_row_dimension(outputs) if len(next(iter(inputs.values()))) == 1 else outputs


def _convert_output(value: Any) -> Array:
    # NumPy would strip the trailing NUL bytes of a scalar string.
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array

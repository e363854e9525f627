"""One signature of a SavedModel, read from saved_model.pb without running any of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from model_registry.model import Refused
from model_registry.savedmodel import graph_repairs
from model_registry.savedmodel.binding import Tensor
from model_registry.savedmodel.flow import Node, Scope, reachable
from model_registry.savedmodel.runtime import loader_impl, op_def_registry, refusing_damage, tf
from model_registry.savedmodel.values import Array

PRINT_TO_FILE = "PrintV2 to a file"
SIDE_EFFECTS = frozenset(
    {"WriteFile", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "CreateSummaryFileWriter", "DatasetToTFRecord"}
    | {"SaveDataset", "SaveDatasetV2", "PyFunc", "PyFuncStateless", "EagerPyFunc", PRINT_TO_FILE}
)
CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})
"""The LiteRT converter drops these, so a compiled model would score rows on which TensorFlow raises."""
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
INITIALIZER = "__saved_model_init_op"
_COMPOSITE_INPUT_REMEDY = (
    "Export a signature that takes a dense tensor, such as tf.TensorSpec([None, None]), and converts it with "
    "tf.RaggedTensor.from_tensor or tf.sparse.from_dense. A list column feeds it, and no row is padded."
)


@dataclass(frozen=True)
class Graph:
    folder: Path
    meta: Any
    """The MetaGraphDef."""
    signature: str

    @classmethod
    def read(cls, folder: Path, signature: str, tags: Sequence[str] | None) -> Graph:
        """With no tags: the only graph, or the one tagged for serving."""
        if not any(folder.glob("saved_model.pb*")):
            raise Refused("It has no saved_model.pb. Save a Keras model with model.export(folder).")
        with refusing_damage(folder):
            graphs = loader_impl.parse_saved_model(str(folder)).meta_graphs
        if not graphs:
            raise Refused("Its saved_model.pb has no graph, so the file is truncated. Copy the whole export again.")
        known = [sorted(graph.meta_info_def.tags) for graph in graphs]
        wanted = sorted(set(tags)) if tags else known[0] if len(known) == 1 else ["serve"]
        if wanted not in known:
            raise Refused(f"It has no graph tagged {wanted}, only {known}. Set tags under [model].")
        meta = graphs[known.index(wanted)]
        names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model_"))
        if signature not in names:
            raise Refused(f"It has no signature {signature!r}, only {names}.")
        with refusing_damage(folder):
            _check_operators(meta.graph_def)
            _check_composite_inputs(meta, signature)
            graph_repairs.infer_signature_types(meta, signature)
            graph_repairs.add_python_defaults(meta, signature)
            graph_repairs.redirect_restore(meta)
        return cls(folder, meta, signature)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.meta.meta_info_def.tags)

    @property
    def definition(self) -> Any:
        return self.meta.signature_def[self.signature]

    @property
    def inputs(self) -> list[Tensor]:
        return [
            _describe(name, info).model_copy(update={"has_default": self._has_default(name)})
            for name, info in sorted(self.definition.inputs.items())
        ]

    def _has_default(self, name: str) -> bool:
        info = self.definition.inputs[name]
        node = self.top.source(info.name)
        if info.tensor_shape.dim or node is None:
            return False
        if info.tensor_shape.unknown_rank and node.op == "PlaceholderWithDefault":
            default = get_constant(node.source(0))
            return default is not None and default.ndim == 0
        return name in self.definition.defaults or node.op in ("PlaceholderWithDefault", "Const")

    @property
    def outputs(self) -> list[Tensor]:
        return [_describe(name, info) for name, info in sorted(self.definition.outputs.items())]

    @property
    def fixed_batch(self) -> int | None:
        sizes = (size.size for info in self.definition.inputs.values() for size in info.tensor_shape.dim[:1])
        return next((size for size in sizes if size > 0), None)

    @property
    def weights_bytes(self) -> int:
        """Of the variables that the signature reads."""
        variables = [node.proto.attr for node in self.scoring_nodes if node.op in VARIABLES]
        sizes = ((tf.TensorShape(each["shape"].shape).num_elements(), each["dtype"].type) for each in variables)
        return sum((size or 0) * tf.as_dtype(dtype).size for size, dtype in sizes)

    @property
    def assets(self) -> dict[str, Path]:
        """The file whose path each tensor must be fed."""
        tensors = loader_impl.get_asset_tensors(str(self.folder), self.meta)
        return {tensor: Path(os.fsdecode(path)) for tensor, path in tensors.items()}

    @cached_property
    def top(self) -> Scope:
        return Scope.top(self.meta.graph_def)

    @cached_property
    def scoring_nodes(self) -> list[Node]:
        return reachable(self.top, (info.name for info in self.definition.outputs.values()))

    @cached_property
    def loading_nodes(self) -> list[Node]:
        return reachable(self.top, [self.meta.saver_def.restore_op_name, *self.initializers])

    @property
    def initializers(self) -> list[str]:
        """What to run once it is loaded. A TF1 export may name nothing, and leave its tables to be filled."""
        if INITIALIZER in self.meta.signature_def:
            return [info.name for info in self.meta.signature_def[INITIALIZER].outputs.values()]
        for name in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
            if name in self.meta.collection_def:
                return list(self.meta.collection_def[name].node_list.value)
        return []


def get_constant(node: Node | None) -> Array | None:
    """Return the value of a `Const` node, or None for any other node."""
    return tf.make_ndarray(node.proto.attr["value"].tensor) if node and node.op == "Const" else None


def operations(nodes: Sequence[Node]) -> set[str]:
    return {
        PRINT_TO_FILE if node.op == "PrintV2" and node.proto.attr["output_stream"].s.startswith(b"file://") else node.op
        for node in nodes
    }


def _check_operators(graph_def: Any) -> None:
    """TensorFlow cannot import a graph with an unknown operator, even in a function that is never called."""
    functions = graph_def.library.function
    nodes = [*graph_def.node, *(node for function in functions for node in function.node_def)]
    names = {node.op for node in nodes} - {function.signature.name for function in functions}
    if unknown := sorted(name for name in names if op_def_registry.get(name) is None):
        raise Refused(
            f"Its graph has operators that TensorFlow {tf.__version__} does not include: {', '.join(unknown)}. "
            "Custom operator libraries, such as TensorFlow Text, are not loaded. Compute that step upstream, and "
            "export the rest of the model with the step's result as an input."
        )


def _check_composite_inputs(meta: Any, signature: str) -> None:
    """A TF2 signature lists a ragged or sparse input's components, which look like unrelated dense inputs."""
    for name in graph_repairs.list_exported_functions(meta, signature):
        arguments = str(meta.object_graph_def.concrete_functions[name].canonicalized_input_signature)
        for kind in ("ragged", "sparse"):
            if f"{kind.upper()}_TENSOR_SPEC" in arguments:
                raise Refused(f"Its signature takes a {kind} tensor. {_COMPOSITE_INPUT_REMEDY}")


def _describe(name: str, info: Any) -> Tensor:
    if not info.name:
        raise Refused(
            f"Its tensor {name!r} is sparse or ragged. For an input: {_COMPOSITE_INPUT_REMEDY} For an output, "
            "return tf.sparse.to_dense or RaggedTensor.to_tensor of it, with a fixed shape."
        )
    dtype = tf.as_dtype(info.dtype).base_dtype
    # Arrow has no bfloat16, and float32 holds each of its values.
    dtype = tf.float32 if dtype == tf.bfloat16 else dtype
    if not (dtype.is_integer or dtype in (tf.float16, tf.float32, tf.float64, tf.bool, tf.string)):
        raise Refused(f"Its tensor {name!r} is {dtype.name}. Use tensors of floats, integers, booleans or strings.")
    if info.tensor_shape.unknown_rank:
        return Tensor(name=name, dtype=dtype.name, shape=None)
    dimensions = [dimension.size for dimension in info.tensor_shape.dim]
    return Tensor(name=name, dtype=dtype.name, shape=tuple(dimensions[1:]), is_scalar=not dimensions)

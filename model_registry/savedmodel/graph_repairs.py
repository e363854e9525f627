"""Completes a MetaGraphDef in memory, where its exporter left out something that a session needs."""

from typing import Any

from model_registry.savedmodel.flow import Node, Scope, reachable
from model_registry.savedmodel.runtime import tf

_SCALAR_KINDS = ("float64_value", "int64_value", "string_value", "bool_value")


def infer_signature_types(meta: Any, signature: str) -> None:
    """Copy from the graph each dtype and shape that the signature omits, as early TF1 exporters did."""
    definition = meta.signature_def[signature]
    incomplete = [
        info
        for info in (*definition.inputs.values(), *definition.outputs.values())
        if info.name and not (info.dtype and (info.tensor_shape.dim or meta.HasField("object_graph_def")))
    ]
    if not incomplete:
        return
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(meta.graph_def, name="")
    for info in incomplete:
        tensor = graph.get_tensor_by_name(info.name)
        info.dtype = tensor.dtype.as_datatype_enum
        if not info.tensor_shape.dim:
            info.tensor_shape.CopyFrom(tensor.shape.as_proto())


def list_exported_functions(meta: Any, signature: str) -> list[str]:
    """Return the name of the traced `tf.function` that a TF2 signature wraps, or nothing."""
    if not meta.HasField("object_graph_def"):
        return []
    top = Scope.top(meta.graph_def)
    calls = {
        top.nodes[info.name.partition(":")[0]] for info in meta.signature_def[signature].outputs.values() if info.name
    }
    wrapper_nodes = [node for call in calls if call.callee for node in top.enter(call, call.callee).nodes.values()]
    return [
        node.callee for node in wrapper_nodes if node.callee and node.callee in meta.object_graph_def.concrete_functions
    ]


def add_python_defaults(meta: Any, signature: str) -> None:
    """Copy to the signature each scalar argument's Python default. The exporter records only tensors there."""
    definition = meta.signature_def[signature]
    for name in list_exported_functions(meta, signature):
        arguments = meta.object_graph_def.concrete_functions[name].canonicalized_input_signature.tuple_value.values[0]
        defaults = _list_python_defaults(meta, name)
        for argument, value in zip(reversed(arguments.tuple_value.values), reversed(defaults), strict=False):
            input_name, kind = argument.tensor_spec_value.name, value.WhichOneof("kind")
            info = definition.inputs.get(input_name)
            if info and tf.TensorShape(info.tensor_shape).rank == 0 and kind in _SCALAR_KINDS:
                definition.defaults[input_name].CopyFrom(tf.make_tensor_proto(getattr(value, kind), info.dtype))


def _list_python_defaults(meta: Any, function_name: str) -> list[Any]:
    """Return the defaults of the function's last positional arguments, as StructuredValue messages."""
    for node in meta.object_graph_def.nodes:
        if function_name in node.function.concrete_functions:
            spec = {
                field.key: field.value for field in node.function.function_spec.fullargspec.named_tuple_value.values
            }
            if spec["varargs"].HasField("none_value"):
                return [*spec["defaults"].tuple_value.values, *spec["defaults"].list_value.values]
    return []


def redirect_restore(meta: Any) -> None:
    """Make the restore operation fill the variables that the signatures read.

    For a Keras 3 model, `tf.saved_model.save` writes a copy of each variable and restores only that copy.
    """
    if not meta.HasField("object_graph_def") or not meta.HasField("saver_def"):
        return
    top = Scope.top(meta.graph_def)
    restore_nodes = [node for node in reachable(top, [meta.saver_def.restore_op_name]) if node.scope is top]
    restored_names = {node.name for node in restore_nodes}
    originals = {}
    for node in top.nodes.values():
        original = _find_copied_variable(node)
        if original and original.name not in restored_names:
            originals[node.proto.input[0]] = original.name
    for node in restore_nodes:
        node.proto.input[:] = [originals.get(name, name) for name in node.proto.input]


def _find_copied_variable(node: Node) -> Node | None:
    """Return the variable whose value `node` assigns to another one."""
    value = node.source(1) if node.op == "AssignVariableOp" else None
    return value.source(0) if value and value.op == "ReadVariableOp" else None

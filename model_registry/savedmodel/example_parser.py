"""The node that parses a signature's serialized tf.Example: which features it reads, and the graph without it."""

from dataclasses import dataclass

from model_registry.savedmodel.binding import Tensor
from model_registry.savedmodel.flow import Node
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.runtime import tf

_RESHAPES = ("Reshape", "Squeeze", "EnsureShape")


@dataclass(frozen=True)
class Parser:
    node: Node
    input: Tensor
    """The signature's input that it parses."""
    dense: list[Tensor]
    varying: list[Tensor]
    """Sparse and ragged features."""

    @property
    def features(self) -> list[Tensor]:
        return sorted([*self.dense, *self.varying], key=lambda feature: feature.name)


def find_parser(graph: Graph) -> Parser | None:
    """None unless exactly one node parses an input, with constant names that no other input has."""
    inputs = {graph.top.source(graph.definition.inputs[tensor.name].name): tensor for tensor in graph.inputs}
    nodes = [node for node in graph.scoring_nodes if node.op in ("ParseExample", "ParseExampleV2")]
    if len(nodes) != 1 or (parsed := inputs.get(nodes[0].source(0, _RESHAPES))) is None:
        return None
    node, attr = nodes[0], nodes[0].proto.attr
    sparse_types, dense_types = list(attr["sparse_types"].list.type), list(attr["Tdense"].list.type)
    ragged_types = list(attr["ragged_value_types"].list.type) if node.op == "ParseExampleV2" else []
    # After the examples and their names come the sparse, dense and ragged keys: one input for each kind, or each key.
    keys: list[str] = []
    for index in range(3 if node.op == "ParseExampleV2" else len(sparse_types) + len(dense_types)):
        constant = node.source(2 + index)
        if constant is None or constant.op != "Const":
            return None
        keys += [key.decode() for key in tf.make_ndarray(constant.proto.attr["value"].tensor).reshape(-1)]
    if set(keys) & {tensor.name for tensor in graph.inputs if tensor != parsed}:
        return None
    dense_shapes = [tuple(size.size for size in shape.dim) for shape in attr["dense_shapes"].list.shape]
    shapes = [(-1,)] * len(sparse_types) + dense_shapes + [(-1,)] * len(ragged_types)
    features = [
        Tensor(name=key, dtype=tf.as_dtype(dtype).name, shape=shape)
        for key, dtype, shape in zip(keys, sparse_types + dense_types + ragged_types, shapes, strict=True)
    ]
    first, last = len(sparse_types), len(sparse_types) + len(dense_types)
    return Parser(node, parsed, features[first:last], features[:first] + features[last:])


def cut_parser(graph: Graph, parser: Parser) -> None:
    """Edits the graph so that its signature takes the features, which must all be dense, in place of the examples."""
    names = [f"parsed_feature_{index}" for index in range(len(parser.dense))]
    dtypes = [tf.as_dtype(feature.dtype).as_datatype_enum for feature in parser.dense]
    batch = graph.fixed_batch
    unfed = graph.top.nodes[graph.definition.inputs[parser.input.name].name.partition(":")[0]].proto
    del graph.definition.inputs[parser.input.name]
    for name, dtype, feature in zip(names, dtypes, parser.dense, strict=True):
        shape = tf.TensorShape([batch, *(None if size < 0 else size for size in feature.shape or ())])
        placeholder = graph.meta.graph_def.node.add(name=name, op="Placeholder")
        placeholder.attr["dtype"].type = dtype
        placeholder.attr["shape"].shape.CopyFrom(shape.as_proto())
        info = graph.definition.inputs[feature.name]
        info.name, info.dtype = f"{name}:0", dtype
        info.tensor_shape.CopyFrom(shape.as_proto())
    # The features are handed down through each call that leads to the parser. Other signatures may share those
    # functions, so a copy of each stays as it was.
    chain = [parser.node, *parser.node.callers]
    graph.meta.graph_def.library.function.extend(node.scope.function for node in chain[:-1])
    for node in chain:
        if function := node.scope.function:
            function.signature.name += "_parsed"
            next(node.callers).proto.attr["f"].func.name = function.signature.name
            function.attr.pop("_input_shapes", None)
            for name, dtype in zip(names, dtypes, strict=True):
                function.signature.input_arg.add(name=name, type=dtype)
        if node is not parser.node:
            arguments = len(node.proto.attr["Tin"].list.type)
            node.proto.input[arguments:arguments] = names
            node.proto.attr["Tin"].list.type.extend(dtypes)
    proto, scope = parser.node.proto, parser.node.scope
    proto.op, proto.input[:] = "IdentityN", names
    proto.ClearField("attr")
    proto.attr["T"].list.type.extend(dtypes)
    for node in scope.nodes.values():
        node.proto.input[:] = [_renamed(reference, proto.name) for reference in node.proto.input]
    for name in scope.function.ret if scope.function else ():
        scope.function.ret[name] = _renamed(scope.function.ret[name], proto.name)
    # The examples' own placeholder is still passed to the calls, and nothing feeds it any more.
    unfed.op = "Const"
    unfed.ClearField("attr")
    unfed.attr["dtype"].type = tf.string.as_datatype_enum
    unfed.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(b"", shape=[1, *(parser.input.shape or ())]))


def _renamed(reference: str, node: str) -> str:
    return reference.replace(":dense_values:", ":output:") if reference.startswith(f"{node}:") else reference

"""The TensorFlow operators and dtypes that may be converted for LiteRT.

The converted model alone does not show what the converter dropped (`Assert`) or approximated (`Softplus` becomes
`log(1 + exp(x))`). tests/savedmodels/test_operators.py fails unless each entry has a differential test.
"""

from model_registry.savedmodel.flow import Node
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.runtime import tf

_DTYPE_ATTRIBUTES = (("T",), ("Tparams",), ("Tidx",), ("dtype",), ("SrcT", "DstT"), ("Tin", "Tout"))
"""The first of these that an operator has holds the dtype of its data."""
_PARSERS = ("ParseExample", "ParseExampleV2")
"""These are cut out before the conversion."""

_UNTYPED_OPERATORS = (
    "Const Placeholder Identity IdentityN StopGradient NoOp VarHandleOp VariableV2 ReadVariableOp HashTableV2 Shape "
    "LogicalAnd LogicalOr LogicalNot Any All"
)
_DTYPES_BY_OPERATORS = {
    "Reshape ExpandDims Squeeze StridedSlice Equal NotEqual": "float32 int32 int64 bool string",
    "ConcatV2 Pack Transpose Slice Tile BroadcastTo Fill ZerosLike OnesLike": "float32 int32 int64 bool",
    "Select SelectV2": "float32 int32 int64 bool",
    "Split SplitV Unpack": "float32 int32",
    "GatherV2": "float32 int32 int64 string",
    "Add AddV2 Sub Mul Maximum Minimum Less LessEqual Greater GreaterEqual": "float32 int32 int64",
    "Sum Max Min Pad OneHot": "float32 int32 int64",
    "FloorMod": "int32 int64",
    "FloorDiv Prod Range": "int32",
    "AddN Neg Abs Sign Floor Ceil Round Square SquaredDifference RealDiv DivNoNan Reciprocal Pow": "float32",
    "Sqrt Rsqrt Exp Log Sin Cos Erf Erfc IsNan IsFinite Mean ArgMax ArgMin TopKV2 Bucketize ResourceGather": "float32",
    "Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softsign Softmax LogSoftmax": "float32",
    "MatMul BatchMatMulV2 Einsum BiasAdd FusedBatchNorm FusedBatchNormV3": "float32",
    "Conv2D Conv3D Conv2DBackpropInput DepthwiseConv2dNative": "float32",
    "MaxPool AvgPool SpaceToBatchND BatchToSpaceND ResizeBilinear ResizeNearestNeighbor": "float32",
    "LookupTableFindV2": "string->int64 int64->string",
    "Cast": (
        "float32->int32 float32->int64 float32->bool float64->float32 int32->float32 int32->int64 int32->bool "
        "int64->float32 int64->int32 int64->bool bool->float32 bool->int32 bool->int64 uint8->float32 int16->float32 "
        "float32->float32 int32->int32 int64->int64 bool->bool"
    ),
}
GRAPH_OPERATORS = frozenset(_UNTYPED_OPERATORS.split()) | {
    f"{operator}({dtype})"
    for operators, dtypes in _DTYPES_BY_OPERATORS.items()
    for operator in operators.split()
    for dtype in dtypes.split()
}


def list_operators(graph: Graph) -> set[str]:
    """Return the signature's operators in the notation of `GRAPH_OPERATORS`."""
    return {_format_operator(node) for node in graph.scoring_nodes if not node.callee and node.op not in _PARSERS}


def _format_operator(node: Node) -> str:
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(node.op)
    if definition is None or node.op in GRAPH_OPERATORS:
        return node.op
    # An export omits the attributes that have their default value.
    dtypes = {
        attribute.name: (node.proto.attr.get(attribute.name) or attribute.default_value).type
        for attribute in definition.attr
        if attribute.type == "type"
    }
    for names in _DTYPE_ATTRIBUTES:
        if dtypes.keys() >= set(names):
            return f"{node.op}({'->'.join(tf.as_dtype(dtypes[name]).base_dtype.name for name in names)})"
    return node.op

"""The LiteRT operators that may serve, each with the domain on which it matches TensorFlow.

tests/savedmodels/test_operators.py fails unless each entry has a differential test.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from model_registry.savedmodel.flatbuffer import LiteOperator
from model_registry.savedmodel.guards import Domain

MAX_MAGNITUDE = 1e37
"""Arithmetic matches only below this. XNNPACK turns NaN into numbers, and overflows in another order."""
MAX_ELEMENT_COUNT = 2**31

NOT_SUBNORMAL = Domain(low=2.0**-126, measure="nonzero magnitude")
"""Kernels differ in whether they flush subnormal numbers to zero, which a discontinuity at zero makes visible."""
POSITIVE = Domain(low=1 / MAX_MAGNITUDE, high=MAX_MAGNITUDE)
MIN_DIVISOR = 1e-16

SHORTENING_OPERATORS = frozenset(
    {"SLICE", "STRIDED_SLICE", "SPLIT_V", "RANGE", "FILL", "TILE", "BATCH_TO_SPACE_ND"}
    | {"CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"}
)
"""A short sequence can make their result empty, and the engines differ on empty tensors."""
NOT_EMPTY = Domain(low=1, measure="element count")

ZERO_PRESERVING_OPERATORS = frozenset({"ABS", "NEG", "SQUARE", "RELU", "RESHAPE", "EXPAND_DIMS", "SQUEEZE"})
SINGULAR_OPERANDS = {"SQRT": 0, "RSQRT": 0, "LOG": 0, "SIGN": 0, "DIV": 1}
"""These magnify an error near zero without bound, and GELU's negative tail matches only in absolute terms."""

BoundFunction = Callable[[Sequence[float], LiteOperator], float]
"""From bounds on the data operands' magnitudes, a bound on the result's and on every partial result's."""


@dataclass(frozen=True)
class OperatorRule:
    get_bound: BoundFunction
    data_operands: tuple[int, ...] | None = None
    """The operands that may depend on a row's values, or None for all. The others hold shapes, axes and the like."""
    domains: Mapping[int, Sequence[Domain]] = field(default_factory=dict)
    """By operand index. They apply to float operands."""
    is_arithmetic: bool = True
    """Its float operands and its bound must be within `MAX_MAGNITUDE`. Other operators also take NaN and infinity."""


def _get_max(bounds: Sequence[float], _: LiteOperator) -> float:
    return max(bounds, default=math.inf)


def _get_reduction_bound(bounds: Sequence[float], _: LiteOperator) -> float:
    return bounds[0] * MAX_ELEMENT_COUNT


def _get_linear_bound(bounds: Sequence[float], operator: LiteOperator) -> float:
    """`bounds` are of the input, the weights and an optional bias."""
    weights_shape = operator.inputs[1].shape[1:]
    term_count = math.prod(weights_shape) if weights_shape and -1 not in weights_shape else MAX_ELEMENT_COUNT
    return bounds[0] * bounds[1] * term_count + sum(bounds[2:])


def _get_leaky_relu_bound(bounds: Sequence[float], operator: LiteOperator) -> float:
    return bounds[0] * max(1, abs(operator.read_options("LeakyReluOptions").Alpha()))


def _copy_rule(*data_operands: int) -> OperatorRule:
    return OperatorRule(_get_max, data_operands or None, is_arithmetic=False)


def _unary_rule(bound: float, *domains: Domain) -> OperatorRule:
    return OperatorRule(lambda *_: bound, (0,), {0: domains})


def _name_rule(names: str, rule: OperatorRule) -> dict[str, OperatorRule]:
    return dict.fromkeys(names.split(), rule)


LITERT_OPERATORS: dict[str, OperatorRule] = {
    **_name_rule("CALL_ONCE HASHTABLE HASHTABLE_FIND SHAPE DEQUANTIZE CONCATENATION PACK", _copy_rule()),
    **_name_rule("SELECT SELECT_V2 LOGICAL_AND LOGICAL_OR LOGICAL_NOT ZEROS_LIKE ABS NEG", _copy_rule()),
    **_name_rule("RESHAPE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE SPLIT_V UNPACK TILE PAD", _copy_rule(0)),
    **_name_rule("BROADCAST_TO SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND RESIZE_NEAREST_NEIGHBOR", _copy_rule(0)),
    **_name_rule("SQUEEZE REDUCE_ANY REDUCE_ALL", _copy_rule(0)),
    **_name_rule("FILL SPLIT", _copy_rule(1)),
    "RANGE": OperatorRule(_get_max, (), is_arithmetic=False),
    **_name_rule(
        "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL",
        OperatorRule(_get_max, domains={0: [NOT_SUBNORMAL], 1: [NOT_SUBNORMAL]}, is_arithmetic=False),
    ),
    # The range analysis adds the domains of these five, which depend on a shape or an integer dtype.
    "CAST": _copy_rule(),
    "GATHER": OperatorRule(lambda bounds, _: bounds[0], is_arithmetic=False),
    **_name_rule("FLOOR_DIV FLOOR_MOD", OperatorRule(_get_max, (0,))),
    "ONE_HOT": OperatorRule(lambda bounds, _: max(bounds[1:]), (0, 2, 3), is_arithmetic=False),
    **_name_rule("MAXIMUM MINIMUM RELU GELU", OperatorRule(_get_max)),
    **_name_rule("MAX_POOL_2D REDUCE_MAX REDUCE_MIN", OperatorRule(_get_max, (0,))),
    **_name_rule(
        "ARG_MAX ARG_MIN TOPK_V2 BUCKETIZE FLOOR CEIL ROUND SIGN",
        OperatorRule(lambda bounds, _: bounds[0] + 1, (0,), {0: [NOT_SUBNORMAL]}),
    ),
    **_name_rule("ADD ADD_N SUB", OperatorRule(lambda bounds, _: sum(bounds))),
    "MUL": OperatorRule(lambda bounds, _: math.prod(bounds)),
    "PRELU": OperatorRule(lambda bounds, _: bounds[0] * max(bounds[1], 1)),
    "DIV": OperatorRule(
        lambda bounds, _: bounds[0] / MIN_DIVISOR,
        domains={1: [Domain(low=MIN_DIVISOR, high=MAX_MAGNITUDE, measure="magnitude")]},
    ),
    "SQUARE": OperatorRule(lambda bounds, _: bounds[0] * bounds[0]),
    "SQUARED_DIFFERENCE": OperatorRule(lambda bounds, _: sum(bounds) * sum(bounds)),
    **_name_rule("SUM MEAN AVERAGE_POOL_2D", OperatorRule(_get_reduction_bound, (0,))),
    "REDUCE_PROD": OperatorRule(lambda *_: math.inf, (0,)),
    "BATCH_MATMUL": OperatorRule(lambda bounds, _: math.prod(bounds) * MAX_ELEMENT_COUNT),
    **_name_rule("FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D", OperatorRule(_get_linear_bound)),
    "TRANSPOSE_CONV": OperatorRule(_get_linear_bound, (2, 1, 3)),
    **_name_rule("ELU RESIZE_BILINEAR", OperatorRule(lambda bounds, _: 2 * bounds[0], (0,))),
    "LEAKY_RELU": OperatorRule(_get_leaky_relu_bound),
    "CONV_3D": OperatorRule(lambda bounds, _: bounds[0] * bounds[1] * MAX_ELEMENT_COUNT + sum(bounds[2:])),
    "HARD_SWISH": OperatorRule(lambda bounds, _: 6 * bounds[0]),
    "LOG_SOFTMAX": OperatorRule(lambda bounds, _: 2 * bounds[0] + math.log(MAX_ELEMENT_COUNT)),
    **_name_rule("LOGISTIC TANH SOFTMAX RELU_N1_TO_1", _unary_rule(1)),
    "RELU6": _unary_rule(6),
    **_name_rule("SIN COS", _unary_rule(1, Domain(low=-1e4, high=1e4))),
    "EXP": _unary_rule(math.exp(85), Domain(low=-MAX_MAGNITUDE, high=85)),
    "LOG": _unary_rule(math.log(MAX_MAGNITUDE), POSITIVE),
    "SQRT": _unary_rule(math.sqrt(MAX_MAGNITUDE), Domain(low=0, high=MAX_MAGNITUDE), NOT_SUBNORMAL),
    "RSQRT": _unary_rule(math.sqrt(MAX_MAGNITUDE), POSITIVE),
    # The converter fuses this with any epsilon up to 1e-3, or none, and the kernel then uses its own.
    "L2_NORMALIZATION": _unary_rule(1, Domain(low=0.032, high=1e18, measure="norm")),
}

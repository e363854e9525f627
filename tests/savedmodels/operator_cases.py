"""The differential tests' functions. Each takes `a` and `b`, of shape [rows, width], and returns a list of tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, 4096).astype(np.float32)
INTEGERS = ("int32", "int64")
NUMBERS = ("float32", *INTEGERS)


@dataclass(frozen=True)
class Case:
    function: Callable
    dtypes: tuple[str, ...] = ("float32",)
    width: int = 1
    absolute_error: float = 1e-30
    """The default allows for a subnormal number that only one engine flushes to zero."""
    error_per_magnitude: float = 0
    """For sums, which may cancel: the absolute error as a share of the row's largest magnitude."""
    degree: int = 1
    """Of the terms of those sums."""
    int8: bool = False
    is_sequence: bool = False
    """Whether the signature leaves `width` free."""


def get_weights(*shape):
    return WEIGHTS[: np.prod(shape)].reshape(shape)


def to_image(tensor):
    return tf.reshape(tensor, [-1, 2, 2, 1])


def rearrange(a, _):
    return [tf.reshape(a, [-1, 2, 2]), tf.expand_dims(a, 1), tf.squeeze(a[:, :1], 1), a[:, ::-2]]


def split(a, b):
    return [*tf.split(a, 2, 1), *tf.split(b, [1, 3], 1), *tf.unstack(a, axis=1)]


def copy_elements(a, b):
    return [
        *(tf.transpose(tf.stack([a, b], 1), [0, 2, 1]), tf.slice(a, [0, 1], [-1, 2]), tf.tile(a, [1, 2])),
        *(tf.concat([a, b], 1), *tf.identity_n([a, b])),
        *(tf.broadcast_to(a[:, :1], tf.shape(b)), tf.fill(tf.shape(a), tf.ones([], a.dtype)), tf.stop_gradient(a)),
        *(tf.raw_ops.ZerosLike(x=a), tf.raw_ops.OnesLike(x=a)),
    ]


def select_elements(a, b):
    condition = tf.equal(a, b[:, ::-1])
    return [tf.where(condition, a, b), tf.raw_ops.Select(condition=condition, x=b, y=a), tf.not_equal(a, b)]


def select_rows(a, b):
    return [tf.raw_ops.Select(condition=a[:, 0], x=a, y=b)]


def cast_to(*dtypes):
    return lambda a, _: [tf.raw_ops.Cast(x=a, DstT=dtype) for dtype in dtypes]


def gather(a, _):
    tables = [np.arange(20, dtype=dtype).reshape(5, 4) for dtype in NUMBERS]
    return [*(tf.gather(table, a) for table in tables), tf.gather(list("abcde"), a)]


def look_up(a, _):
    words, ids = ["a", "", "Zürich 東京 🙂", "a\0b"], tf.constant([1, -1, 2**63 - 1, 0], tf.int64)
    keys, values, default = (words, ids, 7) if a.dtype == tf.string else (ids, words, "unknown")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    return [table.lookup(a)]


def read_variable(a, _):
    variable = tf.Variable([3.0])
    with tf.control_dependencies([tf.no_op()]):
        return [a * variable]


def apply_dense(a, _):
    kernel, bias = tf.compat.v1.Variable(get_weights(4, 300), use_resource=False), get_weights(300)
    biased = [tf.nn.bias_add(scale * a @ kernel, bias) for scale in (1, 0.5)]
    return [a @ kernel, tf.nn.relu(biased[0]), tf.nn.relu6(biased[1]), tf.einsum("ij,jk->ik", a, get_weights(4, 2))]


def convolve(a, _):
    image, output_shape = to_image(a), tf.stack([tf.shape(a)[0], 4, 4, 3])
    blocks = tf.space_to_batch(image, [2, 2], [[0, 0], [0, 0]])
    return [
        tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(image, get_weights(2, 2, 1, 300), 1, "SAME"), get_weights(300))),
        tf.nn.depthwise_conv2d(tf.tile(image, [1, 1, 1, 2]), get_weights(2, 2, 2, 2), [1] * 4, "SAME"),
        tf.nn.conv2d_transpose(image, get_weights(2, 2, 3, 1), output_shape, 2),
        tf.batch_to_space(blocks * 2, [2, 2], [[0, 0], [0, 0]]),
    ]


def convolve_volume(a, _):
    return [tf.nn.conv3d(tf.expand_dims(to_image(a), 1), get_weights(1, 2, 2, 1, 3), [1] * 5, "SAME")]


def convolve_sequence(a, _):
    return [tf.nn.conv1d(tf.expand_dims(a, 2), get_weights(2, 1, 3), 1, "VALID"), a[:, 0], a[:, -1]]


def normalize_batch(a, _):
    statistics = {"mean": [0.5], "variance": [2.0], "is_training": False}
    functions = (tf.raw_ops.FusedBatchNorm, tf.raw_ops.FusedBatchNormV3)
    return [function(x=to_image(a), scale=[1.5], offset=[0.25], **statistics)[0] for function in functions]


def normalize_layer(a, _):
    """As tf.keras 2 does it. The offsets keep the variance from cancelling."""
    rows = tf.reshape(tf.abs(a[:, :1]) * [1.0, -2.0, 0.5, 3.0], [1, -1, 4, 1])
    ones = tf.ones(tf.shape(a)[:1])
    normalized = tf.compat.v1.nn.fused_batch_norm(rows, ones, ones - 1, data_format="NCHW")[0]
    return [tf.reshape(normalized, [-1, 4])]


def apply_each(*functions):
    return lambda a, _: [function(a) for function in functions]


def combine_each(*functions):
    return lambda a, b: [function(a, b) for function in functions]


def reduce_each(*functions):
    return lambda a, _: [function(a, 1) for function in functions]


def sum_case(function, error_per_magnitude=1e-5, **options):
    return Case(function, width=4, absolute_error=1e-6, error_per_magnitude=error_per_magnitude, **options)


CASES = {
    "rearrange": Case(rearrange, (*NUMBERS, "bool", "string"), width=4),
    "copy": Case(copy_elements, (*NUMBERS, "bool"), width=4),
    "split": Case(split, ("float32", "int32"), width=4),
    "select": Case(select_elements, (*NUMBERS, "bool"), width=2),
    "select rows": Case(select_rows, ("bool",), width=2),
    "pad": Case(lambda a, _: [tf.pad(a, [[0, 0], [1, 2]])], NUMBERS),
    "range": Case(lambda a, _: [a + tf.range(tf.shape(a)[0])[:, None] * (a - a)], ("int32",)),
    "compare text": Case(combine_each(tf.equal, tf.not_equal), ("string",)),
    "compare": Case(combine_each(tf.less, tf.less_equal, tf.greater, tf.greater_equal), NUMBERS),
    "logic": Case(lambda a, b: [a & b, a | b, ~a, tf.reduce_any(a, 1), tf.reduce_all(b, 1)], ("bool",), width=2),
    "cast": Case(cast_to(*NUMBERS, "bool"), (*NUMBERS, "bool")),
    "cast to int64": Case(cast_to("int64")),
    "cast to float32": Case(cast_to("float32"), ("float64", "uint8", "int16")),
    "gather": Case(gather, INTEGERS),
    "gather columns": Case(lambda a, _: [tf.gather(get_weights(3, 5), a[:, 0], axis=1)[0]], INTEGERS),
    "gather variable": Case(lambda a, _: [tf.gather(tf.Variable(get_weights(5, 4)), a)], INTEGERS),
    "one hot": Case(lambda a, _: [tf.one_hot(a, 5, dtype=dtype) for dtype in NUMBERS], INTEGERS),
    "lookup": Case(look_up, ("string", "int64")),
    "add": Case(lambda a, b: [a + b, a - b, tf.raw_ops.Add(x=b, y=a)], NUMBERS),
    "add several": sum_case(lambda a, b: [tf.add_n([a, b, a]), tf.nn.relu(a + b)]),
    "multiply": Case(combine_each(tf.multiply), NUMBERS),
    "extremum": Case(combine_each(tf.maximum, tf.minimum), NUMBERS),
    "integer modulo": Case(lambda a, _: [a % 7, a % 1], INTEGERS),
    "integer division": Case(lambda a, _: [a // 7, a // 1], ("int32",)),
    "integer sum": Case(reduce_each(tf.reduce_sum), INTEGERS, width=4),
    "integer product": Case(reduce_each(tf.reduce_prod), ("int32",), width=4),
    "divide": Case(combine_each(tf.divide, tf.math.divide_no_nan)),
    "read variable": Case(read_variable),
    "divide by constant": Case(lambda a, _: [a / 3, a / 1e-6]),
    "reciprocal": Case(apply_each(tf.math.reciprocal)),
    "square": Case(lambda a, b: [tf.square(a), b**2.0, tf.math.squared_difference(a, b)]),
    "sign": Case(apply_each(tf.negative, tf.abs)),
    "classify": Case(apply_each(tf.math.is_nan, tf.math.is_finite)),
    "round": Case(apply_each(tf.sign, tf.floor, tf.math.ceil, tf.round)),
    "bucketize": Case(lambda a, _: [tf.raw_ops.Bucketize(input=a, boundaries=[-1.0, 0.0, 0.5, 1e10])]),
    "sqrt": Case(apply_each(tf.sqrt)),
    "rsqrt": Case(apply_each(tf.math.rsqrt)),
    "exp": Case(apply_each(tf.exp)),
    "log": Case(apply_each(tf.math.log)),
    "trigonometry": Case(apply_each(tf.sin, tf.cos), absolute_error=1e-6),
    "rectifiers": Case(apply_each(tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu)),
    "parametric rectifier": Case(lambda a, _: [tf.nn.relu(a) + -get_weights(4) * tf.nn.relu(-a)], width=4),
    "clip": Case(lambda a, _: [tf.maximum(tf.minimum(a, 1), -1), tf.clip_by_value(a, 0, 1)]),
    "sigmoids": Case(apply_each(tf.sigmoid, tf.tanh, tf.nn.softsign, tf.nn.silu)),
    "elu and gelu": Case(lambda a, b: [tf.nn.elu(a), tf.nn.gelu(a), tf.nn.gelu(b, True)], absolute_error=1e-6),
    "gelu from erf": Case(lambda a, _: [0.5 * a * (1.0 + tf.math.erf(a / 2**0.5))], absolute_error=1e-6),
    "selu": Case(apply_each(tf.nn.selu), absolute_error=1e-6),
    "hard swish": Case(lambda a, _: [a * tf.nn.relu6(a + 3) * (1 / 6)], absolute_error=1e-6),
    "softmax": Case(apply_each(tf.nn.softmax), width=4),
    "log softmax": Case(apply_each(tf.nn.log_softmax), width=4, absolute_error=1e-6),
    "l2 normalization": Case(lambda a, _: [tf.math.l2_normalize(a, -1, epsilon=9e-4)], width=4),
    "reduce extremum": Case(reduce_each(tf.reduce_max, tf.reduce_min), NUMBERS, width=4),
    "index of extremum": Case(lambda a, _: [tf.argmax(a, 1), tf.argmin(a, 1), *tf.math.top_k(a, 3)], width=4),
    "sum": sum_case(reduce_each(tf.reduce_sum, tf.reduce_mean)),
    "dense": sum_case(apply_dense),
    "batch matmul": sum_case(lambda a, b: [to_image(a)[..., 0] @ to_image(b)[..., 0]], degree=2),
    "convolution": sum_case(convolve),
    "volume convolution": sum_case(convolve_volume),
    "sequence convolution": sum_case(convolve_sequence, is_sequence=True),
    "batch normalization": sum_case(normalize_batch),
    "layer normalization": Case(normalize_layer, absolute_error=1e-6),
    "max pooling": Case(lambda a, _: [tf.nn.max_pool2d(to_image(a), 2, 1, "SAME")], width=4),
    "average pooling": sum_case(lambda a, _: [tf.nn.avg_pool2d(to_image(a), 2, 1, "SAME")]),
    "resize": sum_case(lambda a, _: [tf.image.resize(to_image(a), [3, 5], name) for name in ("bilinear", "nearest")]),
    "int8 dense": sum_case(apply_dense, 0.05, int8=True),
    "int8 convolution": sum_case(convolve, 0.05, int8=True),
    "int8 gather": Case(lambda a, _: [tf.gather(get_weights(5, 300), a)], ("int32",), absolute_error=0.01, int8=True),
}

"""Randomly composed Keras models. Each takes `x` (floats) and may take `image`, `ids` and `word`."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

VOCABULARY = ["de", "fr", "日本"]
ID_COUNT = 50
COMMON_ACTIVATIONS = ["relu", "relu", "sigmoid", "tanh", "gelu", "swish", "elu", "linear"]
RARE_ACTIVATIONS = [
    *("softmax", "selu", "relu6", "leaky_relu", "softsign", "hard_sigmoid", "hard_silu", "log_softmax"),
    *("exponential", "softplus", "mish", "squareplus", "hard_tanh", "celu", "log_sigmoid"),
]
ELEMENTWISE_FUNCTIONS = [
    *(ops.sin, ops.cos, ops.square, ops.abs, ops.negative, ops.sign, ops.floor),
    lambda x: ops.log(ops.abs(x) + 1e-3),
    lambda x: ops.log1p(ops.abs(x)),
    lambda x: ops.sqrt(ops.abs(x)),
    lambda x: ops.rsqrt(ops.square(x)),
    lambda x: ops.exp(-ops.square(x)),
    lambda x: ops.clip(x, -2, 3),
    lambda x: ops.power(x, 3),
    lambda x: ops.maximum(x, 0.1) / (ops.abs(x) + 1),
    lambda x: ops.divide_no_nan(x, ops.max(ops.abs(x), axis=-1, keepdims=True)),
    lambda x: ops.where(x > 0.5, x, 0.1 * x),
    lambda x: ops.cast(ops.cast(x, "int32"), "float32"),
    lambda x: x * 1e15 * 1e-15,
]


def build_model(random):
    """`random` is a `random.Random`."""
    keras.utils.set_random_seed(random.getrandbits(31))
    inputs = {"x": keras.Input((random.choice([1, 3, 8, 40]),), name="x")}
    branches = [inputs["x"]]
    if random.random() < 0.3:
        branches[0] = layers.Normalization(mean=random.uniform(-1, 1), variance=random.uniform(0.5, 9))(branches[0])
    for add_branch in (_add_image_branch, _add_ids_branch, _add_word_branch):
        if random.random() < 0.25:
            branches.append(add_branch(random, inputs))
    hidden = layers.Concatenate()(branches) if len(branches) > 1 else branches[0]
    for _ in range(random.randint(1, 5)):
        hidden = _add_block(random, hidden)
    head = random.choice(["linear", "sigmoid", "softmax", _choose_activation(random)])
    outputs = {"score": layers.Dense(3 if "softmax" in head else random.choice([1, 3]), head)(hidden)}
    if random.random() < 0.15:
        outputs["label"] = layers.Lambda(lambda logits: tf.argmax(logits, -1), ())(layers.Dense(4)(hidden))
    model = keras.Model(inputs, outputs)
    _randomize_vectors(model, np.random.default_rng(random.getrandbits(31)))
    return model


def _choose_activation(random):
    return random.choice(RARE_ACTIVATIONS if random.random() < 0.2 else COMMON_ACTIVATIONS)


def _add_block(random, hidden):
    def add_dense(units):
        return layers.Dense(units, _choose_activation(random), use_bias=random.random() < 0.8)(hidden)

    match random.choices(["dense", "normalization", "merge", "function"], [4, 2, 2, 2])[0]:
        case "dense":
            return add_dense(random.choice([4, 16, 64]))
        case "normalization":
            kinds = [layers.BatchNormalization, layers.LayerNormalization, layers.UnitNormalization, layers.PReLU]
            return random.choice([*kinds, *kinds[:2], layers.RMSNormalization])()(add_dense(16))
        case "merge":
            merge = random.choice([layers.Add, layers.Multiply, layers.Maximum, layers.Average, layers.Concatenate])
            return merge()([hidden, add_dense(hidden.shape[-1])])
    return random.choice(ELEMENTWISE_FUNCTIONS)(hidden)


def _add_image_branch(random, inputs):
    hidden = inputs["image"] = keras.Input((8, 8, random.choice([1, 3])), name="image")
    for _ in range(random.randint(1, 2)):
        options = {"kernel_size": random.choice([1, 3]), "padding": "same", "activation": _choose_activation(random)}
        convolution = random.choice([layers.Conv2D, layers.Conv2D, layers.SeparableConv2D, layers.Conv2DTranspose])
        hidden = convolution(4, **options)(hidden)
        if random.random() < 0.4:
            hidden = random.choice([layers.BatchNormalization, layers.LayerNormalization])()(hidden)
        hidden = random.choice([layers.MaxPooling2D, layers.AveragePooling2D])(2)(hidden)
    return random.choice([layers.Flatten, layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D])()(hidden)


def _add_ids_branch(random, inputs):
    inputs["ids"] = keras.Input((5,), dtype=random.choice(["int32", "int64", "float32"]), name="ids")
    hidden = layers.Embedding(ID_COUNT, 8)(inputs["ids"])
    if random.random() < 0.3:
        hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 4)(hidden, hidden))
    if random.random() < 0.3:
        hidden = layers.Conv1D(4, 2, activation=_choose_activation(random))(hidden)
    return random.choice([layers.Flatten, layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D])()(hidden)


def _add_word_branch(random, inputs):
    inputs["word"] = keras.Input((1,), dtype="string", name="word")
    ids = layers.StringLookup(vocabulary=VOCABULARY)(inputs["word"])
    return layers.Flatten()(layers.Embedding(len(VOCABULARY) + 1, 4)(ids))


def _randomize_vectors(model, generator):
    """Biases and normalization statistics start as 0 or 1, which the converter would fold away."""
    for weight in model.weights:
        if weight.name in ("bias", "beta", "gamma", "scale", "alpha", "moving_mean", "moving_variance"):
            weight.assign(weight + generator.uniform(-0.3, 0.3, weight.shape).astype(np.float32))

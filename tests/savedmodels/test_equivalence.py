"""Whichever engine validation selects, rows unlike the sample's get TensorFlow's result."""

import pickle
import subprocess
import sys

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from keras import layers

from benchmarks.models import MODELS
from model_registry.savedmodel import converter
from model_registry.savedmodel.engine import Raised
from model_registry.savedmodel.guards import GUARDS_FILE, GuardConfig
from model_registry.savedmodel.probes import run_rows
from tests import models
from tests.random_models import EagerEngine, check_model, to_record_batch
from tests.savedmodels.in_process import validate_and_load

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (2, 8)).astype(np.float32)
SAMPLE = {"x": np.random.default_rng(1).uniform(0.5, 2, (64, 2)).astype(np.float32)}
MAGNITUDES = [0, 1e-30, 1e-3, 20, 88.5, 500, 3e9, 1e15, 1e20, 1e30, 3.4e38]
WIDE_ROWS = {"x": np.array([[sign * value, other] for value in MAGNITUDES for sign in (1, -1) for other in (1, value)])}
WIDE_ROWS["x"] = WIDE_ROWS["x"].astype(np.float32)


@pytest.fixture
def validate(tmp_path):
    """Export `function(x)` to `model` and validate it."""

    def run(function, sample=SAMPLE, shape=(None, 2), **recipe):
        models.export(tmp_path / "model", lambda x: {"score": function(x)}, x=(sample["x"][0].dtype.name, shape))
        return validate_and_load(
            tmp_path / "model", tmp_path / "built", pa.record_batch({"x": list(sample["x"])}), **recipe
        )

    return run


def assert_matches_tensorflow(model, directory, inputs):
    """Score each row alone, as one row outside LiteRT's domain sends its whole call to TensorFlow."""
    batch = to_record_batch(inputs)
    for row, expected in enumerate(run_rows(EagerEngine(directory), inputs, fixed_batch=1)):
        scores = model.score(batch.slice(row, 1)).outputs["score"].to_pylist()
        if isinstance(expected, Raised) or not np.isfinite(expected["score"]).all():
            assert scores == [], inputs["x"][row]
        else:
            np.testing.assert_allclose(np.ravel(scores), expected["score"].ravel(), 1e-5, 1e-5, err_msg=str(row))


def normalize_layer(x):
    mean, variance = tf.nn.moments(x @ WEIGHTS, [1], keepdims=True)
    return tf.nn.batch_normalization(x @ WEIGHTS, mean, variance, None, None, 1e-3)


GUARDED_FUNCTIONS = {
    "sin": tf.sin,
    "cast": lambda x: tf.cast(x, tf.int32),
    "exp and log": lambda x: tf.math.log(tf.exp(x) + 1),
    "NaN into relu": lambda x: tf.nn.relu(tf.sqrt(x) @ WEIGHTS),
    "overflow into tanh": lambda x: tf.tanh(tf.nn.relu(x @ (9 * WEIGHTS)) @ WEIGHTS.T),
    "layer normalization": normalize_layer,
    "cast into gather": lambda x: tf.gather(WEIGHTS[0], tf.maximum(tf.cast(x, tf.int32), 0)),
}


@pytest.mark.parametrize("name", GUARDED_FUNCTIONS)
def test_rows_outside_an_operators_domain_get_tensorflows_result(validate, tmp_path, name):
    build, model = validate(GUARDED_FUNCTIONS[name])
    assert build.engine == "litert", build.details["note"]
    assert_matches_tensorflow(model, tmp_path / "model", WIDE_ROWS)


UNSUPPORTED_FUNCTIONS = {
    "allowlist: Softplus(float32)": tf.nn.softplus,
    "allowlist: Log1p(float32)": tf.math.log1p,
    "Tanh(float64)": lambda x: tf.tanh(tf.cast(x, tf.float64)),
    "Cast(float32->float16)": lambda x: tf.cast(x, tf.float16),
    "converts to operators that are not on the allowlist: POW": lambda x: x**2.5,
    "divisor of its FLOOR_MOD depends on a row's values": lambda x: 7 % tf.cast(x + 1, tf.int32),
    "divisor of its FLOOR_MOD is not a positive": lambda x: tf.cast(x, tf.int32) % -3,
    "its MUL may overflow": lambda x: x * 1e30,
    "its GREATER needs each nonzero magnitude": lambda x: x > 1e-40,
    "64 sampled rows are outside its domain (SIN needs": lambda x: tf.sin(x * 1e6),
}


@pytest.mark.parametrize("cause", UNSUPPORTED_FUNCTIONS)
def test_tensorflow_serves_an_unsupported_operator_and_the_note_names_it(validate, tmp_path, cause):
    build, model = validate(UNSUPPORTED_FUNCTIONS[cause])
    assert (build.engine, list((tmp_path / "built").iterdir())) == ("tensorflow", [])
    assert cause in build.details["note"]
    assert_matches_tensorflow(model, tmp_path / "model", WIDE_ROWS)


@pytest.mark.parametrize(
    ("converted_function", "cause"),
    [
        (lambda x: tf.minimum(x, 88.376), "the float value 100.0: output 'score' is 88.376, not 100.0"),
        (lambda x: tf.concat([x[:, :1], tf.maximum(x[:, 1:], -1e9)], 1), "the float value -3000000000.0"),
        (lambda x: x * tf.where(x > 1e5, 1.001, 1.0), "the float value 1000000.0"),
    ],
    ids=["cap", "one negative input", "0.1%"],
)
def test_probes_find_a_difference_that_the_sample_lacks(validate, tmp_path, monkeypatch, converted_function, cause):
    models.export(tmp_path / "other", lambda x: {"score": converted_function(x)}, x=("float32", [None, 2]))
    read_graph = converter.Graph.read
    monkeypatch.setattr(
        converter, "Graph", type("Graph", (), {"read": lambda _, *args: read_graph(tmp_path / "other", *args)})
    )
    build, _ = validate(lambda x: x + 0.0)
    assert (build.engine, cause in build.details["note"]) == ("tensorflow", True), build.details["note"]


def test_probes_find_an_overflow_that_the_converter_folds_away(validate, tmp_path):
    _, model = validate(lambda x: x * 1e25 * 1e-25)
    assert_matches_tensorflow(model, tmp_path / "model", WIDE_ROWS)


def test_a_sequence_that_is_too_short_for_tensorflow_is_rejected(validate):
    _, model = validate(lambda x: x[:, 1] + 1, shape=(None, None))
    scored = model.score(pa.record_batch({"x": [[1.0], [1.0, 2.0], []]}))
    assert scored.reasons.is_valid().to_pylist() == [True, False, True]


def test_a_sequence_that_a_convolution_makes_empty_gets_tensorflows_result(validate, tmp_path):
    def convolve(x):
        return tf.tanh(
            tf.reduce_mean(tf.nn.conv1d(tf.expand_dims(x, 2), np.ones((13, 1, 2), np.float32), 1, "VALID"), 1)
        )

    sample = {"x": np.ones((8, 20), np.float32)}
    build, model = validate(convolve, sample, shape=(None, None))
    assert build.engine == "litert", build.details["note"]
    for length in (11, 12, 13):
        assert_matches_tensorflow(model, tmp_path / "model", {"x": sample["x"][:1, :length]})


def test_an_empty_sequence_gets_tensorflows_result(validate):
    build, model = validate(lambda x: tf.reduce_sum(x, axis=1) + 1, shape=(None, None))
    assert build.engine == "litert", build.details["note"]
    assert model.score(pa.record_batch({"x": [[], [2.0]]})).outputs["score"].to_pylist() == [1, 3]


def test_outliers_in_the_sample_do_not_disable_litert(validate):
    sample = {"x": np.concatenate([SAMPLE["x"], np.full((8, 2), 1e30, np.float32)])}
    build, _ = validate(normalize_layer, sample)
    assert build.engine == "litert", build.details["note"]


def score_in_new_process(build, directory, batch):
    """Return which rows were rejected, and whether that process imported TensorFlow."""
    program = (
        "import pickle, sys; from model_registry.savedmodel import scorer\n"
        "build, directory, batch = pickle.load(sys.stdin.buffer)\n"
        "rejected = scorer.load(directory, build, 1, None, None).score(batch).reasons.is_valid().to_pylist()\n"
        "pickle.dump((rejected, 'tensorflow' in sys.modules), sys.stdout.buffer)"
    )
    request = pickle.dumps((build, directory, batch))
    return pickle.loads(
        subprocess.run([sys.executable, "-c", program], input=request, capture_output=True, check=True).stdout
    )


def test_a_bad_id_and_a_handled_nan_need_no_tensorflow(validate, tmp_path):
    def embed(x):
        filled = tf.where(tf.math.is_nan(x), 0.0, x)
        return tf.gather(WEIGHTS.T, tf.cast(filled[:, 0], tf.int32)) * filled

    build, _ = validate(embed, allow_missing=["x"])
    batch = pa.record_batch({"x": [[1.0, None], [8.0, 1.0], [-1.0, 1.0], [7.0, 1e9]]})
    assert score_in_new_process(build, tmp_path / "built", batch) == ([False, True, True, False], False)


def test_a_model_that_was_compiled_without_guards_still_loads(validate, tmp_path):
    build, _ = validate(lambda x: x @ WEIGHTS)
    (tmp_path / "built" / GUARDS_FILE).unlink()
    assert score_in_new_process(build, tmp_path / "built", to_record_batch(SAMPLE)) == ([False] * 64, False)


def build_dense_model():
    hidden = inputs = keras.Input((6,), name="x")
    hidden = layers.Normalization(mean=1.0, variance=4.0)(hidden)
    for activation in ("relu", "gelu", "swish", "elu", "tanh", "sigmoid"):
        hidden = layers.Dropout(0.1)(layers.BatchNormalization()(layers.Dense(32, activation)(hidden)))
    return keras.Model(inputs, layers.Dense(3, "softmax")(layers.LayerNormalization()(hidden)))


def build_deep_regression_model():
    hidden = inputs = keras.Input((1,), name="x")
    for _ in range(30):
        hidden = layers.Dense(64, "relu", kernel_initializer="he_normal")(hidden)
    return keras.Model(inputs, layers.Dense(1)(hidden))


def build_convolutional_model():
    inputs = keras.Input((16, 16, 3), name="x")
    hidden = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(8, 3, strides=2)(layers.ZeroPadding2D()(inputs))))
    hidden = layers.MaxPooling2D()(hidden + layers.SeparableConv2D(8, 3, padding="same", activation="swish")(hidden))
    hidden = layers.Conv2D(8, 2, dilation_rate=2, padding="same")(layers.GroupNormalization(2)(hidden))
    return keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.GlobalMaxPool2D()(layers.AveragePooling2D(2)(hidden))))


def build_embedding_model():
    inputs = keras.Input((6,), name="x")
    hidden = layers.Embedding(10, 8, mask_zero=True)(inputs)
    hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 4)(hidden, hidden))
    return keras.Model(inputs, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


@pytest.mark.parametrize(
    "build_model",
    [
        *(build_dense_model, build_convolutional_model, build_embedding_model),
        pytest.param(build_deep_regression_model, marks=pytest.mark.long),
    ],
)
def test_ordinary_models_stay_on_litert(tmp_path, build_model):
    keras.utils.set_random_seed(0)
    model = build_model()
    model.export(str(tmp_path / "model"), verbose=False)
    sample = {"x": np.random.default_rng(0).uniform(0, 3, (64, *model.input.shape[1:]))}
    build, _ = validate_and_load(tmp_path / "model", tmp_path / "built", to_record_batch(sample))
    assert build.engine == "litert", build.details["note"]


@pytest.mark.parametrize(
    "name", ["wide", *(pytest.param(name, marks=pytest.mark.long) for name in ("lookups", "example", "items"))]
)
def test_benchmark_models_stay_on_litert_with_guards_only_on_features_and_ids(tmp_path, name):
    """tests/test_examples.py covers the two that are trained."""
    keras.utils.set_random_seed(0)
    benchmark = MODELS[name]
    benchmark.export(tmp_path / "model")
    sample = benchmark.make_rows(0, 256).combine_chunks().to_batches()[0]
    build, _ = validate_and_load(tmp_path / "model", tmp_path / "built", sample, **benchmark.settings)
    assert build.engine == "litert", build.details["note"]
    assert sum(not guard.is_index for guard in GuardConfig.read_from(tmp_path / "built").guards) == 1


@pytest.mark.parametrize("seed", [0, 1, 7])
def test_random_models_match_tensorflow_on_wide_inputs(tmp_path, seed):
    report = check_model(seed, tmp_path)
    assert (report.engine, report.mismatches, report.session_differences) == ("litert", [], [])
    assert report.litert_row_count > 100


def test_subnormal_intermediate_values_are_flushed_as_in_eager_tensorflow(validate, tmp_path):
    _, model = validate(lambda x: tf.math.log(tf.exp(-x) * 1e-3))
    assert_matches_tensorflow(model, tmp_path / "model", {"x": np.array([[1, 1], [85, 1]], np.float32)})


def test_a_root_of_a_gelu_stays_on_tensorflow(validate):
    build, _ = validate(lambda x: tf.sqrt(tf.abs(keras.activations.gelu(x @ WEIGHTS))))
    assert (build.engine, "SQRT magnifies" in build.details["note"]) == ("tensorflow", True)

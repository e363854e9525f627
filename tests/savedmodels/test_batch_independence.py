"""A score that depends on anything but its own row is refused on a sample of any size."""

import numpy as np
import pytest

from model_registry.model import Inconclusive, Refused
from tests import models
from tests.savedmodels.exports import examples, validate

MANY_VALUES = np.random.default_rng(0).uniform(1, 2, 300).tolist()
SAMPLES = {"one row": [1.5], "zero": [0.0], "two rows": [1.0, 2.0], "identical": [3.0] * 40, "many": MANY_VALUES}
REFUSAL = "depends on its batch or on chance"


def export_scalar_function(directory, function, batch_size=None):
    import tensorflow as tf

    def serve(a):
        outputs = function(tf, a)
        return outputs if isinstance(outputs, dict) else {"score": outputs}

    models.export(directory, serve, a=("float32", [batch_size]))


def get_batch_size(tf, a):
    return tf.cast(tf.size(a), tf.float32)


DEPENDENT_FUNCTIONS = {
    "centered": lambda tf, a: a - tf.reduce_mean(a),
    "label": lambda tf, a: a > tf.reduce_mean(a),
    "weak": lambda tf, a: a + 1e-6 * tf.reduce_mean(a),
    "large offset": lambda tf, a: 1e5 + a - tf.reduce_mean(a),
    "beside a large output": lambda tf, a: {"large": 1e6 * a + 1e6, "small": a / get_batch_size(tf, a) + 1},
    "only with outliers": lambda tf, a: tf.clip_by_norm(a, 500.0),
    "only in large batches": lambda tf, a: tf.where(tf.size(a) > 150, a + 1, a),
    "index": lambda tf, a: a + tf.cumsum(tf.ones_like(a)),
    "previous row": lambda tf, a: tf.roll(a, 1, 0),
    "imputed": lambda tf, a: tf.where(a == -1, tf.reduce_mean(a), a),
    "weak noise": lambda tf, a: a + tf.random.normal(tf.shape(a), stddev=1e-3),
    "dropout": lambda tf, a: tf.nn.dropout(a, 0.5),
}


@pytest.mark.parametrize("name", DEPENDENT_FUNCTIONS)
def test_batch_dependence_is_refused_on_every_sample(folder, name):
    export_scalar_function(folder, DEPENDENT_FUNCTIONS[name])
    for values in SAMPLES.values():
        with pytest.raises(Refused, match=REFUSAL):
            validate(folder, {"a": values})


def test_dependence_that_only_one_sampled_row_shows_is_refused(folder):
    export_scalar_function(folder, lambda tf, a: tf.where(a == 1.25, tf.reduce_mean(a), a))
    with pytest.raises(Refused, match="with the other rows in the batch"):
        validate(folder, {"a": [*MANY_VALUES[:101], 1.25, *MANY_VALUES[101:]]})


def test_imputing_a_missing_value_from_the_batch_is_refused(folder):
    def impute(tf, a):
        return tf.where(tf.math.is_nan(a), tf.reduce_sum(tf.where(tf.math.is_nan(a), 0.0, a)), a)

    export_scalar_function(folder, impute)
    validate(folder, {"a": [1.0]})
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"a": [1.0]}, allow_missing="a")


def test_dependence_within_a_fixed_batch_is_refused(folder):
    export_scalar_function(folder, DEPENDENT_FUNCTIONS["centered"], batch_size=5)
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"a": [1.0]})


def test_state_that_a_call_updates_is_refused(folder):
    import tensorflow as tf

    call_count = tf.Variable(0.0)
    models.export(folder, lambda a: {"score": a + 1e-4 * call_count.assign_add(1)}, [call_count], a=("float32", [None]))
    with pytest.raises(Refused, match="when the same batch is scored again"):
        validate(folder, {"a": [1.0]})


def test_dependence_is_refused_when_no_two_sampled_sequences_have_one_length(folder):
    import tensorflow as tf

    models.export(folder, lambda a: {"score": tf.reduce_sum(a, 1) - tf.reduce_max(a)}, a=("float32", [None, None]))
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"a": [[1.0] * length for length in range(1, 30)]})


def test_dependence_behind_a_lookup_table_is_refused_on_one_unknown_word(folder):
    import tensorflow as tf

    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["de", "fr"], [1.0, 2.0]), 0.0)
    models.export(folder, lambda a: {"score": table[a] - tf.reduce_mean(table[a])}, [table], a=("string", [None]))
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"a": ["unknown"]})


def test_an_input_that_cannot_vary_does_not_keep_the_others_from_varying(folder):
    import tensorflow as tf

    def serve(a, b):
        tf.debugging.assert_equal(a, 7.0)
        return {"score": b - tf.reduce_mean(b)}

    models.export(folder, serve)
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"a": [7.0], "b": [1.0]})


def test_validation_is_inconclusive_if_no_distinct_row_can_be_derived(folder):
    import pyarrow as pa
    import tensorflow as tf

    def serve(record):
        a = tf.io.parse_example(record, {"a": tf.io.FixedLenFeature([], tf.float32)})["a"]
        return {"score": a - tf.reduce_mean(a)}

    models.export(folder, serve, record=("string", [None]))
    with pytest.raises(Inconclusive, match="input 'record' has one value in the sample"):
        validate(folder, {"record": examples(pa.record_batch({"a": [1.0] * 40}))})
    with pytest.raises(Refused, match=REFUSAL):
        validate(folder, {"record": examples(pa.record_batch({"a": [1.0, 2.0]}))})


def test_a_model_with_restricted_inputs_passes_on_one_row(folder):
    import tensorflow as tf

    def serve(amount, item, flag, text):
        embedded = tf.gather(tf.constant([0.5, 1.5]), tf.cast(item, tf.int32))
        score = tf.math.log(amount) * embedded + tf.cast(flag, tf.float32)
        return {"score": score, "parsed": tf.strings.to_number(text)}

    shapes = {"amount": "float32", "item": "uint8", "flag": "bool", "text": "string"}
    models.export(folder, serve, **{name: (dtype, [None]) for name, dtype in shapes.items()})
    reference = validate(folder, {"amount": [1.0], "item": [1], "flag": [True], "text": ["2.5"]})
    assert reference.scored.outputs.to_pydict() == {"parsed": [[2.5]], "score": [[1.0]]}


@pytest.mark.parametrize(("policy", "scale"), [("float32", 1), ("float32", 1e5), ("mixed_bfloat16", 1)])
def test_rounding_is_not_batch_dependence(folder, policy, scale):
    import keras

    keras.utils.set_random_seed(0)
    hidden = x = keras.Input((37,), name="x")
    for units, activation in [(129, "relu"), (65, "relu"), (3, "softmax")]:
        hidden = keras.layers.Dense(units, activation, dtype=policy)(hidden)
    keras.Model(x, hidden).export(str(folder), verbose=False)
    values = np.random.default_rng(0).standard_normal((500, 37)) * scale
    for row_count in (1, 500):
        assert validate(folder, {"x": list(values[:row_count])}).good_rows.num_rows == row_count


def export_text_model(directory, library, mask_zero=False, **vectorization):
    keras = __import__(library)
    keras.utils.set_random_seed(0)
    text = keras.Input((1,), dtype="string", name="text")
    ids = keras.layers.TextVectorization(vocabulary=["good", "bad", "film"], **vectorization)(text)
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(5, 4, mask_zero=mask_zero)(ids))
    model = keras.Model(text, {"score": keras.layers.Dense(1, name="score")(pooled)})
    model.export(str(directory), verbose=False) if library == "keras" else model.save(str(directory))


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_padding_to_the_longest_text_is_refused_by_name(folder, library):
    export_text_model(folder, library)
    with pytest.raises(Refused, match=r"pads each row to the longest .* output_sequence_length"):
        validate(folder, {"text": ["good film"]})


@pytest.mark.parametrize("options", [{"output_sequence_length": 4}, {"mask_zero": True}], ids=["fixed", "masked"])
def test_text_whose_padding_has_no_effect_is_scored(folder, options):
    export_text_model(folder, "keras", **options)
    texts = ["good film", "bad", "a bad bad film"]
    expected = [models.signature(folder)(text=[[text]])["score"][0] for text in texts]
    np.testing.assert_allclose(validate(folder, {"text": texts}).scored.outputs["score"].to_pylist(), expected, 1e-5)

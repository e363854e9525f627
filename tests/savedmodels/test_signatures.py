"""Less common signatures are scored as TensorFlow scores them, or are refused with their cause."""

import errno
import os

import numpy as np
import pyarrow as pa
import pytest

from model_registry.model import Inconclusive, Misfit, Refused
from model_registry.reasons import OUT_OF_MEMORY
from model_registry.savedmodel.describing import describe
from tests import models
from tests.savedmodels import in_process
from tests.savedmodels.exports import assert_scores, edit_proto, save_tf1, tf1_graph, validate

X = np.random.default_rng(0).standard_normal((20, 3), np.float32)
ROWS = pa.record_batch({"x": X.tolist()})


def save_tf1_signature(v1, session, directory, inputs, outputs):
    save_tf1(v1, session, directory, {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)})


def score_rows(validate_and_load, directory, rows, **settings):
    return validate_and_load(directory, rows, **settings)[1].score(rows).outputs


@pytest.mark.parametrize("shape", [[], None], ids=["scalar", "unknown rank"])
def test_tf1_scalars_with_defaults_need_no_column(folder, uncompiled, shape):
    with tf1_graph() as (v1, session):
        x, keep_prob = v1.placeholder("float32", [None, 3]), v1.placeholder_with_default(1.0, shape)
        training = v1.placeholder_with_default(False, [])
        y = v1.cond(training, lambda: x - v1.reduce_mean(x), lambda: 2 * v1.nn.dropout(x, keep_prob=keep_prob))
        save_tf1_signature(v1, session, folder, {"x": x, "keep_prob": keep_prob, "training": training}, {"y": y})
        expected = session.run({"y": y}, {x: X})
    assert [tensor.name for tensor in describe(folder).inputs] == ["x"]
    assert_scores(score_rows(uncompiled, folder, ROWS), expected)


@pytest.mark.parametrize("is_tensor", [True, False], ids=["tensor", "Python number"])
def test_a_tf2_default_applies_unless_a_column_feeds_the_scalar(folder, is_tensor):
    import tensorflow as tf

    default = tf.constant(2.0) if is_tensor else 2
    models.export(folder, lambda x, k=default: {"y": x * k}, x=("float32", [None, 3]), factor=("float32", []))
    assert_scores(validate(folder, {"x": X.tolist()}).scored.outputs, {"y": 2 * X})
    scored = validate(folder, {"x": X.tolist(), "factor": np.arange(20)}).scored
    assert_scores(scored.outputs, {"y": X * np.arange(20)[:, np.newaxis]})


def test_a_scalar_without_a_default_needs_a_column(folder):
    models.export(folder, lambda x, factor: {"y": x * factor}, x=("float32", [20, 3]), factor=("float32", []))
    with pytest.raises(Misfit, match="needs input 'factor'"):
        validate(folder, {"x": X.tolist()})
    with pytest.raises(Refused, match="'factor' is a scalar, but its other inputs take 20 rows"):
        validate(folder, {"x": X.tolist(), "factor": [1] * 20})


def test_a_signature_of_scalars_is_called_for_each_row(folder, uncompiled):
    import tensorflow as tf

    def serve(text, count):
        return {"joined": text + "\0", "pair": tf.stack([count, -count]), "words": tf.strings.split(text)}

    models.export(folder, serve, text=("string", []), count=("int64", []))
    model = uncompiled(folder, pa.record_batch({"text": ["a"], "count": [1]}))[1]
    scored = model.score(pa.record_batch({"text": ["b", "c d", "e"], "count": [2, 3, 4]}))
    assert scored.outputs.to_pydict() == {"joined": ["b\0", "e\0"], "pair": [[2, -2], [4, -4]], "words": ["b", "e"]}
    assert scored.reasons[1].as_py() == "output 'words' does not hold one value: it holds 2"


def test_a_signature_that_parses_one_example_takes_its_features_from_columns(folder, uncompiled):
    import tensorflow as tf

    def serve(record):
        return {"y": 2 * tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature([3], tf.float32)})["x"]}

    models.export(folder, serve, record=("string", []))
    assert_scores(score_rows(uncompiled, folder, ROWS), {"y": 2 * X})


def test_a_squeezed_output_is_scored_in_a_batch_of_one_row_too(folder):
    import tensorflow as tf

    def serve(x):
        return {"first": tf.squeeze(x[:, :1]), "all": tf.squeeze(x + 1)}

    models.export(folder, serve, x=("float32", [None, 3]))
    model = in_process.validate_and_load(folder, folder.parent / "built", ROWS)[1]
    for row_count in (1, 20):
        expected = {"first": X[:row_count, 0], "all": X[:row_count] + 1}
        assert_scores(model.score(ROWS.slice(0, row_count)).outputs, expected)


@pytest.mark.parametrize("fields", [["tensor_shape"], ["tensor_shape", "dtype"]], ids=["shape", "shape and dtype"])
def test_what_a_tf1_signature_omits_is_taken_from_the_graph(folder, uncompiled, fields):
    with tf1_graph() as (v1, session):
        x = v1.placeholder("float32", [None, 3, 1])
        y = v1.reduce_sum(x * v1.get_variable("w", [3, 2], use_resource=False), axis=1)
        save_tf1_signature(v1, session, folder, {"x": x}, {"y": y})
        expected = session.run({"y": y}, {x: X[..., np.newaxis]})

    def edit(saved_model):
        signature = saved_model.meta_graphs[0].signature_def["serving_default"]
        for field in fields:
            signature.inputs["x"].ClearField(field)
            signature.outputs["y"].ClearField(field)

    edit_proto(folder / "saved_model.pb", edit)
    assert_scores(score_rows(uncompiled, folder, ROWS), expected)


def test_bfloat16_is_fed_from_and_written_as_float32(folder):
    import tensorflow as tf

    models.export(folder, lambda x: {"y": x * x}, x=("bfloat16", [None, 3]))
    outputs = in_process.validate_and_load(folder, folder.parent / "built", ROWS)[1].score(ROWS).outputs
    expected = models.signature(folder)(x=tf.cast(X, tf.bfloat16))["y"].astype(np.float32)
    assert (outputs.schema.types, outputs["y"].to_pylist()) == ([pa.list_(pa.float32())], expected.tolist())


def test_keras3_written_by_saved_model_save_compiles_with_its_own_weights(folder):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dense(3),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(3),
    ]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.set_weights([np.random.default_rng(index).random(w.shape) for index, w in enumerate(model.get_weights())])
    tf.saved_model.save(model, str(folder))
    build, scorer = in_process.validate_and_load(folder, folder.parent / "built", ROWS, inputs={"inputs": "x"})
    assert build.engine == "litert", build.details["note"]
    assert_scores(scorer.score(ROWS).outputs, {"output_0": model(X).numpy()})


def test_a_custom_operator_is_refused_by_name(folder):
    import tensorflow as tf

    def edit(saved_model):
        for function in saved_model.meta_graphs[0].graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("StringLower", "CaseFoldUTF8")

    models.export(folder, lambda text: {"y": tf.strings.lower(text)}, text=("string", [None]))
    edit_proto(folder / "saved_model.pb", edit)
    with pytest.raises(Refused, match=r"does not include: CaseFoldUTF8\. Custom operator"):
        validate(folder, {"text": ["A"]})


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_a_composite_input_is_refused_with_a_remedy_that_works(tmp_path, kind):
    import tensorflow as tf

    spec, convert, reduce = {
        "ragged": (tf.RaggedTensorSpec, tf.RaggedTensor.from_tensor, tf.reduce_sum),
        "sparse": (tf.SparseTensorSpec, tf.sparse.from_dense, tf.sparse.reduce_sum),
    }[kind]
    module = tf.Module()
    module.serve = tf.function(lambda x: {"y": reduce(x, 1)}, input_signature=[spec([None, None])], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "composite"), signatures=module.serve)
    columns = {"x": [[1.0, 2.0], [4.0], [5.0, 0.0, 6.0]]}
    with pytest.raises(Refused, match=f"takes a {kind} tensor. Export a signature that takes a dense tensor"):
        validate(tmp_path / "composite", columns)
    models.export(tmp_path / "dense", lambda x: module.serve(convert(x)), [module], x=("float32", [None, None]))
    assert validate(tmp_path / "dense", columns).scored.outputs["y"].to_pylist() == [[3], [4], [11]]


def test_a_row_that_exhausts_memory_is_rejected_alone_and_makes_validation_inconclusive(folder, uncompiled):
    import tensorflow as tf

    def serve(a):
        # A petabyte is beyond the address space, so the allocation fails at once.
        size = tf.where(tf.reduce_any(a == 13), tf.constant(2**48, tf.int64), 1)
        return {"y": a * tf.reduce_max(tf.fill([size], 2.0))}

    models.export(folder, serve, a=("float32", [None]))
    rows = pa.record_batch({"a": [1.0, 13.0, 3.0]})
    scored = uncompiled(folder, rows.slice(0, 1))[1].score(rows)
    assert scored.outputs["y"].to_pylist() == [2, 6]
    assert scored.reasons[1].as_py().startswith(f"{OUT_OF_MEMORY}: ")
    with pytest.raises(Inconclusive, match="Out of memory"):
        uncompiled(folder, rows)


@pytest.mark.parametrize("kind", ["ENOSPC", "EMFILE", "MemoryError", "TensorFlow EIO", "TensorFlow OOM"])
def test_a_failure_of_the_machine_while_loading_is_inconclusive(saved, uncompiled, monkeypatch, kind):
    import tensorflow as tf

    def fail(*_):
        raise {
            "ENOSPC": OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
            "EMFILE": OSError(errno.EMFILE, os.strerror(errno.EMFILE)),
            "MemoryError": MemoryError(),
            "TensorFlow EIO": tf.errors.UnknownError(None, None, f"variables.index; {os.strerror(errno.EIO)}"),
            "TensorFlow OOM": tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"),
        }[kind]

    directory = saved("linear", 2.0)
    monkeypatch.setattr(tf.train, "load_checkpoint", fail)
    with pytest.raises(Inconclusive):
        uncompiled(directory, pa.record_batch({"a": [1.0], "b": [1.0]}))

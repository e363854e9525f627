"""Each way of exporting a SavedModel scores as TensorFlow does."""

import numpy as np
import pyarrow as pa
import pytest

from model_registry.model import Misfit, Refused
from model_registry.savedmodel.describing import describe
from tests import models
from tests.savedmodels.exports import assert_scores, examples, save_tf1, tf1_graph

X = np.random.default_rng(0).standard_normal((60, 3), np.float32)
WORDS = [f"word{index}" for index in range(19)] + ["日本"]
TEXTS = (WORDS + ["unseen"] * 10) * 2
ROWS = pa.record_batch({"x": X.tolist(), "word": TEXTS, "count": np.arange(60) - 5})


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(WORDS))
    return str(tmp_path / "words.txt")


def assert_cut_vocabulary_is_refused(vet, folder, **recipe):
    (folder / "assets" / "words.txt").write_text("\n".join(WORDS[:12]) + "\n")
    with pytest.raises(Refused, match=r"vocabulary words.txt has 12 lines, but .* appears truncated"):
        vet(folder, ROWS, **recipe)


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_keras_with_a_vocabulary_file(library, folder, vocabulary, vet_and_load):
    keras = __import__(library)
    keras.utils.set_random_seed(0)
    x, word = keras.Input((3,), name="x"), keras.Input((1,), dtype="string", name="word")
    lookup = keras.layers.StringLookup(vocabulary=vocabulary)
    embedded = keras.layers.Flatten()(keras.layers.Embedding(lookup.vocabulary_size(), 4)(lookup(word)))
    hidden = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(keras.layers.Concatenate()([x, embedded])))
    trained = keras.Model({"x": x, "word": word}, {"classes": keras.layers.Dense(3, "softmax")(hidden)})
    if library == "keras":
        trained.export(str(folder), verbose=False)
    else:
        trained.save(str(folder))
    build, model = vet_and_load(folder, ROWS)
    assert build.engine == "litert", build.details["note"]
    assert_scores(model.score(ROWS).outputs, models.signature(folder)(x=X, word=[[text] for text in TEXTS]))
    assert_cut_vocabulary_is_refused(vet_and_load, folder)


def test_spare_embedding_rows_can_be_declared(folder, vocabulary, uncompiled):
    import tensorflow as tf

    words = tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1)
    table, weights = tf.lookup.StaticVocabularyTable(words, 10), tf.Variable(tf.random.normal([30, 2]))
    serve = lambda word: {"score": tf.gather(weights, table.lookup(word))}  # noqa: E731
    models.export(folder, serve, [table, weights], word=("string", [None]))
    assert_scores(uncompiled(folder, ROWS)[1].score(ROWS).outputs, models.signature(folder)(word=TEXTS))
    assert_cut_vocabulary_is_refused(uncompiled, folder)
    model = uncompiled(folder, ROWS, check_vocabulary=False)[1]
    assert_scores(model.score(ROWS).outputs, models.signature(folder)(word=TEXTS))


def test_a_module_with_named_signatures_and_every_type(folder, uncompiled):
    import tensorflow as tf

    def typed(flag, count, word):
        return {"odd": tf.math.logical_xor(flag, count % 2 == 1), "next": count + 1, "loud": tf.strings.upper(word)}

    specs = [tf.TensorSpec([None], dtype) for dtype in (tf.bool, tf.int16, tf.string)]
    module = tf.Module()
    module.typed = tf.function(typed, input_signature=specs)
    tf.saved_model.save(module, str(folder), signatures={"typed": module.typed})
    batch = ROWS.append_column("flag", pa.array(X[:, 0] > 0))
    expected = typed(X[:, 0] > 0, tf.range(-5, 55, dtype=tf.int32), TEXTS)
    outputs = uncompiled(folder, batch, signature="typed")[1].score(batch).outputs
    assert outputs.to_pydict() == {
        name: [each.decode() if name == "loud" else each for each in value.numpy().tolist()]
        for name, value in expected.items()
    }
    assert outputs.schema.types == [pa.string(), pa.int16(), pa.bool_()]
    with pytest.raises(Refused, match=r"no signature 'serving_default', only \['typed'\]"):
        describe(folder)


def test_tf1_with_ref_variables_and_tags(folder, vet_and_load):
    with tf1_graph() as (v1, session):
        x = v1.placeholder("float32", [None, 3])
        y = v1.sigmoid(x @ v1.get_variable("w", [3, 2], use_resource=False))
        signatures = {"predict": v1.saved_model.predict_signature_def({"in/x:0": x}, {"y": y})}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve", "cpu"], signatures)
        builder.save()
        expected = session.run({"y": y}, {x: X})
    recipe = {"signature": "predict", "inputs": {"in/x:0": "x"}}
    build, model = vet_and_load(folder, ROWS, tags=["cpu", "serve"], **recipe)
    assert build.engine == "litert", build.details["note"]
    assert_scores(model.score(ROWS).outputs, expected)
    with pytest.raises(Refused, match=r"no graph tagged \['serve'\], only \[\['train'\], \['cpu', 'serve'\]\]"):
        vet_and_load(folder, ROWS, **recipe)


@pytest.mark.parametrize("main_op", [True, False])
def test_an_estimators_classify_regress_and_predict(main_op, folder, vocabulary, uncompiled):
    with tf1_graph() as (v1, session):
        serialized = v1.placeholder("string", [None], name="input_example_tensor")
        spec = {"x": v1.FixedLenFeature([3], "float32"), "word": v1.VarLenFeature("string")}
        parsed = v1.parse_example(serialized, spec)
        table = v1.lookup.StaticHashTable(v1.lookup.TextFileInitializer(vocabulary, "string", -2, "int64", -1), 20)
        embedding = v1.get_variable("embedding", [21, 3], use_resource=False)
        logits = parsed["x"] + v1.gather(embedding, table.lookup(parsed["word"].values))
        outputs = {
            "classify": {
                "scores": v1.nn.softmax(logits),
                "classes": v1.tile([["a", "b", "c"]], [v1.shape(logits)[0], 1]),
            },
            "regress": {"outputs": logits[:, :1]},
            "predict": {"class_ids": v1.argmax(logits, 1)},
        }
        signatures = {
            "classify": v1.saved_model.classification_signature_def(serialized, **outputs["classify"]),
            "regress": v1.saved_model.regression_signature_def(serialized, outputs["regress"]["outputs"]),
            "predict": v1.saved_model.predict_signature_def({"examples": serialized}, outputs["predict"]),
        }
        save_tf1(v1, session, folder, signatures, main_op=v1.tables_initializer() if main_op else None)
        expected = session.run(outputs, {serialized: examples(ROWS)})
    if main_op:
        (folder.parent / "words.txt").unlink()
    for signature, scores in expected.items():
        assert_scores(uncompiled(folder, ROWS, signature=signature)[1].score(ROWS).outputs, scores)
    assert_cut_vocabulary_is_refused(uncompiled, folder, signature="predict")


def test_dense_examples_compile_without_their_parser(folder, vet_and_load):
    import tensorflow as tf

    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, tf.range(20, dtype=tf.int64)), -1)
    weights = tf.Variable(tf.random.normal([3, 2]))
    spec = {"x": ([3], tf.float32), "word": ([], tf.string), "count": ([1], tf.int64, [0])}

    @tf.function
    def parse(examples):
        return tf.io.parse_example(examples, {name: tf.io.FixedLenFeature(*each) for name, each in spec.items()})

    def serve(examples):
        parsed = parse(examples)
        return {
            "score": parsed["x"] @ weights + tf.cast(parsed["count"], "float32"),
            "id": table.lookup(parsed["word"]),
        }

    module = tf.Module()
    module.tracked, module.serve = [table, weights], tf.function(serve)
    function = module.serve.get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(module, str(folder), signatures={"serve": function, "serving_default": function})
    inputs = [(each.name, each.dtype, each.shape) for each in describe(folder).inputs]
    assert inputs == [("count", "int64", (1,)), ("word", "string", ()), ("x", "float32", (3,))]
    expected = models.signature(folder)(examples=examples(ROWS))
    build, model = vet_and_load(folder, ROWS)
    assert build.engine == "litert", build.details["note"]
    assert_scores(model.score(ROWS).outputs, expected)

    serialized = pa.record_batch({"raw": [b"\xff not an example", *examples(ROWS)]})
    scored = vet_and_load(folder, serialized, inputs={"examples": "raw"})[1].score(serialized)
    assert_scores(scored.outputs, expected)
    assert scored.reasons[0].as_py().startswith("the model raised: Could not parse")
    with pytest.raises(Misfit, match="Or map 'examples' to a column of serialized"):
        vet_and_load(folder, serialized)


def test_tf1s_own_parser_compiles_too(folder, vet_and_load):
    with tf1_graph() as (v1, session):
        serialized = v1.placeholder("string", name="tf_example")
        parsed = v1.raw_ops.ParseExample(
            serialized=serialized,
            names=v1.constant([], "string"),
            sparse_keys=[],
            sparse_types=[],
            dense_keys=["count", "x"],
            dense_defaults=[v1.constant([], "int64"), v1.constant([], "float32")],
            dense_shapes=[[1], [3]],
        )
        count, x = parsed.dense_values
        y = x @ v1.get_variable("w", [3, 1], use_resource=False) + v1.cast(count, "float32")
        save_tf1(v1, session, folder, {"serving_default": v1.saved_model.regression_signature_def(serialized, y)})
        expected = session.run({"outputs": y}, {serialized: examples(ROWS)})
    build, model = vet_and_load(folder, ROWS)
    assert build.engine == "litert", build.details["note"]
    assert_scores(model.score(ROWS).outputs, expected)


def test_examples_with_ragged_and_missing_features(folder, vet_and_load):
    import tensorflow as tf

    def serve(examples):
        spec = {
            "age": tf.io.FixedLenFeature([], tf.int64, 40),
            "clicks": tf.io.RaggedFeature(tf.float32),
            "steps": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
            "tags": tf.io.VarLenFeature(tf.string),
        }
        parsed = tf.io.parse_example(examples, spec)
        return {
            "years": parsed["age"],
            "total": tf.reduce_sum(parsed["clicks"], axis=1),
            "walk": tf.reduce_sum(parsed["steps"] + 1, axis=1),
            "joined": tf.strings.reduce_join(tf.sparse.to_dense(parsed["tags"]), axis=1),
        }

    models.export(folder, serve, examples=("string", [None]))
    batch = pa.record_batch(
        {
            "age": [7, None, -1, 3],
            "clicks": [[1.0, 2.0], [], None, [4.0, None]],
            "steps": [[1], [1, 2, 3], [], [5]],
            "tags": [["a", "é"], [], ["b"], ["", "c"]],
        }
    )
    assert vet_and_load(folder, batch)[1].score(batch).reasons.is_valid().to_pylist() == [False, True, True, True]
    scored = vet_and_load(folder, batch, allow_missing="*")[1].score(batch)
    rows = [models.signature(folder)(examples=[each]) for each in examples(batch)]
    assert_scores(scored.outputs, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
    assert scored.fills == {"age": 1, "clicks": 2}


def test_spark_ml_vectors_as_spark_writes_them(folder, spark, tmp_path, uncompiled):
    import pyarrow.parquet as pq
    from pyspark.ml.linalg import Vectors

    vectors = [
        Vectors.dense([1, 2, 3]),
        Vectors.sparse(3, {2: 5}),
        Vectors.sparse(3, {}),
        Vectors.sparse(2**30, {0: 1}),
    ]
    frame = spark.createDataFrame([(each,) for each in [*vectors, None]], ["x"])
    frame.coalesce(1).write.parquet(str(tmp_path / "rows"))
    batch = pq.read_table(tmp_path / "rows").to_batches()[0]
    models.export(folder, lambda x: {"score": x * 2}, x=("float32", [None, 3]))
    scored = uncompiled(folder, batch)[1].score(batch)
    assert_scores(scored.outputs, models.signature(folder)(x=np.float32([each.toArray() for each in vectors[:3]])))
    assert scored.reasons.to_pylist()[3:] == ["column 'x' does not hold 3 values", "column 'x' is null"]

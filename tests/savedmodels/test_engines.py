"""Vetting picks an engine, and its scores are TensorFlow's."""

import dataclasses
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest

from model_registry.model import ScoredBatch
from model_registry.savedmodel import agreement, compiling, scorer
from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.comparing import label_agreement
from tests import models
from tests.project import rows


def convert_another(monkeypatch, source):
    real = compiling.Converter.convert
    monkeypatch.setattr(
        compiling.Converter,
        "convert",
        lambda self, job: real(self, dataclasses.replace(job, source=source)),
    )


def test_strings_ids_and_several_outputs_compile_and_a_row_that_raises_is_rejected_alone(tmp_path, vet_and_load):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    lookup = keras.layers.StringLookup(vocabulary=["de", "fr", "日本"])
    embedding, weights = tf.Variable(tf.random.normal([4, 3])), tf.Variable(tf.random.normal([10, 3]))

    def serve(country, item, x):
        logits = tf.gather(embedding, lookup(country)) + tf.gather(weights, item) * x
        return {"probabilities": tf.nn.softmax(logits), "best": tf.argmax(logits, axis=1), "high": logits[:, :1] > 0}

    shapes = {"country": ("string", [None]), "item": ("int32", [None]), "x": ("float32", [None, 3])}
    models.export(tmp_path / "model", serve, [lookup, embedding, weights], **shapes)
    x = np.random.default_rng(0).standard_normal((300, 3), np.float32)
    countries, items = ["de", "日本", "unseen", ""] * 75, np.arange(300, dtype=np.int32) % 10
    batch = pa.record_batch({"Country": countries, "item": items, "p": x[:, 0], "q": x[:, 1], "r": x[:, 2]})
    build, model = vet_and_load(tmp_path / "model", batch, inputs={"x": ["p", "q", "r"]})
    assert build.engine == "litert", build.details.get("note")

    good = np.arange(300) % 100 != 42
    batch = batch.rename_columns({"Country": "country"}).set_column(1, "item", pa.array(np.where(good, items, 99)))
    scored = model.score(batch)
    expected = models.signature(tmp_path / "model")(country=countries, item=items, x=x)
    np.testing.assert_allclose(scored.outputs["probabilities"].to_pylist(), expected["probabilities"][good], atol=1e-5)
    assert scored.outputs["best"].to_pylist() == expected["best"][good].tolist()
    assert scored.outputs["high"].to_pylist() == expected["high"][good, 0].tolist()
    assert [
        reason is None or not reason.startswith("the model raised") for reason in scored.reasons.to_pylist()
    ] == list(good)


def test_tensorflow_serves_a_model_with_operators_that_litert_lacks(tmp_path, vet_and_load):
    import tensorflow as tf

    def serve(text):
        return {"bucket": tf.strings.to_hash_bucket_fast(text, 1000), "upper": tf.strings.upper(text, "utf-8")}

    models.export(tmp_path / "model", serve, text=("string", [None]))
    texts = ["é", "b", "", "a\0"]
    build, model = vet_and_load(tmp_path / "model", pa.record_batch({"text": texts}))
    assert build.engine == "tensorflow"
    assert "allowlist: StringToHashBucketFast, StringUpper" in build.details["note"]
    outputs = model.score(pa.record_batch({"text": texts})).outputs
    expected = models.signature(tmp_path / "model")(text=texts)
    assert outputs["upper"].to_pylist() == [text.decode() for text in expected["upper"]]
    assert outputs["bucket"].to_pylist() == expected["bucket"].tolist()


def test_tensorflow_serves_a_model_that_does_not_convert(folder, vet_and_load):
    import tensorflow as tf

    models.export(folder, lambda a, b: {"score": tf.math.erfc(a) + b})
    build, _ = vet_and_load(folder, rows().to_batches()[0])
    assert (build.engine, "does not convert" in build.details["note"]) == ("tensorflow", True)


def test_a_compiled_model_that_disagrees_does_not_serve(tmp_path, monkeypatch, vet_and_load):
    for name, weight in (("model", 2.0), ("other", 2.001)):
        models.export(tmp_path / name, lambda a, b, weight=weight: {"score": weight * a + b})
    convert_another(monkeypatch, tmp_path / "other")
    build, model = vet_and_load(tmp_path / "model", rows().to_batches()[0])
    assert (build.engine, "differs from TensorFlow" in build.details["note"]) == ("tensorflow", True)
    assert model.score(rows(1).to_batches()[0]).outputs["score"].to_pylist() == [2.0]


def test_a_conversion_that_hangs_costs_only_speed_and_a_fixed_batch_is_padded(tmp_path, monkeypatch, vet_and_load):
    monkeypatch.setattr(compiling, "TIMEOUT_S", 0.01)
    models.export(tmp_path / "model", lambda a: {"score": a * 3}, a=("float32", [8]))
    build, model = vet_and_load(tmp_path / "model", rows(21).to_batches()[0])
    assert (build.engine, build.batch_rows, "took over" in build.details["note"]) == ("tensorflow", 8, True)
    assert model.score(rows(11).to_batches()[0]).outputs["score"].to_pylist() == [3.0 * a for a in range(1, 12)]


def test_sequences_are_never_padded(tmp_path, vet_and_load):
    import tensorflow as tf

    def serve(clicks):
        return {"mean": tf.reduce_mean(clicks, axis=1), "twice": clicks * 2}

    models.export(tmp_path / "model", serve, clicks=("float32", [None, None]))
    _, model = vet_and_load(tmp_path / "model", pa.record_batch({"clicks": [[1.0], [2.0]]}))
    scored = model.score(pa.record_batch({"clicks": [[1.0, 3.0], [5.0], None, [2.0, 4.0, 6.0], [7.0, 9.0]]}))
    assert scored.outputs.to_pydict() == {"mean": [2, 5, 4, 8], "twice": [[2, 6], [10], [4, 8, 12], [14, 18]]}


@pytest.mark.parametrize(("max_error", "engine"), [(0.5, "litert-int8"), (1e-9, "litert")])
def test_int8_serves_only_within_its_bound(saved, max_error, engine, vet_and_load):
    sample = rows(200).to_batches()[0]
    build, model = vet_and_load(saved("slow"), sample, precision="int8", max_error=max_error)
    expected = models.signature(saved("slow"))(a=sample["a"].to_numpy(), b=sample["b"].to_numpy())["score"][:, 0]
    error = np.abs(model.score(sample).outputs["score"].to_numpy() - expected).max()
    assert build.engine == engine
    assert 1e-5 < build.details["int8_error"] < 0.5
    assert error <= (build.details["int8_error"] + 1e-5 if engine == "litert-int8" else 1e-5)


@pytest.mark.parametrize(
    ("program", "cause"),
    [("import os; os.kill(os.getpid(), 9)", "ended with code -9"), ("import time; time.sleep(60)", "took over 2 s")],
    ids=["crashes", "hangs"],
)
def test_a_converter_that_crashes_or_hangs_costs_only_speed(folder, monkeypatch, vet_and_load, program, cause):
    monkeypatch.setattr(compiling, "COMMAND", [sys.executable, "-c", program])
    monkeypatch.setattr(compiling, "TIMEOUT_S", 2)
    models.export(folder, lambda a, b: {"score": 2 * a + b})
    before = psutil.Process().children()
    build, model = vet_and_load(folder, rows().to_batches()[0])
    assert (build.engine, cause in build.details["note"]) == ("tensorflow", True)
    assert model.score(rows(1).to_batches()[0]).outputs["score"].to_pylist() == [2.0]
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_BYTES", 2048 * 2048 * 4, "weights are over"), ("COPIES", 10**9, "free memory")]
)
def test_weights_that_are_too_large_to_convert_are_not_tried(saved, monkeypatch, vet_and_load, limit, value, cause):
    monkeypatch.setattr(agreement, limit, value)
    build, _ = vet_and_load(saved("slow"), rows(4).to_batches()[0])
    assert (build.engine, cause in build.details["note"]) == ("tensorflow", True)


def test_int8_records_how_many_labels_agree_and_may_be_held_to_that(folder, vet_and_load):
    import tensorflow as tf

    random = np.random.default_rng(0)
    weights, x = (
        tf.Variable(random.standard_normal((64, 40), np.float32)),
        random.standard_normal((2000, 64), np.float32),
    )
    serve = lambda x: {"logits": x @ weights, "label": tf.argmax(x @ weights, axis=1)}  # noqa: E731
    models.export(folder, serve, [weights], x=("float32", [None, 64]))
    sample, recipe = pa.record_batch({"x": list(x)}), {"precision": "int8", "max_error": 1}
    build, model = vet_and_load(folder, sample, min_agreement=0.9, **recipe)
    same = model.score(sample).outputs["label"].to_numpy() == models.signature(folder)(x=x)["label"]
    assert (build.engine, build.details["int8_agreement"]) == ("litert-int8", same.mean())
    assert 0.9 < same.mean() < 1
    build, _ = vet_and_load(folder, sample, **recipe)
    assert (build.engine, "in its labels" in build.details["note"]) == ("litert", True)


@pytest.mark.parametrize(
    ("ours", "theirs", "share"),
    [
        ([[0.4], [0.6]], [[0.51], [0.7]], 0.5),
        ([[1.0, 2.0], [3.0, 2.9]], [[1.1, 2.0], [2.9, 3.0]], 0.5),
        ([["a", "b"], []], [["a", "c"], []], 0.5),
        ([[40.0], [-3.0]], [[41.0], [-3.0]], None),
    ],
    ids=["probability", "vector", "text", "regression"],
)
def test_what_counts_as_a_label(ours, theirs, share):
    results = [ScoredBatch(pa.record_batch({"out": each}), pa.nulls(2, pa.string())) for each in (ours, theirs)]
    assert label_agreement(*results) == share


@pytest.mark.parametrize(("share", "most_calls"), [(0, 4), (0.001, 100), (0.01, 500), (0.3, 5000), (1, 4200)])
def test_rows_that_raise_are_found_without_computing_the_others_over_and_over(saved, uncompiled, share, most_calls):
    class Counting:
        sizes = []

        def run(self, inputs):
            self.sizes.append(len(inputs["a"]))
            return engine.run(inputs)

    build, model = uncompiled(saved("linear", 2.0), rows().to_batches()[0])
    engine, bad = model._engine, np.random.default_rng(0).random(4096) < share
    a = np.where(bad, -13, np.arange(4096))
    counted = scorer.Scorer(Counting(), Binding.model_validate(build.details["binding"]), 1024)
    scored = counted.score(pa.record_batch({"a": a, "b": np.ones(4096)}))
    assert scored.reasons.is_valid().to_pylist() == bad.tolist()
    assert scored.outputs["score"].to_pylist() == (2 * a[~bad] + 1).tolist()
    assert len(Counting.sizes) <= most_calls
    assert sum(Counting.sizes) <= 4 * 4096


def test_an_engine_that_differs_only_on_probes_does_not_serve(tmp_path, monkeypatch, vet_and_load):
    import tensorflow as tf

    inputs = {"id": ("int64", [None]), "other": ("int64", [None])}
    models.export(tmp_path / "model", lambda id, other: {"sum": other + id}, **inputs)
    models.export(tmp_path / "other", lambda id, other: {"sum": other + tf.maximum(id, 0)}, **inputs)
    convert_another(monkeypatch, tmp_path / "other")
    build, _ = vet_and_load(tmp_path / "model", pa.record_batch({"id": [1, 2], "other": [3, 4]}))
    assert (build.engine, "on a probe with the int value -" in build.details["note"]) == ("tensorflow", True)

"""A SavedModel's files are verified against its own checksums and sizes, or are listed as unverified."""

import itertools
import os
import shutil

import pytest

from model_registry.model import Refused
from tests import models
from tests.savedmodels.exports import edit_proto, save_tf1, tf1_graph, validate

NUMBERS = {"a": [1.0, 2.0], "b": [3.0, 5.0]}
WORDS = [f"word{index:02}" for index in range(20)]
TEXTS = {"word": [*WORDS, "unknown"]}
SHARD = "variables/variables.data-00000-of-00001"
FILES = ("fingerprint.pb", "saved_model.pb", "variables/variables.index", SHARD)
ASSET = "assets/words.txt"


def export_centered(directory, mean, weight):
    """Two such exports differ only in one constant and one variable."""
    import tensorflow as tf

    variable = tf.Variable(weight)
    models.export(directory, lambda a, b: {"score": (a - mean) * variable + b}, [variable])


def set_exporter_version(directory, version):
    def edit(saved_model):
        saved_model.meta_graphs[0].meta_info_def.tensorflow_version = version

    edit_proto(directory / "saved_model.pb", edit)


@pytest.fixture
def export(saved, folder):
    return shutil.copytree(saved("linear", 2.0), folder)


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "words.txt").write_text("".join(f"{word}\n" for word in WORDS))
    return str(tmp_path / "words.txt")


def test_every_mix_of_two_exports_is_refused(tmp_path):
    export_centered(tmp_path / "old", 5.0, 1.0)
    export_centered(tmp_path / "new", 3.0, 2.0)
    for index, origins in enumerate(itertools.product(("old", "new"), repeat=len(FILES))):
        directory = shutil.copytree(tmp_path / "old", tmp_path / str(index))
        for origin, name in zip(origins, FILES, strict=True):
            shutil.copy(tmp_path / origin / name, directory / name)
        if len(set(origins)) == 1:
            assert validate(directory, NUMBERS).unverified_files == ()
        else:
            with pytest.raises(Refused, match=r"mixes files of two exports|Checksum does not match"):
                validate(directory, NUMBERS)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("fraction", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(export, name, fraction):
    os.truncate(export / name, int((export / name).stat().st_size * fraction))
    with pytest.raises(Refused, match=r"truncated|cut short"):
        validate(export, NUMBERS)


def test_a_reserialized_graph_is_verified(export):
    path = export / "saved_model.pb"
    original = path.read_bytes()
    # The schema version moves from the first field to the last, which is the same message.
    path.write_bytes(original[2:] + original[:2])
    assert validate(export, NUMBERS).unverified_files == ()


def test_a_fingerprint_of_tensorflow_2_12_is_verified(export):
    def edit(fingerprint):
        fingerprint.version.producer = 1
        fingerprint.signature_def_hash ^= 1
        fingerprint.ClearField("uuid")

    edit_proto(export / "fingerprint.pb", edit)
    assert validate(export, NUMBERS).unverified_files == ()


def test_a_checksum_that_cannot_be_recomputed_leaves_the_graph_unverified(export):
    def edit(fingerprint):
        fingerprint.version.producer = 0
        fingerprint.saved_model_checksum ^= 1

    original = (export / "fingerprint.pb").read_bytes()
    edit_proto(export / "fingerprint.pb", edit)
    assert validate(export, NUMBERS).unverified_files == ("saved_model.pb",)
    (export / "fingerprint.pb").write_bytes(original)
    set_exporter_version(export, "9.0.0")
    assert validate(export, NUMBERS).unverified_files == ("saved_model.pb",)


def test_a_missing_fingerprint_is_unverified_only_if_the_exporter_writes_one(export):
    (export / "fingerprint.pb").unlink()
    assert validate(export, NUMBERS).unverified_files == ("fingerprint.pb",)
    set_exporter_version(export, "2.9.3")
    assert validate(export, NUMBERS).unverified_files == ()


def test_a_tf1_checkpoint_is_verified_beyond_the_variables_that_the_graph_restores(folder):
    with tf1_graph() as (v1, session):
        a, weight = v1.placeholder("float32", [None]), v1.get_variable("a_weight", initializer=2.0)
        v1.get_variable("z_training_only", [100])
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"a": a}, {"y": a * weight})}
        save_tf1(v1, session, folder, {}, tags=["train"])
        builder = v1.saved_model.Builder(str(folder.parent / "serving"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, saver=v1.train.Saver([weight]))
        builder.save()
    shutil.copy(folder.parent / "serving/saved_model.pb", folder)
    assert validate(folder, NUMBERS).unverified_files == ()
    os.truncate(folder / SHARD, (folder / SHARD).stat().st_size - 1)
    with pytest.raises(Refused, match="cut short"):
        validate(folder, NUMBERS)


def assert_exact_size_is_verified(directory):
    asset = directory / ASSET
    complete = asset.read_bytes()
    assert validate(directory, TEXTS).unverified_files == ()
    asset.write_bytes(complete[:-2])
    assert validate(directory, TEXTS).unverified_files == (ASSET,)
    asset.write_bytes(complete[:-7])
    assert validate(directory, TEXTS, check_vocabulary=False).unverified_files == (ASSET,)
    asset.write_bytes(complete[:73])
    with pytest.raises(Refused, match=r"words.txt has 11 lines, but .* appears truncated"):
        validate(directory, TEXTS)


KERAS_ENCODERS = {
    "one_hot": lambda layers, path: [layers.StringLookup(vocabulary=path, output_mode="one_hot")],
    "count": lambda layers, path: [layers.StringLookup(vocabulary=path, output_mode="count", num_oov_indices=3)],
    "multi_hot": lambda layers, path: [layers.TextVectorization(vocabulary=path, output_mode="multi_hot")],
    "category": lambda layers, path: [layers.StringLookup(vocabulary=path), layers.CategoryEncoding(21, "one_hot")],
    "embedding": lambda layers, path: [
        layers.TextVectorization(vocabulary=path, output_sequence_length=2),
        layers.Embedding(22, 2),
    ],
}


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
@pytest.mark.parametrize("encoder", KERAS_ENCODERS)
def test_a_keras_encoding_confirms_its_vocabulary(library, encoder, folder, vocabulary):
    import tensorflow as tf

    layers = KERAS_ENCODERS[encoder](__import__(library).layers, vocabulary)

    def serve(word):
        for layer in layers:
            word = layer(word)
        return {"score": word}

    serve(tf.constant([["word00"]]))
    variables = [weight.value for layer in layers for weight in layer.weights] if library == "keras" else []
    models.export(folder, serve, [*layers, *variables], word=("string", [None, 1]))
    assert_exact_size_is_verified(folder)


def export_lookup(directory, path, encode, default=-1, bucket_count=0, vocab_size=None):
    import tensorflow as tf

    initializer = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1, vocab_size=vocab_size)
    if bucket_count:
        table = tf.lookup.StaticVocabularyTable(initializer, bucket_count)
    else:
        table = tf.lookup.StaticHashTable(initializer, default)
    models.export(directory, lambda word: {"score": encode(table.lookup(word))}, [table], word=("string", [None]))


def test_tf_idf_with_hash_buckets_confirms_its_vocabulary(folder, vocabulary):
    import tensorflow as tf

    def encode(ids):
        counts = tf.math.bincount(ids[:, None], minlength=23, maxlength=23, axis=-1, dtype=tf.float32)
        return counts * tf.range(23.0)

    export_lookup(folder, vocabulary, encode, bucket_count=3)
    assert_exact_size_is_verified(folder)


def test_a_default_id_after_the_last_line_confirms_the_vocabulary(folder, vocabulary):
    import tensorflow as tf

    export_lookup(folder, vocabulary, lambda ids: tf.gather(tf.constant([0.5] * 21), ids), default=20)
    assert_exact_size_is_verified(folder)


def test_a_recorded_vocab_size_confirms_the_vocabulary(folder, vocabulary):
    export_lookup(folder, vocabulary, lambda ids: ids, vocab_size=20)
    assert validate(folder, TEXTS).unverified_files == ()
    os.truncate(folder / ASSET, 138)
    assert validate(folder, TEXTS).unverified_files == (ASSET,)
    os.truncate(folder / ASSET, 133)
    with pytest.raises(Refused, match="has 19 lines, but the graph records vocab_size=20"):
        validate(folder, TEXTS, check_vocabulary=False)


@pytest.mark.parametrize("depth", [None, 21], ids=["no size", "spare id"])
def test_a_vocabulary_without_an_exact_size_is_unverified(folder, vocabulary, depth):
    import tensorflow as tf

    export_lookup(folder, vocabulary, lambda ids: tf.one_hot(ids, depth) if depth else ids)
    assert validate(folder, TEXTS).unverified_files == (ASSET,)
    os.truncate(folder / ASSET, 0)
    with pytest.raises(Refused, match=r"words\.txt is empty"):
        validate(folder, TEXTS)
    (folder / ASSET).unlink()
    with pytest.raises(Refused, match=f"{ASSET} is missing"):
        validate(folder, TEXTS)


def test_an_asset_that_is_no_vocabulary_is_unverified(folder, vocabulary):
    import tensorflow as tf

    asset = tf.saved_model.Asset(vocabulary)
    serve = lambda word: {"score": tf.strings.length(word + tf.io.read_file(asset))}  # noqa: E731
    models.export(folder, serve, [asset], word=("string", [None]))
    assert validate(folder, TEXTS).unverified_files == (ASSET,)


def test_a_vocabulary_that_the_signature_does_not_use_is_not_listed(folder, vocabulary):
    import tensorflow as tf

    table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), -1)
    models.export(folder, lambda a, b: {"score": a + b}, [table])
    assert validate(folder, NUMBERS).unverified_files == ()

"""Exports in TF1's manner, and TensorFlow's own way to write a tf.Example."""

import contextlib

import numpy as np
import pyarrow as pa

from model_registry.settings import Recipe


def validate(directory, columns, **settings):
    """Run every check on TensorFlow, without compiling or tuning, and return the `Reference`."""
    from model_registry.savedmodel.graph import Graph
    from model_registry.savedmodel.reference import make_reference

    recipe = Recipe(**settings)
    return make_reference(Graph.read(directory, recipe.signature, recipe.tags), pa.record_batch(columns), recipe, 1)


def edit_proto(path, edit):
    from tensorflow.core.protobuf.fingerprint_pb2 import FingerprintDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    message = (FingerprintDef if path.name == "fingerprint.pb" else SavedModel).FromString(path.read_bytes())
    edit(message)
    path.write_bytes(message.SerializeToString())


@contextlib.contextmanager
def tf1_graph():
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.set_random_seed(0)
        yield tf.compat.v1, session


def save_tf1(v1, session, folder, signatures, tags=("serve",), **options):
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    builder = v1.saved_model.Builder(str(folder))
    assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
    builder.add_meta_graph_and_variables(session, list(tags), signatures, assets_collection=assets, **options)
    builder.save()


def example(row):
    """A null is left out, as a value or as a feature."""
    import tensorflow as tf

    message = tf.train.Example()
    for name, values in row.items():
        for value in np.array(values, object).reshape(-1):
            if isinstance(value, str | bytes):
                message.features.feature[name].bytes_list.value.append(tf.compat.as_bytes(value))
            elif isinstance(value, float):
                message.features.feature[name].float_list.value.append(value)
            elif value is not None:
                message.features.feature[name].int64_list.value.append(value)
    return message


def examples(batch):
    return [example(row).SerializeToString() for row in batch.to_pylist()]


def assert_scores(outputs, expected):
    for name, values in expected.items():
        actual = np.array(outputs[name].to_pylist()).reshape(values.shape)
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual, values, rtol=1e-5, atol=1e-5)
        else:
            assert (
                actual.tolist() == (np.char.decode(values.astype(bytes)) if values.dtype == object else values).tolist()
            )

"""A SavedModel called through TensorFlow, as every Python peer calls it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

EXAMPLES = "examples"
"""The input that takes serialized `tf.Example`s."""


@functools.cache
def load(model: str, output: str, threads: int, callers: int = 1) -> Predictor:
    """Once per process. `callers` is how many threads will call it at once."""
    return Predictor(model, output, threads, callers)


class Predictor:
    def __init__(self, model: str, output: str, threads: int, callers: int) -> None:
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(callers)
        self._constant = tf.constant
        self._loaded = tf.saved_model.load(model)
        self._function = self._loaded.signatures["serving_default"]
        self._specs = self._function.structured_input_signature[1]
        self._output = output

    def __call__(self, tensors: Mapping[str, Any]) -> Any:
        """A vector if the output has one value per row, else a matrix."""
        feeds = {}
        for name, spec in self._specs.items():
            shaped = tensors[name].reshape(-1, *spec.shape[1:]).astype(spec.dtype.as_numpy_dtype, copy=False)
            feeds[name] = self._constant(shaped, spec.dtype)
        scores = self._function(**feeds)[self._output].numpy()
        return scores[:, 0] if scores.shape[1] == 1 else scores


def to_tensors(inputs: Mapping[str, Sequence[str]], columns: Mapping[str, Any]) -> dict[str, Any]:
    """From NumPy columns. One that is named after a tensor holds all of that tensor."""
    tensors = {}
    for name, names in inputs.items():
        if name in columns:
            tensors[name] = columns[name]
        elif name == EXAMPLES:
            tensors[name] = _serialize({column: columns[column] for column in names})
        elif len(names) == 1:
            tensors[name] = columns[names[0]]
        else:
            # Several times faster than stacking along the last axis, which writes with a stride.
            tensors[name] = np.ascontiguousarray(np.stack([columns[column] for column in names]).T)
    return tensors


def from_arrow(table: Any) -> dict[str, Any]:
    """NumPy columns, with a list column as a matrix. Numbers are not copied."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if hasattr(array.type, "value_type"):
            columns[name] = array.flatten().to_numpy().reshape(len(array), -1)
        else:
            columns[name] = array.to_numpy(zero_copy_only=False)
    return columns


def to_arrow(scores: Any) -> Any:
    import pyarrow as pa

    return pa.array(scores) if scores.ndim == 1 else pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])


def _serialize(columns: Mapping[str, Any]) -> Any:
    """Overwrites the values of one message for each row, which is much faster than building a message per row."""
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    slots, values = [], []
    for name, column in columns.items():
        kind = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}[column.dtype.kind]
        values.append([text.encode() for text in column] if kind == "bytes_list" else column.tolist())
        slots.append(getattr(example.features.feature[name], kind).value)
        slots[-1].append(values[-1][0])
    serialized = []
    for row in zip(*values, strict=True):
        for slot, value in zip(slots, row, strict=True):
            slot[0] = value
        serialized.append(example.SerializeToString())
    return np.array(serialized, object)

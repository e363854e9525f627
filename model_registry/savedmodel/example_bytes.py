"""Tensors as serialized tf.Example. The protobuf wire format is written a column at a time, not a row at a time."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from model_registry.savedmodel.values import Array

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class _Message(NamedTuple):
    """One message for each row. Its pieces are joined only once, at the end."""

    pieces: list[bytes | pa.Array]
    """`bytes` are the same in every row."""
    sizes: Array | int


def serialize(features: Mapping[str, Array]) -> Array:
    """Each tensor has one entry per row. Masked values are left out, and so is a feature that has none left."""
    rows = len(next(iter(features.values())))
    entries = [_entry(name, values.reshape(rows, -1)) for name, values in features.items() if values.size]
    return _join(_field(1, *entries), rows).to_numpy(zero_copy_only=False)


def _entry(name: str, values: Array) -> _Message:
    rows, width = values.shape
    absent = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    flat = np.ascontiguousarray(np.ma.getdata(values)).reshape(-1)
    if flat.dtype.kind == "O":
        texts = pa.array(flat, pa.large_binary())
        kind, leaves = _BYTES_LIST, _join(_field(1, _message(texts)), len(flat))
    elif flat.dtype.kind == "f":
        kind, leaves = _FLOAT_LIST, _binary(np.arange(0, flat.nbytes + 1, 4), flat)
    else:
        kind, leaves = _INT64_LIST, _varints(flat)
    if absent is not None:
        leaves = _blank(leaves, absent.reshape(-1))
    body = _message(_binary(_offsets(leaves)[::width], leaves.buffers()[2]))
    key = name.encode()
    feature = _field(kind, body if kind == _BYTES_LIST else _field(1, body))
    entry = _field(1, _field(1, _Message([key], len(key))), _field(2, feature))
    return entry if absent is None else _message(_blank(_join(entry, rows), np.asarray(absent.all(axis=1))))


def _field(number: int, *parts: _Message) -> _Message:
    """A length-delimited field that holds the parts."""
    sizes = sum(part.sizes for part in parts)
    if isinstance(sizes, int):
        encoded = _varint(sizes)
        length = _Message([encoded], len(encoded))
    else:
        length = _message(_varints(sizes))
    pieces = [bytes([number << 3 | 2]), *length.pieces, *(piece for part in parts for piece in part.pieces)]
    return _Message(pieces, 1 + length.sizes + sizes)


def _message(values: pa.Array) -> _Message:
    sizes = np.diff(_offsets(values))
    return _Message([values], int(sizes[0]) if (sizes == sizes[0]).all() else sizes)


def _join(message: _Message, rows: int) -> pa.Array:
    pieces: list[pa.Array | pa.Scalar] = []
    for constant, run in itertools.groupby(message.pieces, lambda piece: isinstance(piece, bytes)):
        parts = list(run)
        pieces += [pa.scalar(b"".join(parts), pa.large_binary())] if constant else parts
    joined = pc.binary_join_element_wise(*pieces, pa.scalar(b"", pa.large_binary()))
    return pa.repeat(joined, rows) if isinstance(joined, pa.Scalar) else joined


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _varints(values: Array) -> pa.Array:
    unsigned = values.astype(np.uint64)
    shifts = np.arange(0, max(int(unsigned.max()).bit_length(), 1), 7, dtype=np.uint64)
    rest = unsigned[:, np.newaxis] >> shifts
    used = rest > 0
    used[:, 0] = True
    groups = rest.astype(np.uint8) & 0x7F | (rest > 0x7F).view(np.uint8) << 7
    return _binary(np.concatenate([[0], np.cumsum(used)[len(shifts) - 1 :: len(shifts)]]), groups[used])


def _blank(values: pa.Array, where: Array) -> pa.Array:
    return pc.if_else(where, pa.scalar(b"", pa.large_binary()), values)


def _offsets(values: pa.Array) -> Array:
    return np.frombuffer(values.buffers()[1], np.int64, len(values) + 1)


def _binary(offsets: Array, data: Array | pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)

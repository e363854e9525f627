"""Tests on single bytes of a string column. They select the few cells that need a regular expression or Python."""

import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]

DIGITS = b"0123456789"
EMPTY = b"\0"
"""Stands for the bytes of a cell that is null or too short."""


def match_byte(column: pa.Array, index: int, byte_values: bytes) -> Mask:
    """Return a mask of the cells whose byte at `index`, which may be negative, is one of `byte_values`."""
    offsets, data = _get_buffers(column)
    starts, ends = offsets[:-1], offsets[1:]
    positions = ends + index if index < 0 else starts + index
    found = data.take(positions, mode="clip")
    found[positions < starts if index < 0 else positions >= ends] = ord(EMPTY)
    return np.frombuffer(found.tobytes().translate(_build_table(byte_values)), np.bool_)


def count_byte(column: pa.Array, byte: str) -> Indices:
    """Count the occurrences in each cell. Several times faster than `count_substring` on long text."""
    offsets, data = _get_buffers(column)
    return np.diff(np.searchsorted(np.flatnonzero(data == ord(byte)), offsets))


def to_mask(values: pa.Array) -> Mask:
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def _get_buffers(column: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    _, offsets, data = column.buffers()
    return np.frombuffer(offsets, np.int32)[column.offset :][: len(column) + 1], np.frombuffer(data or EMPTY, np.uint8)


@functools.lru_cache
def _build_table(byte_values: bytes) -> bytes:
    return bytes(byte in byte_values for byte in range(256))

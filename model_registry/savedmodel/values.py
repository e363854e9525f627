"""Arrow values as a tensor's type, with the ones that do not make it marked. No Python runs per row."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from model_registry.model import Misfit

Array = NDArray[Any]
Problems = list[tuple[str, Array]]
"""Each is a phrase such as "is null", and a mask of the values that it holds for."""

NULL, NAN, BLANK = "is null", "is NaN", "is missing"
MISSING = (NULL, NAN, BLANK)

_BLANK = r"(?i)^(|na|n/a|nan|null|none)$"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WHOLE = r"^[+-]?\d{1,30}(\.0*)?$"
_PLAIN = {kind.id for kind in (pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64())}


def is_plain(kind: pa.DataType) -> bool:
    """Arrow can copy many such columns into one tensor."""
    return kind.id in _PLAIN


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def flatten(array: pa.Array) -> tuple[pa.Array, Array]:
    """The leaves of a list column of any depth, and how many each row has. A row with ragged lists has none."""
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    inner = array.flatten()
    if not is_list(inner.type):
        return inner, lengths
    leaves, inner_lengths = flatten(inner)
    rows = np.repeat(np.arange(len(array)), lengths)
    totals = np.bincount(rows, weights=inner_lengths, minlength=len(array)).astype(np.int64)
    ragged = np.zeros(len(array), bool)
    ragged[rows[inner_lengths * lengths[rows] != totals[rows]]] = True
    if ragged.any():
        return leaves.filter(np.repeat(~ragged, totals)), np.where(ragged, 0, totals)
    return leaves, totals


def convert(array: pa.Array, dtype: str, column: str) -> tuple[Array, Problems]:
    """Values with a problem become a placeholder, or stay NaN or infinite."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    problems: Problems = []
    if array.null_count:
        problems.append((NULL, _mask(array.is_null())))
    if types.is_null(array.type):
        array = array.cast(pa.int8())
    kind = array.type
    if dtype == "string" and (is_text(kind) or types.is_integer(kind)):
        text = array.cast(pa.string()) if types.is_integer(kind) else array
        return text.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False), problems
    numeric = types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    if dtype == "string" or not (numeric or is_text(kind)):
        raise Misfit(f"Column {column!r} holds {kind}, which cannot be fed as {dtype}. Cast it upstream.")
    target = np.dtype(dtype)
    if not numeric:
        array = _parse(array, target, problems)
    if types.is_decimal(array.type):
        array = _from_decimal(array.fill_null(0), target, problems)
    if array.null_count:
        # Whatever lies under a null serves as its placeholder.
        array = pa.Array.from_buffers(array.type, len(array), [None, array.buffers()[1]], offset=array.offset)
    values = _narrow(array.to_numpy(zero_copy_only=False), target, problems)
    if target.kind == "f" and not np.isfinite(values).all():
        problems += [(NAN, np.isnan(values)), ("is infinite", np.isinf(values))]
    return values, problems


def _mask(array: pa.Array) -> Array:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def _parse(array: pa.Array, target: np.dtype[Any], problems: Problems) -> pa.Array:
    text, floating = array.cast(pa.large_binary()).view(pa.large_string()), target.kind == "f"
    # Clean text needs no patterns. Arrow would also read "0x10" as an integer, so only digits take this way there.
    if floating or pc.all(pc.ascii_is_decimal(text)).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.float64() if floating else pa.int64())
    text = pc.ascii_trim_whitespace(text)
    if target.kind == "b":
        text = pc.replace_substring_regex(pc.replace_substring_regex(text, "(?i)^true$", "1"), "(?i)^false$", "0")
    parsable = pc.match_substring_regex(text, _NUMBER if floating else _WHOLE)
    unparsable = _mask(pc.invert(parsable))
    blank = unparsable.copy()
    blank[unparsable] = _mask(pc.match_substring_regex(text.filter(unparsable), _BLANK))
    problems += [(BLANK, blank), (f"cannot be read as {target}", unparsable)]
    return pc.if_else(parsable, text, "0").cast(pa.float64() if floating else pa.decimal128(38, 0))


def _from_decimal(array: pa.Array, target: np.dtype[Any], problems: Problems) -> pa.Array:
    if target.kind == "f":
        # Through text, because Arrow's direct cast does not always give the nearest float.
        return array.cast(pa.string()).cast(pa.float64())
    whole = array.cast(pa.uint64() if target == np.uint64 else pa.int64(), safe=False)
    wide = pa.decimal256(76, max(array.type.scale, 0))
    problems.append((f"does not fit {target}", _mask(pc.not_equal(whole.cast(wide), array.cast(wide)))))
    return whole


def _narrow(values: Array, target: np.dtype[Any], problems: Problems) -> Array:
    if values.dtype == target:
        return values
    with np.errstate(all="ignore"):
        narrowed = values.astype(target)
    if target.kind == "f":
        if not np.can_cast(values.dtype, target):
            problems.append((f"does not fit {target}", np.isinf(narrowed) & np.isfinite(values)))
        return narrowed
    if values.dtype.kind == "b":
        return narrowed
    low, high = (0, 1) if target.kind == "b" else (np.iinfo(target).min, np.iinfo(target).max)
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        problems.append((NAN, np.isnan(values)))
    problems.append((f"does not fit {target}", (values < low) | (values >= high + 1) | (narrowed != values)))
    return narrowed

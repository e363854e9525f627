"""Numbers as people write them: with a decimal comma, or with thousands separators.

A reader notes a text column's decimal mark in its field's metadata, and leaves the text alone: only the model knows
whether `12,5` is a number or a category.
"""

import itertools
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from model_registry.model import Misfit

MARK = b"hourscore.decimal"
MARK_ERROR = b"hourscore.decimal_error"
"""In a field's metadata: the error to raise if the column is used as numbers."""
UNKNOWN, POINT_OR_NONE = "?", ""
"""Under both, a value with one reading has that reading. `1,234` is an error under both, `1.234` under the first."""
OTHER_MARK = {".": ",", ",": "."}
REMEDY = 'Set decimal = "." or "," under [input].'
_SPACES = " '\u2019\u00a0\u202f"


def _build_pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{_SPACES}]\d{{3}})+|\d+)"
    return re.compile(rf"^\s*[-+{'\u2212'}]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?\s*$")


_PATTERNS = {mark: _build_pattern(mark) for mark in OTHER_MARK}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _PATTERNS.values())


def find_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the cells that have only one reading."""
    readings = ([mark for mark, pattern in _PATTERNS.items() if pattern.match(cell)] for cell in set(cells))
    return {marks[0] for marks in readings if len(marks) == 1}


def match_numbers(text: pa.Array, mark: str) -> pa.Array:
    """Return a mask of the values that are numbers under the decimal mark `mark`."""
    return pc.match_substring_regex(text, _PATTERNS[mark].pattern)


def select_ambiguous(text: pa.Array, mark: str) -> pa.Array:
    """Return the values with two readings, such as `1,234`, that the decimal mark `mark` does not resolve."""
    punctuation = {UNKNOWN: "[.,]", POINT_OR_NONE: ","}[mark]
    return text.filter(pc.match_substring_regex(text, rf"^\s*[-+{'\u2212'}]?[1-9]\d{{0,2}}{punctuation}\d{{3}}\s*$"))


def describe_ambiguity(column: str, value: str) -> str:
    return f"Column {column!r} holds {value}, whose mark may be a decimal mark or a thousands separator. {REMEDY}"


def merge_marks(schema: pa.Schema, batch_schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return `schema`, of concatenated batches, with an unknown mark for each column whose batches differ in it."""
    for field in itertools.chain.from_iterable(batch_schemas):
        if MARK in (field.metadata or {}):
            merged = schema.field(index := schema.get_field_index(field.name))
            if merged.metadata != field.metadata:
                schema = schema.set(index, merged.with_metadata({MARK: UNKNOWN}))
    return schema


def as_numerals(field: pa.Field, text: pa.Array) -> pa.Array:
    """Return the column with its numbers as Arrow reads them. A value that is not a number stays unreadable."""
    metadata = field.metadata or {}
    if MARK not in metadata:
        return text
    if MARK_ERROR in metadata:
        raise Misfit(metadata[MARK_ERROR].decode())
    mark = metadata[MARK].decode()
    if mark in (".", POINT_OR_NONE) and not contains_bytes(text, b",' \xc2\xe2"):
        return text
    if mark in OTHER_MARK:
        return normalize_numbers(text, mark)
    if len(ambiguous := select_ambiguous(text, mark)):
        raise Misfit(describe_ambiguity(field.name, ambiguous[0].as_py()))
    return pc.if_else(match_numbers(text, "."), normalize_numbers(text, "."), normalize_numbers(text, ","))


def normalize_numbers(text: pa.Array, mark: str) -> pa.Array:
    """Remove thousands separators and write `mark` as a point. A number under the other mark becomes unreadable."""
    if mark == "," and not contains_bytes(text, b".' \xc2\xe2"):
        return pc.replace_substring(text, ",", ".")
    plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{OTHER_MARK[mark]}{_SPACES}]", ""), ",", ".")
    unreadable = pc.replace_substring(text, ".", "?")
    return pc.if_else(match_numbers(text, mark), pc.replace_substring(plain, "\u2212", "-"), unreadable)


def contains_bytes(text: pa.Array, byte_values: bytes) -> bool:
    """Scan the data buffer for any of `byte_values`, which is much faster than a regular expression on each value."""
    data = bytes(text.buffers()[2] or b"")
    return any(byte in data for byte in byte_values)

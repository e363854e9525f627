"""Detects a JSON object that gives one key two values. The parser silently keeps the last."""

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json

from spark_jobs.reading import text

PROBED_VALUES = 16


class _Pairs(list[tuple[str, Any]]):
    """An object with all its keys."""


def check_duplicate_keys(block: bytes, objects: Sequence[dict[str, Any]], columns: Collection[str]) -> None:
    """Raise `LineError` if one of `columns` has two different values. `objects` are those parsed from `block`."""
    if not _may_have_duplicates(block, objects):
        return
    keys = {name.casefold() for name in columns}
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_constant=str)
    for line_index, line in enumerate(block.splitlines()):
        value = decoder.decode(line.decode().strip(text.BLANK_CHARACTERS) or "[]")
        for pairs in [value] if isinstance(value, _Pairs) else value:
            if key := _find_duplicate(_Pairs(pair for pair in pairs if pair[0].casefold() in keys)):
                raise text.LineError(line_index, f"{{line}} gives the key {key!r} two values. Remove one of them")


def _may_have_duplicates(block: bytes, objects: Sequence[dict[str, Any]]) -> bool:
    """Each key has one colon, so the parser dropped no key if its result accounts for every colon."""
    key_count, colon_count = _count_keys(objects), text.count_byte(block, b":")
    if colon_count == key_count:
        return False
    # A colon in a time or a URL follows neither a quote nor whitespace.
    data = np.frombuffer(block, np.uint8)
    if np.count_nonzero((data[1:] == ord(":")) & (data[:-1] <= ord('"'))) == key_count:
        return False
    return text.count_byte(to_json(objects), b":") != colon_count or (b"\\" in block and b"\\u003a" in block.lower())


def _count_keys(objects: Sequence[dict[str, Any]]) -> int:
    """Return a lower bound: it descends only into the keys that hold objects in the first rows."""
    nested_keys = {
        key
        for row in objects[:PROBED_VALUES]
        for key, value in row.items()
        if type(value) is dict or (type(value) is list and value and type(value[0]) is dict)
    }
    key_count = sum(map(len, objects))
    for key in nested_keys:
        values: list[Any] = list(map(dict.get, objects, itertools.repeat(key)))
        if set(map(type, values)) != {dict}:
            elements = (value if type(value) is list else (value,) for value in values)
            values = [element for element in itertools.chain.from_iterable(elements) if type(element) is dict]
        key_count += _count_keys(values)
    return key_count


def _find_duplicate(value: Any) -> str | None:
    if isinstance(value, _Pairs):
        last_values = dict(value)
        duplicates = (key if item != last_values[key] else _find_duplicate(item) for key, item in value)
        return next(filter(None, duplicates), None)
    return next(filter(None, map(_find_duplicate, value)), None) if isinstance(value, list) else None

"""Reads JSON Lines in the Python worker.

Not with Arrow's reader, which makes timestamps of strings, rounds long integers, and fails a file for one odd value.
"""

import codecs
import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import from_json, to_json

from lakestore import join
from model_registry.columns import find_columns
from spark_jobs.planning import Piece, Split
from spark_jobs.reading import text
from spark_jobs.reading.duplicate_keys import check_duplicate_keys
from spark_jobs.reading.rows import Rows, naming_the_file
from spark_jobs.spec import Input

FORM = "JSON Lines"
BLOCK_BYTES = 1 << 20
CONVERT_COMMAND = "jq -c 'arrays[] // objects'"
Row = dict[str, Any]


class ParsedBlock(NamedTuple):
    objects: list[Row]
    line_count: int
    skipped_lines: Counter[str]


def count_rows(location: str, size: int) -> int:
    """An estimate, from the first lines."""
    head = text.read_head(location, size, FORM)
    with naming_the_file(location, FORM), text.locate_errors(location, size, 0):
        return text.estimate_rows(location, size, head, len(_parse_block(head).objects))


def read_piece(hour: Input, piece: Piece, split: Split, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
    location = join(hour.folder, piece.name)
    with text.open_text(location, piece.size, FORM) as file:
        for offset, block in _iter_blocks(file, piece):
            with text.locate_errors(location, piece.size, offset):
                objects, line_count, skipped = _parse_block(block)
                if columns:
                    check_duplicate_keys(block, objects, columns)
            spellings: dict[str, list[str]] = {}
            for key in dict.fromkeys(itertools.chain.from_iterable(objects)):
                spellings.setdefault(key.casefold(), []).append(key)
            names = _names(objects, spellings) if columns is None else list(dict.fromkeys(columns))
            arrays = {
                name: _array(_values(objects, name, spellings.get(name.casefold(), []), location)) for name in names
            }
            absent = frozenset(name for name in names if name.casefold() not in spellings)
            batch = pa.record_batch(arrays or {"": pa.nulls(len(objects))}).select(names)
            yield Rows(batch, location, absent=absent, line_count=line_count, skipped_lines=skipped)


def _iter_blocks(file: text.TextFile, piece: Piece) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that start in the piece, with their offsets. A compressed file goes whole to its first piece."""
    position, end = piece.start, piece.end
    if text.codec(piece.name):
        end = 0 if piece.start else sys.maxsize
    elif piece.start:
        file.seek(piece.start - 1)
        position += len(text.read_lines(file, 1)) - 1
    while position < end and (block := text.read_lines(file, min(BLOCK_BYTES, end - position))):
        yield position, block
        position += len(block)


def _parse_block(block: bytes) -> ParsedBlock:
    objects: list[Row] = []
    line_count, skipped = 0, Counter[str]()
    for line in block.splitlines():
        try:
            # Files that were joined have a byte-order mark in the middle.
            value = from_json(line.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
        except ValueError as error:
            value = error
        if type(value) is dict:
            objects.append(value)
            line_count += 1
        elif value == []:
            skipped["empty array"] += 1
        elif type(value) is list and all(type(element) is dict for element in value):
            objects += value
            line_count += 1
        elif not line.decode().strip(text.BLANK_CHARACTERS):
            skipped["blank"] += 1
        else:
            cause = str(value).partition(" at line")[0] if isinstance(value, ValueError) else "another JSON type"
            raise text.LineError(
                line_count + skipped.total(),
                f"a line is not one whole JSON object: {text.abbreviate(line)}, on {{line}} ({cause}). "
                f"Correct that line or, if the file is indented JSON, convert it with `{CONVERT_COMMAND}`",
            )
    return ParsedBlock(objects, line_count, skipped)


def _are_columns(rows: Sequence[Row], keys: Sequence[str]) -> bool:
    """Keys that differ only in letter case spell one column, unless a row has two of them."""
    return len(keys) > 1 and any(len(row.keys() & keys) > 1 for row in rows)


def _names(rows: Sequence[Row], spellings: dict[str, list[str]]) -> list[str]:
    return [name for keys in spellings.values() for name in (keys if _are_columns(rows, keys) else keys[:1])]


def _values(rows: Sequence[Row], name: str, keys: Sequence[str], location: str) -> list[Any]:
    if _are_columns(rows, keys):
        keys = [find_columns([name], keys, f"The input file {location}")[name]]
    if len(keys) == 1:
        return list(map(dict.get, rows, itertools.repeat(keys[0])))
    return [next((row[key] for key in keys if key in row), None) for row in rows]


def _array(values: Sequence[Any]) -> pa.Array:
    """Values that share no type become text, as in Spark, so that an odd one costs its own row alone."""
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError:
        pass
    if 2 * sum(type(each) is list for each in values) < sum(each is not None for each in values):
        return pa.array([each if each is None or type(each) is str else to_json(each) for each in values], pa.string())
    lists = [each if type(each) is list else [] if each is None else [each] for each in values]
    offsets = pa.array([0, *itertools.accumulate(map(len, lists))], pa.int32())
    leaves = _array(list(itertools.chain.from_iterable(lists)))
    return pa.ListArray.from_arrays(offsets, leaves, mask=pa.array([each is None for each in values]))

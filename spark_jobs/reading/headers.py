"""Recognizes header lines among a CSV file's rows, where files were concatenated, and rows above its header."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from model_registry import numerals
from spark_jobs.reading import text
from spark_jobs.reading.cells import DIGITS, Indices, match_byte, to_mask
from spark_jobs.reading.dialect import MISSING_VALUE, Dialect, Shape, is_missing

PADDING = ' \t\ufeff"'


class HeaderMatcher:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._keys = _normalize(dialect.names)
        self._key_set = set(self._keys)
        self._numbers = {key for key in self._keys if key[-1:].isdigit() and not key[:1].isalpha()}
        self._words = {key for key in self._keys if key and not numerals.is_number(key)}
        initials = {case(word[0]) for word in self._words for case in (str.lower, str.upper)} | set(PADDING)
        self._initials = bytes(initial.encode()[0] for initial in initials)

    def find_candidates(self, columns: Sequence[pa.Array]) -> Indices:
        """Return the rows with no number in a numeric column, and with a known name or a word in place of a number."""
        indices = np.arange(len(columns[0]))
        numeric = [column for column, shape in zip(columns, self._dialect.shapes, strict=True) if shape is Shape.NUMBER]
        for column in numeric:
            values = column if len(indices) == len(column) else column.take(indices)
            is_number = match_byte(values, 0, DIGITS + b"+-") & match_byte(values, -1, DIGITS)
            if self._numbers:
                is_number &= ~to_mask(pc.is_in(values, pa.array(self._numbers)))
            if not len(indices := indices[~is_number]):
                return indices
        has_name, words = np.zeros(len(indices), bool), pa.array(self._words, pa.string())
        if numeric:
            values = numeric[0].take(indices)
            is_word = pc.match_substring_regex(values, r"^\pL")
            has_name |= to_mask(pc.and_not(is_word, pc.match_substring_regex(values, f"^{MISSING_VALUE}$")))
        for column in columns:
            values = column if len(indices) == len(column) else column.take(indices)
            if len(selected := np.flatnonzero(match_byte(values, 0, self._initials))):
                keys = pc.utf8_lower(pc.utf8_trim(values.take(selected), PADDING))
                has_name[selected] |= to_mask(pc.is_in(keys, words))
        return indices[has_name]

    def is_repeated(self, cells: Sequence[str | None]) -> bool:
        return _normalize(cells) == self._keys

    def is_header(self, cells: Sequence[str | None]) -> bool:
        """Whether the cells are a header, with this file's names in any order or with other names."""
        keys = _normalize(cells)
        matches = [key for key in keys if key in self._words]
        if len(keys) < 2 or len(set(matches)) < len(matches):
            return False
        if any(numerals.is_number(key) for key in keys if key not in self._key_set):
            return False
        shaped = [
            (key, shape) for key, shape in zip(keys, self._dialect.shapes, strict=False) if shape is not Shape.TEXT
        ]
        if not shaped:
            return len(matches) >= 2 and 2 * len(matches) > min(len(keys), len(self._keys))
        if any(key in self._words for key, _ in shaped):
            return True
        if any(is_missing(key) or (shape is Shape.TOKEN and re.search(r"\d", key)) for key, shape in shaped):
            return False
        are_identifiers = all(map(str.isidentifier, keys)) and len(set(keys)) == len(keys)
        return len(shaped) + len(matches) > 2 if matches else len(shaped) >= 2 and are_identifiers

    def describe_mismatch(self, cells: Sequence[str | None]) -> str:
        found, expected = (
            self._dialect.separator.join(cell or "" for cell in row) for row in (cells, self._dialect.names)
        )
        return (
            f"{{line}} is a header, {text.abbreviate(found)}, that differs from the file's other header, "
            f"{text.abbreviate(expected)}. Save the rows of each header in a file of their own"
        )

    def check_titles(self, head: bytes) -> None:
        """Raise if the lines above the header hold rows, which would otherwise be skipped as a title."""
        dialect = self._dialect
        for record, following in itertools.zip_longest(dialect.titles, dialect.titles[1:]):
            has_rows = following and len(following.cells) == len(record.cells)
            if has_rows and self._words.intersection(_normalize(record.cells)) and self.is_header(record.cells):
                message = self.describe_mismatch(record.cells)
            elif self._is_row(record.cells):
                message = (
                    f"{{line}} looks like a row, but is above the header {text.abbreviate(', '.join(dialect.names))}. "
                    "Make the header the first line, and give each column its own name"
                )
            else:
                continue
            raise text.LineError(text.count_line_breaks(head.decode("utf-8-sig")[: record.start].encode()), message)

    def _is_row(self, cells: Sequence[str]) -> bool:
        if len(cells) != len(self._dialect.names):
            return False
        shaped = [
            (cell, shape) for cell, shape in zip(cells, self._dialect.shapes, strict=True) if shape is not Shape.TEXT
        ]
        return bool(shaped) and all(
            numerals.is_number(cell) if shape is Shape.NUMBER else re.fullmatch(r"\S*\d\S*", cell)
            for cell, shape in shaped
        )


def _normalize(cells: Sequence[str | None]) -> list[str]:
    keys = [(cell or "").strip(PADDING).lower() for cell in cells]
    while keys and not keys[-1]:
        keys.pop()
    return keys

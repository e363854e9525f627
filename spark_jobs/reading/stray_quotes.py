"""Detects rows inside a quoted value, where one stray quote opens it and another closes it on a later line.

Such a file is well formed, and its line counts add up. The evidence is that the value's lines have the separators
and the shapes of the file's rows.
"""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_jobs.reading.cells import Mask, count_byte, to_mask
from spark_jobs.reading.dialect import Dialect, Shape
from spark_jobs.reading.quoting import QUOTE_REMEDY

MESSAGE = (
    "the quote on {line} opens a value of several lines that look like rows. "
    f"{QUOTE_REMEDY}. If the lines are one value, save the file with all text in quotes, the header included"
)
CONSECUTIVE_ROWS = 3
_LINE_BREAK = r"(?:\r\n|\r|\n)"


class StrayQuoteDetector:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._is_enabled = len(dialect.names) > 1 and not dialect.is_text_quoted

    def find_value(self, column: pa.Array, position: int, is_multiline: Mask) -> int | None:
        """Return the index of the first value that holds rows. `position` is the column's index in the file."""
        if not self._is_enabled:
            return None
        has_separators = count_byte(column, self._dialect.separator) >= len(self._dialect.names) - 1
        indices = np.flatnonzero(is_multiline & has_separators)
        if not len(indices) or not (pattern := self._build_pattern(position, is_strict=not self._has_multiline_text)):
            return None
        indices = indices[to_mask(pc.match_substring_regex(column.take(indices), pattern))]
        return int(indices[0]) if len(indices) else None

    def contains_rows(self, record: str) -> bool:
        """For a record with the wrong number of fields, which would otherwise be rejected as a single row."""
        lines = re.split(_LINE_BREAK, record)[1:]
        return self._is_enabled and any(re.fullmatch(self._dialect.row_pattern, line) for line in lines)

    @functools.cached_property
    def _has_multiline_text(self) -> bool:
        """Whether the first rows have a value of several lines that are not rows."""
        for position, cells in enumerate(self._dialect.sample):
            if values := [cell for cell in cells if "\n" in cell or "\r" in cell]:
                pattern = self._build_pattern(position, is_strict=True)
                if pc.match_substring_regex(pa.array(values), pattern).false_count:
                    return True
        return False

    def _build_pattern(self, position: int, *, is_strict: bool) -> str:
        """Prose matches a row of few shaped columns by chance, so such a match counts only if `is_strict`."""
        dialect, separator = self._dialect, f"[{self._dialect.separator}]"
        shaped_count = sum(shape is not Shape.TEXT for index, shape in enumerate(dialect.shapes) if index != position)
        fields = [*dialect.field_patterns]
        fields[position] = rf"[^{dialect.separator}\r\n]*"
        first, last, row = (separator.join(part) for part in (fields[position:], fields[: position + 1], fields))
        patterns = []
        if is_strict or shaped_count >= 1:
            patterns.append(f"(?:{_LINE_BREAK}+{row}){{{CONSECUTIVE_ROWS}}}{_LINE_BREAK}")
        if is_strict or shaped_count >= 2:
            patterns.append(rf"\A{first}(?:{_LINE_BREAK}+{row})*{_LINE_BREAK}+{last}\z")
        return "|".join(patterns)

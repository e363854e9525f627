"""Recognizes a CSV file's total rows. One is skipped only if its numbers are the sums of the other rows."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from model_registry import numerals
from spark_jobs.reading.cells import DIGITS, EMPTY, match_byte, to_mask
from spark_jobs.reading.dialect import Dialect, Shape, is_missing

REASON = "the row is labelled as a total but does not hold the sums of the other rows, so delete it or change its label"
MAX_SUMMED_COLUMNS = 8
MIN_UNLABELLED_ADDENDS = 4
"""Fewer non-zero numbers can add up to an ordinary row by coincidence."""
_LABEL = r"(?:grand |sub[- ]?)?totals?|total g[eé]n[eé]ral|totale|totaal|sum|summe|suma|somme|gesamt(?:summe|ergebnis)?"
_EXACT_LABEL = rf"(?i)^ *(?:{_LABEL}) *(?:\(.*\))?:? *$"
_ANY_LABEL = rf"(?i)(?:^| )(?:{_LABEL}|all|average|avg|mean|median|min|max|count)(?:$|[ :])"
"""For a column of numbers or ids, where a word is no ordinary value."""
_INITIALS = b"gGsStT "


@dataclass
class _ColumnSum:
    total: float = 0
    nonzero_count: int = 0


class TotalDetector:
    def __init__(self, dialect: Dialect, iter_data: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        """`iter_data` yields all the file's rows except the labelled totals."""
        self._dialect, self._iter_data = dialect, iter_data

    def find_totals(self, columns: Sequence[pa.Array]) -> list[int]:
        """Return the rows whose first non-empty cell is a total's label."""
        indices, totals = np.arange(len(columns[0])), []
        for position, (column, shape) in enumerate(zip(columns, self._dialect.shapes, strict=True)):
            values = column.take(indices) if position else column
            if shape is Shape.NUMBER:
                is_candidate = ~match_byte(values, 0, DIGITS + b"+-" + EMPTY)
            elif shape is Shape.TOKEN:
                is_candidate = match_byte(values, 0, _INITIALS) | ~match_byte(values, -1, DIGITS + EMPTY)
            else:
                is_candidate = match_byte(values, 0, _INITIALS)
            if len(candidates := indices[is_candidate]):
                totals += self._select_totals(columns, position, candidates)
            if not values.null_count:
                break
            indices = indices[to_mask(values.is_null())]
        return sorted(totals)

    def holds_sums(self, cells: Sequence[str | None]) -> bool:
        """Return whether a labelled row's numbers are the sums of the other rows."""
        return any(
            all(math.isclose(value, column.total, rel_tol=1e-6, abs_tol=0.005) for value, column in pairs)
            for pairs in self._pair_sums(cells)
        )

    def ends_with_unlabelled_total(self, batch: pa.RecordBatch) -> bool:
        """Return whether the last row of `batch`, from `iter_data`, has no id or text, and sums the other rows."""
        if not batch.num_rows or all(batch[position][-1].is_valid for position in self._id_positions):
            return False
        cells = [column[-1].as_py() for column in batch.columns]
        if any(cell and shape is not Shape.NUMBER for cell, shape in zip(cells, self._dialect.shapes, strict=True)):
            return False
        return any(
            all(math.isclose(value, column.total - value, rel_tol=1e-6, abs_tol=1e-9) for value, column in pairs)
            and sum(column.nonzero_count - bool(value) for value, column in pairs) >= MIN_UNLABELLED_ADDENDS
            for pairs in self._pair_sums(cells)
        )

    def _pair_sums(self, cells: Sequence[str | None]) -> Iterator[list[tuple[float, _ColumnSum]]]:
        """Yield the row's numbers with their columns' sums, under each decimal mark that gives a non-zero one."""
        for mark, sums in self._sums.items():
            values = _parse_numbers(pa.array([cells[position] for position in sums], pa.string()), mark).to_pylist()
            if any(values):
                yield [pair for pair in zip(values, sums.values(), strict=True) if pair[0] is not None]

    @functools.cached_property
    def _id_positions(self) -> list[int]:
        """The columns that may identify a row: filled in all sampled rows but one, and not between other numbers."""
        sample, shapes = self._dialect.sample, self._dialect.shapes
        filled = [position for position, values in enumerate(sample) if sum(map(is_missing, values)) <= 1]
        return [index for index in filled if shapes[index] is not Shape.NUMBER or index in (filled[0], filled[-1])]

    def _select_totals(self, columns: Sequence[pa.Array], position: int, indices: np.ndarray) -> list[int]:
        labels = columns[position].take(indices)
        if self._dialect.shapes[position] is not Shape.TEXT:
            return indices[to_mask(pc.match_substring_regex(labels, _ANY_LABEL))].tolist()
        is_label = pc.match_substring_regex(labels, _EXACT_LABEL)
        indices = indices[to_mask(pc.and_not(is_label, pc.is_in(labels, self._get_categories(position))))]
        # A row with other text, such as an id, is data.
        for column in columns[position + 1 :]:
            if len(indices):
                cells = column.take(indices).fill_null("").to_pylist()
                indices = indices[[is_missing(cell) or numerals.is_number(cell) for cell in cells]]
        return indices.tolist()

    def _get_categories(self, position: int) -> pa.Array:
        """Return the values that repeat in the first rows, unless only labels do. "Total" can be a category."""
        repeated = [value for value, count in Counter(self._dialect.sample[position]).items() if value and count > 1]
        is_categorical = not all(re.match(_EXACT_LABEL, value) for value in repeated)
        categories = [value for value in repeated if is_categorical and not value.lower().startswith("sub")]
        return pa.array(categories, pa.string())

    @functools.cached_property
    def _sums(self) -> dict[str, dict[int, _ColumnSum]]:
        """Under each decimal mark, the sums of the first numeric columns."""
        positions = [position for position, shape in enumerate(self._dialect.shapes) if shape is Shape.NUMBER]
        sums = {mark: {index: _ColumnSum() for index in positions[:MAX_SUMMED_COLUMNS]} for mark in numerals.OTHER_MARK}
        for batch in self._iter_data():
            for mark, column_sums in sums.items():
                for position, column in column_sums.items():
                    numbers = _parse_numbers(batch[position], mark)
                    column.total += pc.sum(numbers, min_count=0).as_py()
                    column.nonzero_count += pc.not_equal(numbers, 0).true_count
        return sums


def _parse_numbers(values: pa.Array, mark: str) -> pa.Array:
    """A value that is not a number becomes null."""
    numbers = pc.if_else(numerals.match_numbers(values, mark), numerals.normalize_numbers(values, mark), None)
    return pc.utf8_trim_whitespace(numbers).cast(pa.float64())

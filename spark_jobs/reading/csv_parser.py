"""Parses a block of CSV into data rows, rejected rows and skipped lines. Every column is text."""

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from model_registry import numerals
from spark_jobs.reading import stray_quotes, text
from spark_jobs.reading.cells import EMPTY, Indices, count_byte, match_byte, to_mask
from spark_jobs.reading.dialect import SEPARATORS, Dialect
from spark_jobs.reading.headers import HeaderMatcher
from spark_jobs.reading.quoting import RFC_VALUE
from spark_jobs.reading.text import BLANK_CHARACTERS
from spark_jobs.reading.totals import TotalDetector


class RaggedRecord(NamedTuple):
    """A record with too few or too many fields."""

    record_index: int
    text: str


class CountedRows(NamedTuple):
    batch: pa.RecordBatch
    line_counts: np.ndarray


@dataclass
class ParsedBlock:
    data: CountedRows
    totals: CountedRows
    ragged: list[str] = field(default_factory=list)
    skipped_lines: Counter[str] = field(default_factory=Counter)


class CsvParser:
    def __init__(self, dialect: Dialect, iter_data: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        """`iter_data` yields all the file's data rows."""
        self._dialect = dialect
        self._stray_quotes = stray_quotes.StrayQuoteDetector(dialect)
        self.headers = HeaderMatcher(dialect)
        self.totals = TotalDetector(dialect, iter_data)

    def parse(self, block: bytes, *, has_quoting: bool) -> ParsedBlock:
        """`block` is whole records, in RFC 4180's form if `has_quoting`. Raises `LineError`."""
        batch, ragged = self._split_fields(block, has_quoting=has_quoting)

        def build_error(record_index: int, message: str) -> text.LineError:
            return text.LineError(self._find_line(block, record_index, has_quoting=has_quoting), message)

        line_counts = np.ones(batch.num_rows, np.int64)
        for position, column in enumerate(batch.columns if has_quoting else ()):
            if numerals.contains_bytes(column, b"\r\n"):
                break_counts = _count_line_breaks(column)
                line_counts += break_counts
                if (index := self._stray_quotes.find_value(column, position, break_counts > 0)) is not None:
                    raise build_error(_to_record_index(index, ragged), stray_quotes.MESSAGE)
        columns = [_trim(column) for column in batch.columns] if self._dialect.is_padded else batch.columns
        batch = pa.record_batch(columns, schema=batch.schema)

        headers = []
        for index in self.headers.find_candidates(columns).tolist():
            cells = [column[index].as_py() for column in columns]
            if self.headers.is_repeated(cells):
                headers.append(index)
            elif self.headers.is_header(cells):
                raise build_error(_to_record_index(index, ragged), self.headers.describe_mismatch(cells))
        blanks = _find_blank_rows(columns).tolist()
        totals = sorted(set(self.totals.find_totals(columns)).difference(headers))
        is_data = np.ones(batch.num_rows, bool)
        is_data[[*headers, *blanks, *totals]] = False
        parsed = ParsedBlock(
            CountedRows(batch if is_data.all() else batch.filter(is_data), line_counts[is_data]),
            CountedRows(batch.take(totals) if totals else batch.slice(0, 0), line_counts[totals]),
        )
        for cause, indices in (("repeated header", headers), ("blank", blanks)):
            parsed.skipped_lines[cause] = int(line_counts[indices].sum())

        for record_index, record in ragged:
            cells = re.split(f"[{SEPARATORS}]", record)
            if not record.strip(f'{BLANK_CHARACTERS}"{self._dialect.separator}'):
                parsed.skipped_lines["blank"] += count_record_lines(record)
            elif self.headers.is_repeated(record.split(self._dialect.separator)):
                parsed.skipped_lines["repeated header"] += count_record_lines(record)
            elif self.headers.is_header(cells):
                raise build_error(record_index, self.headers.describe_mismatch([record]))
            elif self._stray_quotes.contains_rows(record):
                raise build_error(record_index, stray_quotes.MESSAGE)
            else:
                parsed.ragged.append(record)
        return parsed

    def _split_fields(self, block: bytes, *, has_quoting: bool) -> tuple[pa.RecordBatch, list[RaggedRecord]]:
        names, ragged = [str(position) for position in range(len(self._dialect.names))], []

        def collect_ragged(row: Any) -> str:
            ragged.append(RaggedRecord(row.number - 1, row.text))
            return "skip"

        table = csv.read_csv(
            # Arrow drops a leading byte-order mark, and refuses an empty input.
            pa.py_buffer(b"\n" if block == codecs.BOM_UTF8 else block),
            csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            csv.ParseOptions(
                delimiter=self._dialect.separator,
                quote_char='"' if has_quoting else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_ragged,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                # A writer that quotes only where needed, as Spark does, writes "" to tell an empty string from null.
                quoted_strings_can_be_null=self._dialect.is_text_quoted,
            ),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        return pa.record_batch(columns, names=names), ragged

    def _find_line(self, block: bytes, record_index: int, *, has_quoting: bool) -> int:
        if not has_quoting:
            return record_index
        separator = self._dialect.separator
        field_pattern = rf'(?:"{RFC_VALUE}"|[^{separator}\r\n]*)'
        records = re.finditer(rf"{field_pattern}(?:[{separator}]{field_pattern})*+(?:\r\n?|\n)?".encode(), block)
        return text.count_line_breaks(block[: next(itertools.islice(records, record_index, None)).start()])


def count_record_lines(record: str) -> int:
    return 1 + len(re.findall(r"\r\n?|\n", record))


def _count_line_breaks(column: pa.Array) -> np.ndarray:
    if not numerals.contains_bytes(column, b"\r"):
        return count_byte(column, "\n")
    return (
        count_byte(column, "\n") + count_byte(column, "\r") - pc.count_substring(column, "\r\n").fill_null(0).to_numpy()
    )


def _to_record_index(row_index: int, ragged: Sequence[RaggedRecord]) -> int:
    for record in ragged:
        row_index += record.record_index <= row_index
    return row_index


def _trim(column: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _find_blank_rows(columns: Sequence[pa.Array]) -> Indices:
    indices = np.flatnonzero(match_byte(columns[0], 0, BLANK_CHARACTERS.encode() + EMPTY))
    for column in columns:
        if len(indices):
            indices = indices[to_mask(pc.equal(pc.utf8_trim(column.take(indices).fill_null(""), BLANK_CHARACTERS), ""))]
    return indices

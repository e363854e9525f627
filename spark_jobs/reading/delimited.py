"""Reads CSV in the Python worker. Every column is text, so that `007` and `NA` stay as they are."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from lakestore import join
from model_registry import numerals
from model_registry.columns import find_columns
from spark_jobs.planning import Piece, Split, row_at
from spark_jobs.reading import text, totals
from spark_jobs.reading.csv_parser import CsvParser, ParsedBlock, count_record_lines
from spark_jobs.reading.decimal_marks import DecimalMarks
from spark_jobs.reading.dialect import read_dialect
from spark_jobs.reading.quoting import Quoting
from spark_jobs.reading.rows import Rows, naming_the_file
from spark_jobs.spec import Input

FORM = "CSV"
BLOCK_BYTES = 4 << 20


def count_rows(location: str, size: int) -> int:
    """An estimate, from the first lines."""
    head = text.read_head(location, size, FORM)
    return text.estimate_rows(location, size, head, max(len(head.strip().splitlines()) - 1, 0))


def read_piece(hour: Input, piece: Piece, split: Split, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
    location = join(hour.folder, piece.name)
    with naming_the_file(location, FORM):
        file = CsvFile(location, piece.size, [*hour.known_columns, *(columns or ())])
    if not file.dialect.names:
        batch = pa.record_batch({name: pa.nulls(0, pa.string()) for name in columns or ()})
        blank_count = 0 if piece.start else text.count_lines(location, piece.size)
        yield Rows(batch, location, line_count=0, skipped_lines={"blank": blank_count})
        return
    selection = ColumnSelection(hour, file, columns)
    for block in file.iter_blocks(*_get_byte_range(piece, split)):
        yield from _to_rows(file, selection, block)
    no_data = pa.record_batch([pa.nulls(0, pa.string())] * len(file.dialect.names), names=file.dialect.names)
    yield Rows(
        selection.select_data(no_data), location, line_count=0, skipped_lines={} if piece.start else file.header_lines
    )


class CsvFile:
    def __init__(self, location: str, size: int, known_columns: Sequence[str]) -> None:
        self.location, self._size = location, size
        self._head = text.read_head(location, size, FORM)
        self.dialect = read_dialect(self._head, known_columns)
        self._quoting = Quoting(location, self._head, self.dialect, self._iter_body)
        self.parser = CsvParser(self.dialect, self.iter_data)
        with text.locate_errors(location, size, 0):
            self.parser.headers.check_titles(self._head)
        if not self.dialect.names and len(self._head) >= text.HEAD_BYTES:
            raise pa.ArrowInvalid(f"its first {text.HEAD_BYTES >> 10} KB have no header. Make it the first line")

    @property
    def header_lines(self) -> Mapping[str, int]:
        title_count = text.count_line_breaks(self._head[: self.dialect.header_start])
        header_count = len(self._head[self.dialect.header_start : self.dialect.header_end].splitlines())
        return +Counter(title=title_count, header=header_count)

    def iter_blocks(self, start: int, end: int) -> Iterator[ParsedBlock]:
        """Parse the rows that start in a byte range. The quotes in all earlier rows determine where they are."""
        with text.open_text(self.location, self._size, FORM) as file:
            position = len(file.read(self.dialect.header_end))
            while start < end > position:
                size = min(BLOCK_BYTES, (start if position < start else end) - position)
                with text.locate_errors(self.location, self._size, position):
                    block, is_standard = self._quoting.read_rows(file, size)
                    if not block:
                        return
                    if position >= start:
                        records = block if is_standard else self._quoting.standardize(block)
                        yield self.parser.parse(records, has_quoting=self._quoting.has_quoting(block))
                position += len(block)

    def iter_data(self) -> Iterator[pa.RecordBatch]:
        return (block.data.batch for block in self.iter_blocks(0, sys.maxsize))

    def _iter_body(self) -> Iterator[bytes]:
        yield self._head[self.dialect.header_end :]
        if len(self._head) >= text.HEAD_BYTES:
            with text.open_text(self.location, self._size, FORM) as file:
                file.read(len(self._head))
                while block := text.read_lines(file, text.BUFFER_BYTES):
                    yield block


class ColumnSelection:
    """The requested columns of a file, with their decimal marks."""

    def __init__(self, input_snapshot: Input, file: CsvFile, columns: Sequence[str] | None) -> None:
        names, where = file.dialect.names, f"The input file {file.location}"
        if columns:
            self._positions = {name: names.index(found) for name, found in find_columns(columns, names, where).items()}
        else:
            # Duplicate names are an error only once a column is requested by name.
            self._positions = {name: names.index(name) for name in names if name}
        self._configured, self._marks = {numerals.MARK: input_snapshot.decimal or numerals.UNKNOWN}, None
        if not input_snapshot.decimal:
            kept = {name.casefold() for name in input_snapshot.known_columns}
            features = (
                []
                if input_snapshot.sql
                else [index for name, index in self._positions.items() if name.casefold() not in kept]
            )
            self._marks = DecimalMarks(file.location, file.dialect, self._positions.values(), features, file.iter_data)

    def select_data(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        metadata = self._marks.build_metadata(batch) if self._marks else {}
        fields = [
            pa.field(name, pa.string(), metadata=metadata.get(position) or self._configured)
            for name, position in self._positions.items()
        ]
        return pa.record_batch([batch[position] for position in self._positions.values()], schema=pa.schema(fields))

    def select_rejected(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({name: batch[position] for name, position in self._positions.items()})

    def build_nulls(self, row_count: int) -> pa.RecordBatch:
        return pa.record_batch(dict.fromkeys(self._positions, pa.nulls(row_count, pa.string())))


def _to_rows(file: CsvFile, selection: ColumnSelection, block: ParsedBlock) -> Iterator[Rows]:
    (data, line_counts), skipped = block.data, block.skipped_lines
    if file.parser.totals.ends_with_unlabelled_total(data):
        skipped["total row"] += int(line_counts[-1])
        data, line_counts = data[:-1], line_counts[:-1]
    total_rows = [list(row.values()) for row in block.totals.batch.to_pylist()]
    is_sum = np.array([file.parser.totals.holds_sums(row) for row in total_rows], bool)
    skipped["total row"] += int(block.totals.line_counts[is_sum].sum())
    yield Rows(selection.select_data(data), file.location, line_count=int(line_counts.sum()), skipped_lines=+skipped)
    if not is_sum.all():
        reasons = [f"{totals.REASON}: {', '.join(filter(None, row))[:200]}" for row in total_rows]
        batch = selection.select_rejected(block.totals.batch.filter(~is_sum))
        line_count = int(block.totals.line_counts[~is_sum].sum())
        yield Rows(batch, file.location, pa.array(reasons).filter(~is_sum), line_count=line_count)
    if block.ragged:
        cause = f"the row does not have the header's {len(file.dialect.names)} fields"
        reasons = [f"{cause}: {record[:200]}" for record in block.ragged]
        line_count = sum(map(count_record_lines, block.ragged))
        yield Rows(selection.build_nulls(len(reasons)), file.location, pa.array(reasons), line_count=line_count)


def _get_byte_range(piece: Piece, split: Split) -> tuple[int, int]:
    """A file is shared like one row group, because each share must follow the quotes in all that comes before it."""
    if text.codec(piece.name):
        return (0, 0) if piece.start else (0, sys.maxsize)
    start, end = (row_at(cut, piece.size, [(piece.size, piece.size)], split) for cut in (piece.start, piece.end))
    return start, end

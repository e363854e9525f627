"""Reads ORC in the Python worker."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import orc

from lakestore import HourscoreError, join
from spark_jobs.planning import Piece, Split, row_at
from spark_jobs.reading import batching
from spark_jobs.reading.columnar import open_file, read_columns
from spark_jobs.reading.nested import transform_leaves
from spark_jobs.reading.orc_footer import OrcFooter
from spark_jobs.reading.orc_times import convert_time_leaf, has_time_leaf
from spark_jobs.reading.rows import Rows
from spark_jobs.spec import Input

_STRIPE_UNITS = 1 << 20
"""Splits cut a file as if each stripe had this many rows. A stored plan depends on that."""


@contextlib.contextmanager
def _open(location: str, size: int) -> Iterator[orc.ORCFile]:
    with open_file(location, size, "ORC") as file:
        yield orc.ORCFile(file)


def count_rows(location: str, size: int) -> int:
    with _open(location, size) as file:
        return file.nrows


def needs_spark(location: str, size: int, kept: Sequence[str]) -> bool:
    """Whether one of `kept` (any column, if it is empty) holds times, of which only Spark reads every value."""
    names = {name.casefold() for name in kept}
    # A damaged file is for the job to report.
    with contextlib.suppress(HourscoreError), _open(location, size) as file:
        return any(has_time_leaf(field) for field in file.schema if not names or field.name.casefold() in names)
    return False


def read_piece(hour: Input, piece: Piece, split: Split, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
    location = join(hour.folder, piece.name)
    with _open(location, piece.size) as file:
        decoder = _OrcDecoder(file)
        names = decoder.footer.column_names
        # Hive writes an empty bucket as a file without columns.
        if names or file.nrows:
            stripes = [(_STRIPE_UNITS, 1)] * file.nstripes
            start, end = (row_at(position, piece.size, stripes, split) for position in (piece.start, piece.end))
            yield from read_columns(
                location, names, columns, functools.partial(decoder.iter_batches, start, end, rows), rows
            )


class _OrcDecoder:
    def __init__(self, file: orc.ORCFile) -> None:
        self._file = file
        self.footer = OrcFooter(file)

    def iter_batches(self, start: int, end: int, max_rows: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """`start` and `end` are in `_STRIPE_UNITS`. There is always a batch, if only an empty one."""
        schema = self._read_schema(names)
        time_names = {field.name for field in schema if has_time_leaf(field)}
        fixed_names = [field.name for field in schema if batching.is_fixed_width(field.type)]
        variable_names = [field.name for field in schema if not batching.is_fixed_width(field.type)]
        variable_bytes = sum(map(self.footer.estimate_bytes, variable_names))
        batch_rows = batching.get_batch_rows(8 * len(fixed_names) + variable_bytes / max(self._file.nrows, 1), max_rows)
        chunk_rows = batch_rows if self.footer.has_statistics else min(batch_rows, batching.MIN_CHUNK_ROWS)
        sizer = batching.ChunkSizer(variable_bytes, self._file.nrows, chunk_rows)
        is_empty = True
        for stripe, row_count in enumerate(self.footer.stripe_row_counts):
            offsets = (min(max(cut - stripe * _STRIPE_UNITS, 0), _STRIPE_UNITS) for cut in (start, end))
            first_row, end_row = (offset * row_count // _STRIPE_UNITS for offset in offsets)
            if first_row == end_row:
                continue
            batches = self._iter_stripe(stripe, fixed_names, batch_rows)
            if variable_names:
                batches = batching.join_chunks(batches, self._iter_chunks(stripe, variable_names, sizer))
            is_empty = False
            for batch in batching.slice_batches(batches, first_row, end_row):
                yield self._convert_times(batch, time_names)
        if is_empty:
            yield self._convert_times(pa.RecordBatch.from_pylist([], schema), time_names)

    def _read_schema(self, names: Sequence[str]) -> pa.Schema:
        try:
            fields = {field.name: field for field in self._file.schema}
        except pa.ArrowTypeError:
            # One column has a type that pyarrow cannot map, but the others can be selected.
            return (
                next(self._iter_stripe(0, names, 1)).schema
                if self._file.nrows
                else self._file.reader.read(names).schema
            )
        return pa.schema([fields[name] for name in names])

    def _iter_stripe(self, stripe: int, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        # To Arrow, "a.b" selects a field of column "a" if there is one, so all columns are decoded instead.
        if any("." in name and name.partition(".")[0] in self.footer.column_names for name in names):
            return (batch.select(names) for batch in self._file.reader.iter_batches(batch_rows, [stripe], None))
        return self._file.reader.iter_batches(batch_rows, [stripe], names)

    def _iter_chunks(self, stripe: int, names: Sequence[str], sizer: batching.ChunkSizer) -> Iterator[pa.RecordBatch]:
        """A change of chunk size decodes the stripe again from its start, so the size grows only after one chunk."""
        row, row_count = 0, self.footer.stripe_row_counts[stripe]
        while row < row_count:
            chunk_rows = sizer.get_chunk_rows()
            for chunk in batching.slice_batches(self._iter_stripe(stripe, names, chunk_rows), row, row_count):
                is_first = row == 0
                row += chunk.num_rows
                sizer.record_chunk(chunk)
                yield chunk
                next_rows = sizer.get_chunk_rows()
                if next_rows < chunk_rows or (is_first and next_rows > chunk_rows):
                    break

    def _convert_times(self, batch: pa.RecordBatch, names: set[str]) -> pa.RecordBatch:
        convert = functools.partial(convert_time_leaf, is_proleptic=self.footer.is_proleptic)
        for index, field in enumerate(batch.schema if names else ()):
            if field.name in names:
                batch = batch.set_column(index, field.name, transform_leaves(batch.column(index), field, convert))
        return batch

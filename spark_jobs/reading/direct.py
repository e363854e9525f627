"""Reads an hour's files in the Python worker, so that rows never cross the JVM bridge."""

import contextlib
import functools
import math
import posixpath
from collections.abc import Iterator, Sequence

import pyarrow as pa

from lakestore import HourscoreError, join
from model_registry import numerals, schemas
from model_registry.columns import select_columns
from model_registry.model import Misfit
from spark_jobs.planning import Piece, Split
from spark_jobs.reading import delimited, json_lines, orc, parquet
from spark_jobs.reading.batching import is_fixed_width
from spark_jobs.reading.rows import Rows
from spark_jobs.spec import ColumnLister, Input, InputFile

SAMPLE_FILES = 4
MAX_SAMPLE_ROW_BYTES = 16 << 10
DECODE_S_PER_BYTE = {"csv": 1e-8, "jsonl": 1e-8}
"""Beyond what Parquet takes."""
_READERS = {"parquet": parquet, "csv": delimited, "jsonl": json_lines, "orc": orc}


def count_rows(hour: Input, file: InputFile) -> int:
    return _READERS[hour.format].count_rows(join(hour.folder, file.name), file.size)


def rows_per_byte(hour: Input) -> float:
    """As in the largest file."""
    largest = max(hour.files, key=lambda file: file.size, default=None)
    return count_rows(hour, largest) / largest.size if largest else 0


def read_piece(hour: Input, piece: Piece, split: Split, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
    """Those columns, or all, about `rows` at a time. A column that a folder gives wins over the file's, as in Spark."""
    values = hour.folder_values.get(posixpath.dirname(piece.name), {})
    given = {name.casefold(): name for name in hour.folder_types}
    own = None if columns is None else [name for name in columns if name.casefold() not in given]
    wanted = (
        given.values() if columns is None else [name for name in dict.fromkeys(columns) if name.casefold() in given]
    )
    for read in _READERS[hour.format].read_piece(hour, piece, split, own, rows):
        batch = read.batch
        if wanted:
            batch = batch.drop_columns([name for name in batch.schema.names if name.casefold() in given])
        for name in wanted:
            key = given[name.casefold()]
            value = pa.scalar(values.get(key), pa.string()).cast(pa.type_for_alias(hour.folder_types[key]))
            batch = batch.append_column(name, pa.repeat(value, read.batch.num_rows))
        yield read._replace(batch=batch)


def read_sample(hour: Input, rows: int, list_columns: ColumnLister | None = None) -> pa.RecordBatch:
    """The first rows of a few files across the hour, with all their columns.

    In wide rows, the columns of variable width that `list_columns` does not name are null. Without `list_columns`,
    wide rows give a shorter sample.
    """
    list_columns = functools.cache(list_columns) if list_columns else None
    step = max(1, len(hour.files) // SAMPLE_FILES)
    share = math.ceil(rows / min(SAMPLE_FILES, len(hour.files) or 1))
    batches: list[pa.RecordBatch] = []
    for _, file in sorted(enumerate(hour.files), key=lambda item: item[0] % step):
        if (batch := _first_rows(hour, file, share, list_columns)).num_rows:
            first = batches[0].schema if batches else batch.schema
            # Scoring takes each file as it is; for a sample, the files that match the first are enough.
            with contextlib.suppress(Misfit, pa.ArrowException):
                batch = select_columns(batch, first.names) if batches else batch
                if all(ours.metadata == theirs.metadata for ours, theirs in zip(batch.schema, first, strict=True)):
                    batches.append(batch.cast(first))
        if len(batches) == SAMPLE_FILES:
            break
    return pa.concat_batches(batches) if batches else pa.record_batch({})


def read_whole(hour: Input) -> Iterator[pa.RecordBatch]:
    for file in hour.files:
        yield from _batches(hour, file, 1 << 16)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """With every column of any of them, in its widest type."""
    if not batches:
        return pa.record_batch({})
    batch_schemas = [batch.schema for batch in batches]
    schema = numerals.merge_marks(schemas.widest(batch_schemas), batch_schemas)
    filled = (
        [
            batch[each.name] if batch.schema.get_field_index(each.name) >= 0 else pa.nulls(batch.num_rows)
            for each in schema
        ]
        for batch in batches
    )
    return pa.concat_batches([pa.record_batch(columns, names=schema.names).cast(schema) for columns in filled])


def _first_rows(hour: Input, file: InputFile, rows: int, list_columns: ColumnLister | None) -> pa.RecordBatch:
    batches, free_bytes = [], rows * MAX_SAMPLE_ROW_BYTES
    for batch in _batches(hour, file, rows):
        if list_columns and batch.num_rows and batch.nbytes > batch.num_rows * MAX_SAMPLE_ROW_BYTES:
            batch = _clear_unused_columns(batch, list_columns())
        batches.append(batch.slice(0, rows))
        free_bytes -= batch.nbytes
        if (rows := rows - batch.num_rows) <= 0 or (free_bytes < 0 and not list_columns):
            break
    # A column that the model never reads may well change its type.
    with contextlib.suppress(HourscoreError, pa.ArrowException):
        return joined(batches)
    return batches[0]


def _clear_unused_columns(batch: pa.RecordBatch, used_names: Sequence[str]) -> pa.RecordBatch:
    used = {name.casefold() for name in used_names}
    for index, field in enumerate(batch.schema):
        if field.name.casefold() not in used and not is_fixed_width(field.type):
            batch = batch.set_column(index, field, pa.nulls(batch.num_rows, field.type))
    return batch


def _batches(hour: Input, file: InputFile, rows: int) -> Iterator[pa.RecordBatch]:
    whole = Split(index=0, pieces=(Piece(file.name, file.size, 0, file.size),), share_bytes=file.size, max_shares=1)
    return (read.batch for read in read_piece(hour, whole.pieces[0], whole, None, rows) if read.unreadable is None)

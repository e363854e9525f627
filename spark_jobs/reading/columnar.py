"""What the readers of Parquet and ORC share."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import pyarrow as pa

import lakestore
from lakestore import HourscoreError
from model_registry.columns import find_columns
from spark_jobs.reading.rows import Rows, naming_the_file

UNREADABLE_TYPE = pa.struct([("unreadable by pyarrow", pa.null())])
"""The type of such a column in a sample. If a model needs the column, binding fails and shows this type."""
_SPARK_REMEDY = 'Set reader = "spark" under [input].'
_TYPE_REMEDY = "Rewrite it as a plain, unencrypted column, or do not use or keep it."
_REMEDY_BY_LIBRARY_ERROR = {
    "out of range for nanosecond": _SPARK_REMEDY,
    "Unknown Orc type kind|(?i:map.* keys?)|level histogram size mismatch": _TYPE_REMEDY,
}
"""The errors that mean an unsupported column, not a damaged file."""

BatchReader = Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
"""Yields the same rows of the named columns on each call, in any column order."""


class UnsupportedColumnError(Exception):
    """Raised by a `BatchReader`. `read_columns` finds out which column it is."""

    def __init__(self, cause: str, *, spark_can_read: bool = False) -> None:
        super().__init__(f"{cause.strip().rstrip('.')}. {_SPARK_REMEDY if spark_can_read else _TYPE_REMEDY}")


@contextlib.contextmanager
def open_file(location: str, size: int, form: str) -> Iterator[pa.OSFile | IO[bytes]]:
    """Arrow's own file spares a local read two copies."""
    scheme, _, path = lakestore.split(location)
    with (
        naming_the_file(location, form),
        pa.OSFile(path) if scheme == "file" else lakestore.open_read(location, size) as file,
    ):
        yield file


def read_columns(
    location: str, available: Sequence[str], columns: Sequence[str] | None, read_batches: BatchReader, max_rows: int
) -> Iterator[Rows]:
    """Yield `columns`, or all columns if it is None. Only a column that is requested by name can be refused."""
    if columns is None:
        spellings = {name: name for name in available}
    else:
        spellings = find_columns(columns, available, f"The input file {location}")
    names = list(dict.fromkeys(spellings.values()))
    row_count = 0
    while True:
        try:
            for batch in _skip_rows(read_batches(names), row_count):
                row_count += batch.num_rows
                yield Rows(_arrange_columns(batch, spellings), location)
            return
        except (UnsupportedColumnError, pa.ArrowException, OSError) as error:
            if not _describe_unsupported(error):
                raise
            problems = {name: _probe_column(read_batches([name]), row_count + max_rows) for name in names}
            unsupported = [name for name in names if problems[name]]
            if not unsupported:
                raise (error.__cause__ or error) from None
            if columns is not None:
                name = unsupported[0]
                raise HourscoreError(f"Column {name!r} of {location} cannot be read: {problems[name]}") from error
            names = [name for name in names if not problems[name]]


def _describe_unsupported(error: Exception) -> str | None:
    """Return the cause and the remedy, or None if `error` is of another kind."""
    if isinstance(error, UnsupportedColumnError):
        return str(error)
    for pattern, remedy in _REMEDY_BY_LIBRARY_ERROR.items():
        if re.search(pattern, str(error)) and not getattr(error, "errno", None):
            return f"{str(error).strip().rstrip('.')}. {remedy}"
    return None


def _probe_column(batches: Iterator[pa.RecordBatch], row_count: int) -> str | None:
    """Return why the first `row_count` rows are unsupported, or None if they are not."""
    try:
        for batch in batches:
            if (row_count := row_count - batch.num_rows) <= 0:
                break
    except (UnsupportedColumnError, pa.ArrowException, OSError) as error:
        return _describe_unsupported(error)
    return None


def _skip_rows(batches: Iterator[pa.RecordBatch], row_count: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if not row_count or row_count < batch.num_rows:
            yield batch.slice(row_count)
        row_count = max(row_count - batch.num_rows, 0)


def _arrange_columns(batch: pa.RecordBatch, spellings: dict[str, str]) -> pa.RecordBatch:
    """Order and rename the columns. Of several with one name, the first is taken."""
    indices = {name: index for index, name in reversed(list(enumerate(batch.schema.names)))}
    for name in spellings.values():
        if name not in indices:
            indices[name] = batch.num_columns
            batch = batch.append_column(name, pa.nulls(batch.num_rows, UNREADABLE_TYPE))
    batch = batch.select([indices[name] for name in spellings.values()])
    return batch.rename_columns(list(spellings)) if spellings else batch

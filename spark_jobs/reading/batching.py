"""Bounds the decoded size of a batch, which an encoded size does not predict for strings, binaries and lists.

Columns of uniform size are decoded a batch at a time. The others are decoded in smaller chunks, which are
concatenated until the batch is full.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyarrow import types

BATCH_BYTES = 8 << 20
MAX_CHUNK_ROWS = 1024
MIN_CHUNK_ROWS = 16
"""For rows of unknown size. Rows that are known to be large get smaller chunks."""


def get_batch_rows(row_bytes: float, max_rows: int) -> int:
    """Return `max_rows`, or the largest power of two that fits `BATCH_BYTES`, which divides into whole model calls."""
    row_count = max(1, int(BATCH_BYTES / max(row_bytes, 1)))
    return max_rows if max_rows <= row_count else 1 << (row_count.bit_length() - 1)


def is_fixed_width(data_type: pa.DataType) -> bool:
    return types.is_primitive(data_type) or types.is_decimal(data_type) or types.is_null(data_type)


class ChunkSizer:
    """Chooses the row count of the next chunk, from the chunks so far and from the footer's total."""

    def __init__(self, total_bytes: int, row_count: int, max_rows: int) -> None:
        """`total_bytes` estimates the decoded size of all `row_count` rows, and may be too low."""
        self._total_bytes, self._row_count = total_bytes, row_count
        self._max_rows = get_batch_rows(total_bytes / max(row_count, 1), min(max_rows, MAX_CHUNK_ROWS))
        self._decoded_bytes = self._decoded_rows = 0

    def get_chunk_rows(self) -> int:
        if self._decoded_rows and not self._has_larger_rows_ahead():
            return self._max_rows
        return min(self._max_rows, MIN_CHUNK_ROWS)

    def record_chunk(self, chunk: pa.RecordBatch) -> None:
        size = chunk.get_total_buffer_size()
        self._decoded_bytes += size
        self._decoded_rows += chunk.num_rows
        self._max_rows = get_batch_rows(size / max(chunk.num_rows, 1), self._max_rows)

    def _has_larger_rows_ahead(self) -> bool:
        """Whether more bytes remain than the mean so far explains, beyond a margin for sampling error."""
        expected_bytes = self._decoded_bytes / self._decoded_rows * (self._row_count - self._decoded_rows)
        return self._total_bytes - self._decoded_bytes > 1.25 * expected_bytes + 2 * BATCH_BYTES


def join_chunks(batches: Iterable[pa.RecordBatch], chunks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Append the columns of `chunks` to the same rows of `batches`, splitting a batch that would exceed the bound."""
    pending = pa.record_batch({})
    for batch in batches:
        while batch.num_rows:
            collected, row_count, size = [], 0, 0
            while row_count < batch.num_rows and size < BATCH_BYTES:
                if not pending.num_rows and (pending := next(chunks, None)) is None:
                    raise pa.ArrowInvalid("its columns differ in their row counts")
                size += pending.get_total_buffer_size()
                collected.append(pending.slice(0, batch.num_rows - row_count))
                pending = pending.slice(collected[-1].num_rows)
                row_count += collected[-1].num_rows
            joined = pa.concat_batches(collected) if len(collected) > 1 else collected[0]
            del collected
            schema = pa.schema([*batch.schema, *joined.schema])
            yield pa.record_batch([*batch.slice(0, row_count).columns, *joined.columns], schema=schema)
            batch = batch.slice(row_count)


def slice_batches(batches: Iterable[pa.RecordBatch], start: int, end: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows from index `start` up to `end`."""
    row = 0
    for batch in batches:
        skipped = max(start - row, 0)
        if skipped < batch.num_rows:
            yield batch.slice(skipped, min(end - row, batch.num_rows) - skipped)
        if (row := row + batch.num_rows) >= end:
            return
    raise pa.ArrowInvalid("it holds fewer rows than its footer says")

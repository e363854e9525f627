"""Decodes a Parquet file's rows in batches of bounded size."""

import functools
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spark_jobs.reading import batching
from spark_jobs.reading.batching import BATCH_BYTES, ChunkSizer, get_batch_rows

BUFFER_BYTES = 256 << 10
"""For each column. Without a buffer, pyarrow holds a whole row group, which may be gigabytes."""
LOCAL_BUFFER_BYTES = 16 << 10
"""Where a read is cheap, a buffer smaller than a page spares the page a copy."""
FETCH_BYTES = 256 << 20
_UNKNOWN_VALUE_BYTES = 128 << 10
"""The assumed length of a value where the file gives no bound, as for DELTA_BYTE_ARRAY."""
_MAX_CATEGORY_BYTES = 256
_DICTIONARY_PAGE_BYTES = 1 << 20
"""At this size, writers switch from a dictionary to another encoding by default."""
_VALUE_BYTES = {
    "BOOLEAN": 1,
    "INT_8": 1,
    "UINT_8": 1,
    "INT_16": 2,
    "UINT_16": 2,
    "INT32": 4,
    "FLOAT": 4,
    "BYTE_ARRAY": 4,
}
"""By converted type or physical type. Other types take 8 bytes."""


class _SizeEstimate(NamedTuple):
    """The decoded size of columns in one row group."""

    total_bytes: int
    """Without `repeated_bytes`."""
    repeated_bytes: float
    """The most that a dictionary or a delta encoding adds to a row."""
    is_uniform: bool
    """Whether every row is known to be small or of the same size."""


class ParquetDecoder:
    """A leaf is the index of a Parquet column. A top-level column has one or more."""

    def __init__(self, file: pa.OSFile | IO[bytes], metadata: pq.FileMetaData) -> None:
        self._file, self._metadata = file, metadata
        self._row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        is_local = isinstance(file, pa.OSFile | io.BytesIO)
        self._buffer_bytes = LOCAL_BUFFER_BYTES if is_local else BUFFER_BYTES
        # On HDFS each read is a request, so a row group that fits is fetched at once.
        prefetch = not is_local and all(group.total_byte_size <= FETCH_BYTES for group in self._row_groups)
        self._reader = self._open_reader(buffer_size=0 if prefetch else self._buffer_bytes, pre_buffer=prefetch)
        self.schema: pa.Schema = self._reader.schema_arrow
        self.leaves: dict[str, list[int]] = {name: [] for name in self.schema.names}
        for leaf, path in enumerate(self._reader.column_paths):
            self.leaves[path[0]].append(leaf)

    def get_row_group_sizes(self) -> list[tuple[int, int]]:
        """Return each row group's row count and byte count."""
        return [(group.num_rows, group.total_byte_size) for group in self._row_groups]

    def iter_batches(self, names: Sequence[str], start: int, end: int, max_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield rows `start` up to `end` of the top-level columns `names`, in any column order."""
        first_row = 0
        for index, group in enumerate(self._row_groups):
            group_start, group_end = max(start - first_row, 0), min(end - first_row, group.num_rows)
            if group_start < group_end:
                yield from batching.slice_batches(self._iter_row_group(index, names, max_rows), group_start, group_end)
            first_row += group.num_rows

    def _open_reader(self, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            self._file,
            metadata=self._metadata,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            **options,
        )
        return reader

    def _iter_row_group(self, index: int, names: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        row_count = self._row_groups[index].num_rows
        estimates = {leaf: self._estimate_size(index, leaf) for name in names for leaf in self.leaves[name]}
        uniform_leaves: list[int] = []
        variable_leaves: list[int] = []
        for name in names:
            is_uniform = all(estimates[leaf].is_uniform for leaf in self.leaves[name])
            (uniform_leaves if is_uniform else variable_leaves).extend(self.leaves[name])
        row_bytes = sum(estimate.total_bytes for estimate in estimates.values()) / row_count
        row_bytes += sum(estimates[leaf].repeated_bytes for leaf in uniform_leaves)
        batch_rows = get_batch_rows(row_bytes, max_rows)
        batches = self._reader.iter_batches(batch_rows, [index], uniform_leaves, use_threads=False)
        if not variable_leaves:
            return batches
        chunk_rows = get_batch_rows(sum(estimates[leaf].repeated_bytes for leaf in variable_leaves), batch_rows)
        sizer = ChunkSizer(sum(estimates[leaf].total_bytes for leaf in variable_leaves), row_count, chunk_rows)
        return batching.join_chunks(batches, self._iter_chunks(index, variable_leaves, sizer, batch_rows))

    def _iter_chunks(
        self, index: int, leaves: Sequence[int], sizer: ChunkSizer, batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """The reader has one batch size for all of its iterators, and consults it for each batch."""
        for chunk in self._reader.iter_batches(sizer.get_chunk_rows(), [index], leaves, use_threads=False):
            sizer.record_chunk(chunk)
            self._reader.set_batch_size(batch_rows)
            yield chunk
            self._reader.set_batch_size(sizer.get_chunk_rows())

    def _estimate_size(self, index: int, leaf: int) -> _SizeEstimate:
        group, column = self._row_groups[index], self._metadata.schema.column(leaf)
        if column.max_repetition_level:
            # `group.column` aborts the process if the chunk's level histograms contradict the schema. A reader raises.
            next(self._probe_reader.iter_batches(0, [index], [leaf], use_threads=False), None)
        chunk, physical_type = group.column(leaf), column.physical_type
        encoded_bytes, value_count = chunk.total_uncompressed_size, chunk.num_values
        value_bytes = _VALUE_BYTES.get(column.converted_type) or _VALUE_BYTES.get(physical_type, 8)
        if physical_type == "FIXED_LEN_BYTE_ARRAY":
            value_bytes = column.length
        total_bytes, is_scalar = max(encoded_bytes, value_count * value_bytes), not column.max_repetition_level
        if physical_type != "BYTE_ARRAY":
            return _SizeEstimate(total_bytes, 0, is_scalar)
        if encoded_bytes * value_count <= BATCH_BYTES // 8:
            # No value is longer than its column chunk, so the dictionary is not worth reading.
            return _SizeEstimate(total_bytes, encoded_bytes * value_count / group.num_rows, False)
        max_length, is_category = 0, False
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            max_length = _UNKNOWN_VALUE_BYTES
        if any("DICTIONARY" in encoding for encoding in chunk.encodings):
            max_length = max(max_length, self._read_max_dictionary_length(index, leaf))
            has_only_indices = encoded_bytes <= 3 * value_count + _DICTIONARY_PAGE_BYTES
            is_category = has_only_indices and max_length <= _MAX_CATEGORY_BYTES
        return _SizeEstimate(total_bytes, max_length * value_count / group.num_rows, is_scalar and is_category)

    @functools.cached_property
    def _probe_reader(self) -> pq.ParquetReader:
        leaves = range(self._metadata.num_columns)
        return self._open_reader(buffer_size=self._buffer_bytes, pre_buffer=False, read_dictionary=leaves)

    def _read_max_dictionary_length(self, index: int, leaf: int) -> int:
        """One row in Arrow's dictionary type carries the whole dictionary, unless that row is an empty list."""
        array = next(self._probe_reader.iter_batches(1, [index], [leaf], use_threads=False)).column(0)
        while pa.types.is_nested(array.type):
            array = array.field(0) if pa.types.is_struct(array.type) else array.values
        if pa.types.is_dictionary(array.type) and len(array.dictionary):
            return pc.max(pc.binary_length(array.dictionary)).as_py()
        return _UNKNOWN_VALUE_BYTES

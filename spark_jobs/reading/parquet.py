"""Reads Parquet in the Python worker."""

import functools
import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import types

from lakestore import join
from spark_jobs.planning import Piece, Split, row_at
from spark_jobs.reading import legacy_calendar
from spark_jobs.reading.columnar import UnsupportedColumnError, open_file, read_columns
from spark_jobs.reading.nested import iter_fields, transform_leaves
from spark_jobs.reading.parquet_batches import ParquetDecoder
from spark_jobs.reading.parquet_footer import Footer, read_footer
from spark_jobs.reading.rows import SPARK_SCHEMA, Rows, with_spark_types
from spark_jobs.spec import Input

SPARK_VERSION_KEY = b"org.apache.spark.version"
_TIME_ZONE_KEY = b"org.apache.spark.timeZone"
_LEGACY_DATETIME = (b"org.apache.spark.legacyDateTime", b"3.0.0")
_LEGACY_INT96 = (b"org.apache.spark.legacyINT96", b"3.1.0")
"""The footer key that marks the legacy calendar, and the first Spark version that does not imply it."""


def count_rows(location: str, size: int) -> int:
    with open_file(location, size, "Parquet") as file:
        return read_footer(file).metadata.num_rows


def read_piece(hour: Input, piece: Piece, split: Split, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
    """A piece's rows, at most `rows` at a time. There is always a batch, if only an empty one."""
    location = join(hour.folder, piece.name)
    with open_file(location, piece.size, "Parquet") as file:
        footer = read_footer(file)
        decoder = ParquetDecoder(file, footer.metadata)
        sizes = decoder.get_row_group_sizes()
        start, end = (row_at(position, piece.size, sizes, split) for position in (piece.start, piece.end))
        read_batches = functools.partial(_read_batches, footer, decoder, start, end, rows)
        yield from read_columns(location, decoder.schema.names, columns, read_batches, rows)


def _read_batches(
    footer: Footer, decoder: ParquetDecoder, start: int, end: int, max_rows: int, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    for name in footer.unreadable.keys() & set(names):
        raise UnsupportedColumnError(footer.unreadable[name])
    converter = _SparkConverter(footer, decoder)
    if start == end:
        fields = [field for field in decoder.schema if field.name in names]
        yield converter.convert_batch(pa.RecordBatch.from_pylist([], pa.schema(fields)))
    try:
        yield from map(converter.convert_batch, decoder.iter_batches(names, start, end, max_rows))
    except (pa.ArrowException, OSError) as error:
        # A map that already violates the format may have null keys or inconsistent levels too.
        if footer.map_types.keys().isdisjoint(names) or getattr(error, "errno", None):
            raise
        raise UnsupportedColumnError(str(error)) from error


class _SparkConverter:
    """Gives columns the types and values that Spark reads."""

    def __init__(self, footer: Footer, decoder: ParquetDecoder) -> None:
        self._footer, self._leaves = footer, decoder.leaves
        self._key_values = footer.metadata.metadata or {}
        written = self._key_values.get(SPARK_SCHEMA, b"")
        spark_fields = json.loads(written)["fields"] if b'"udt"' in written else []
        self._spark_types = {field["name"]: field["type"] for field in spark_fields}
        self._converted_names = {field.name for field in decoder.schema if self._needs_conversion(field)}
        self._has_plain_fields = all(field.nullable and not field.metadata for field in decoder.schema)

    def convert_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Fields become nullable and lose their metadata, so that a column has one field in all files."""
        if batch.num_columns and (self._converted_names or not self._has_plain_fields):
            names, arrays = batch.schema.names, batch.columns
            for index, name in enumerate(names):
                if name in self._converted_names:
                    arrays[index] = self._convert_column(arrays[index], batch.field(index))
            batch = pa.record_batch(arrays, names=names)
        return with_spark_types(batch, self._spark_types)

    def _needs_conversion(self, field: pa.Field) -> bool:
        has_time_leaf = any(types.is_temporal(child.type) for child in iter_fields(field))
        return has_time_leaf or field.name in self._footer.map_types

    def _convert_column(self, array: pa.Array, field: pa.Field) -> pa.Array:
        if map_type := self._footer.map_types.get(field.name):
            array = array.view(map_type)
        leaves = iter(self._leaves[field.name])
        return transform_leaves(array, field, lambda values, _: self._convert_leaf(values, next(leaves)))

    def _convert_leaf(self, values: pa.Array, leaf: int) -> pa.Array:
        if not types.is_temporal(values.type):
            return values
        is_int96 = self._footer.metadata.schema.column(leaf).physical_type == "INT96"
        if is_int96:
            # Spark's and Hive's INT96 timestamps are instants, which pyarrow reads as clock times.
            values = values.view(pa.timestamp(values.type.unit, "UTC"))
        if not self._is_legacy(*(_LEGACY_INT96 if is_int96 else _LEGACY_DATETIME)):
            return values
        if types.is_date32(values.type):
            return legacy_calendar.rebase_dates(values)
        if types.is_timestamp(values.type) and values.type.tz:
            return legacy_calendar.rebase_timestamps(values, self._key_values.get(_TIME_ZONE_KEY, b"").decode() or None)
        return values

    def _is_legacy(self, key: bytes, first_proleptic_version: bytes) -> bool:
        """Spark compares versions as strings, and by default takes another writer's file as proleptic."""
        version = self._key_values.get(SPARK_VERSION_KEY)
        return version is not None and (version < first_proleptic_version or key in self._key_values)

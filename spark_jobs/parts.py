"""Writes a task's rows as Parquet parts, under names that no other task can have."""

import contextlib
import json
import uuid
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

import lakestore
from model_registry import schemas
from spark_jobs.output_types import OutputConverter, get_inferred_schema
from spark_jobs.reading.nested import iter_fields
from spark_jobs.reading.parquet import SPARK_VERSION_KEY
from spark_jobs.reading.parquet_batches import ParquetDecoder
from spark_jobs.reading.parquet_footer import read_footer
from spark_jobs.reading.rows import SPARK_SCHEMA, SPARK_TYPE
from spark_jobs.spec import VERSION_COLUMN, Part
from spark_jobs.work import Work

ROW_GROUP_BYTES = 32 << 20
_REWRITE_BATCH_ROWS = 1 << 16
_PROLEPTIC_SPARK_VERSION = "4.3.0"
"""Without a Spark version in the footer, Spark rebases or refuses old dates, depending on the reader's settings."""


class PartWriter:
    """One part for each schema that it is given: as a rule, one."""

    def __init__(self, work: str, prefix: str, files: contextlib.ExitStack) -> None:
        """`files` closes what is still open if the task fails."""
        self._work, self._prefix, self._files = Work(work), prefix, files
        self._parts: dict[pa.Schema, _OpenPart] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.schema not in self._parts:
            converter = OutputConverter(batch.schema)
            name = f"{self._prefix}-{uuid.uuid4().hex[:16]}.parquet"
            file = self._files.enter_context(lakestore.open_write(self._work.get_part_location(name)))
            self._parts[batch.schema] = _OpenPart(name, file, converter, self._files)
        self._parts[batch.schema].write(batch)

    def close(self) -> list[Part]:
        return [part.close() for part in self._parts.values()]


class _OpenPart:
    def __init__(self, name: str, file: IO[bytes], converter: OutputConverter, files: contextlib.ExitStack) -> None:
        self._converter, schema = converter, converter.schema
        # Ids and scores rarely repeat, and trying a dictionary on them doubles the cost of writing.
        repeating = [field.name for field in schema if field.type == pa.string() or field.name == VERSION_COLUMN]
        self._name, self._file, self._schema = name, file, schema
        self._writer = pq.ParquetWriter(file, schema, use_dictionary=repeating, write_page_checksum=True)
        files.callback(self._release_writer)
        if any(SPARK_TYPE in (field.metadata or {}) for field in schema):
            self._writer.add_key_value_metadata({SPARK_SCHEMA: _spark_schema(schema)})
        if any(pa.types.is_temporal(child.type) for field in schema for child in iter_fields(field)):
            self._writer.add_key_value_metadata({SPARK_VERSION_KEY: _PROLEPTIC_SPARK_VERSION})
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = self._rows = 0

    def write(self, batch: pa.RecordBatch) -> None:
        batch = self._converter.convert_batch(batch)
        self._pending.append(batch)
        self._pending_bytes += batch.get_total_buffer_size()
        self._rows += batch.num_rows
        if self._pending_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self._writer.write_table(pa.Table.from_batches(self._pending))
        self._pending, self._pending_bytes = [], 0

    def _release_writer(self) -> None:
        """After a failure the file is discarded, and an error from writing its footer would mask that failure."""
        with contextlib.suppress(OSError, pa.ArrowException):
            self._writer.close()
        self._writer.is_open = False  # Otherwise its destructor tries to write the footer again.

    def close(self) -> Part:
        self._flush()
        self._writer.close()
        size = self._file.tell()
        self._file.close()
        return Part(name=self._name, size=size, rows=self._rows, columns=schemas.encode(self._schema))


def _spark_schema(schema: pa.Schema) -> str:
    from pyspark.sql.pandas.types import from_arrow_schema

    described = from_arrow_schema(get_inferred_schema(schema)).jsonValue()
    for field, entry in zip(schema, described["fields"], strict=True):
        if own := (field.metadata or {}).get(SPARK_TYPE):
            entry["type"] = json.loads(own)
    return json.dumps(described)


def rewrite(work: str, part: Part, columns: str) -> Part:
    """A copy of a part with wider types."""
    schema = schemas.decode(columns)
    with contextlib.ExitStack() as files:
        writer = PartWriter(work, part.name.rpartition("-")[0], files)
        source = files.enter_context(lakestore.open_read(Work(work).get_part_location(part.name), part.size))
        decoder = ParquetDecoder(source, read_footer(source).metadata)
        try:
            for batch in decoder.iter_batches(schema.names, 0, part.rows, _REWRITE_BATCH_ROWS):
                writer.write(batch.select(schema.names).cast(schema))
        except pa.ArrowInvalid as error:
            raise lakestore.HourscoreError(
                f"The hour's files disagree about a kept column's type, so write it with one type. {error}"
            ) from error
        return writer.close()[0]

"""CSV files as a DataFrame, parsed by the workers' own reader, for `input.sql`."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from lakestore import HourscoreError, join
from spark_jobs import tasks
from spark_jobs.planning import Piece, Split, plan_splits
from spark_jobs.reading import decimal_marks, direct, sql_numbers, text
from spark_jobs.reading.rows import Rows
from spark_jobs.spec import SAMPLE_ROWS, Input


@dataclass(frozen=True)
class _SplitReader:
    hour: Input
    splits: Sequence[Split]
    columns: Sequence[str]
    numeric_columns: Sequence[str]

    def read_batches(self, indices: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with tasks.expected_errors():
            for split in (self.splits[index] for batch in indices for index in batch["id"].to_pylist()):
                for _, rows in self._iter_rows(split):
                    if rows.batch.num_rows:
                        yield pa.record_batch({name: self._get_column(rows.batch, name) for name in self.columns})

    def audit_split(self, split: Split) -> tuple[Counter[str], Counter[str], dict[str, set[str]]]:
        """Return, by file, the lines that the parser accounts for and the physical lines; and the decimal marks."""
        parsed, physical, marks = Counter[str](), Counter[str](), dict[str, set[str]]()
        with tasks.expected_errors():
            for piece, rows in self._iter_rows(split):
                parsed[piece.name] += (rows.line_count or 0) + sum(rows.skipped_lines.values())
                decimal_marks.record_marks(marks, rows.batch, self.numeric_columns)
            for piece in split.pieces:
                if not piece.start:
                    physical[piece.name] = text.count_lines(join(self.hour.folder, piece.name), piece.size)
        return parsed, physical, marks

    def _iter_rows(self, split: Split) -> Iterator[tuple[Piece, Rows]]:
        for piece in split.pieces:
            for rows in direct.read_piece(self.hour, piece, split, self.columns, 1 << 16):
                if rows.unreadable is not None:
                    raise HourscoreError(
                        f"In {rows.source}, {rows.unreadable[0]}. Correct that row: input.sql cannot reject it."
                    )
                yield piece, rows

    def _get_column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        is_numeric = name in self.numeric_columns
        return sql_numbers.respell_numbers(batch.field(name), batch[name]) if is_numeric else batch[name]


def read_csv_frame(spark: SparkSession, input_snapshot: Input) -> DataFrame:
    """So that SQL sees a CSV file as the scoring job would."""
    reader = _create_reader(spark, input_snapshot.model_dump_json())
    if not reader.columns:
        return spark.range(0).select()
    schema = StructType([StructField(name, StringType()) for name in reader.columns])
    return spark.range(len(reader.splits), numPartitions=len(reader.splits)).mapInArrow(reader.read_batches, schema)


@functools.lru_cache(maxsize=1)
def _create_reader(spark: SparkSession, hour_json: str) -> _SplitReader:
    """Cached, because one application builds an hour's frame several times. The key includes each file's mtime."""
    hour = Input.model_validate_json(hour_json)
    sample = direct.read_sample(hour, SAMPLE_ROWS)
    splits = plan_splits(hour.files, slots=spark.sparkContext.defaultParallelism, model_s_per_byte=1e-8).splits
    numeric_columns = sql_numbers.find_numeric_columns(sample, hour.sql or "SELECT *")
    reader = _SplitReader(hour.without_files(), splits, sample.schema.names, numeric_columns)
    _audit_files(spark, hour, reader)
    return reader


def _audit_files(spark: SparkSession, input_snapshot: Input, reader: _SplitReader) -> None:
    """A job of its own, because a query may stop early or read the view twice."""
    results = spark.sparkContext.parallelize(reader.splits, len(reader.splits)).map(reader.audit_split).collect()
    parsed, physical = Counter[str](), Counter[str]()
    for split_parsed, split_physical, _ in results:
        parsed.update(split_parsed)
        physical.update(split_physical)
    for file in input_snapshot.files:
        if file.name not in physical or parsed[file.name] != physical[file.name]:
            raise HourscoreError(
                f"Line count mismatch in {join(input_snapshot.folder, file.name)}: it has {physical[file.name]} lines, "
                f"and its rows and skipped lines add up to {parsed[file.name]}. If it has changed, run the hour again."
            )
    decimal_marks.check_marks((marks for _, _, marks in results), input_snapshot.name)

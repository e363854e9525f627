"""An hour as a DataFrame, for SQL and for the files and tables that only Spark reads."""

import functools
import operator
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import PySparkTypeError
from pyspark.sql import Column, DataFrame, SparkSession, functions, types
from pyspark.sql.pandas.types import to_arrow_type

from lakestore import HourscoreError, join
from spark_jobs.reading.columnar import UNREADABLE_TYPE
from spark_jobs.reading.csv_frame import read_csv_frame
from spark_jobs.reading.query_sources import check_query_sources
from spark_jobs.spec import ColumnLister, Input
from spark_jobs.startup import allow_pandas

VIEW = "input"
_BROKEN = "_hourscore_broken_line"
_FIXED_SIZE_TYPES = (types.NumericType, types.BooleanType, types.DatetimeType)


def session() -> SparkSession:
    allow_pandas()
    return SparkSession.builder.getOrCreate()


def column(name: str) -> Column:
    return functions.col(quoted(name))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def spark_uri(location: str) -> str:
    """Spark would look for a plain path on the cluster's default filesystem."""
    return f"file://{location}" if Path(location).is_absolute() else location


def spark_pattern(location: str) -> str:
    """Spark's reader takes each path as a glob. Its switch against that, `__globPaths__`, repeats such files."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", spark_uri(location))


def read_frame(hour: Input) -> DataFrame:
    spark = session()
    spark.conf.set("spark.sql.session.timeZone", hour.timezone)
    if hour.table:
        matches = (column(name).cast("string") == functions.lit(value) for name, value in hour.table.partition.items())
        frame = spark.table(hour.table.name).where(functools.reduce(operator.and_, matches))
    elif not hour.files:
        frame = spark.range(0).select()
    elif hour.format == "csv":
        frame = read_csv_frame(spark, hour)
    else:
        frame = _read_files(spark, hour)
    if hour.sql is None or (hour.folder and not frame.columns):
        return frame
    frame.createOrReplaceTempView(VIEW)
    frame = spark.sql(hour.sql)
    check_query_sources(frame)
    return frame


def read_sample(frame: DataFrame, rows: int, list_columns: ColumnLister | None = None) -> pa.RecordBatch:
    """Return the first rows. Columns of unbounded size are read only if `list_columns` names them, else are null."""
    fields = frame.schema.fields
    if not fields:
        return pa.record_batch({})
    arrow_types = [find_arrow_type(field.dataType) for field in fields]
    indices = [index for index, arrow_type in enumerate(arrow_types) if arrow_type is not None]
    unbounded = {index for index in indices if not isinstance(fields[index].dataType, _FIXED_SIZE_TYPES)}
    if list_columns and unbounded:
        needed = {name.casefold() for name in list_columns()}
        indices = [index for index in indices if index not in unbounded or fields[index].name.casefold() in needed]
    by_position = frame.toDF(*map(str, range(len(fields))))
    selected = [_relax_nullability(by_position[index], fields[index].dataType).alias(str(index)) for index in indices]
    # The literal keeps the row count if no column is read.
    table = by_position.select(*selected, functions.lit(None)).limit(rows).toArrow()
    if not table.num_rows:
        return pa.record_batch({})
    arrays = [
        table[str(index)].combine_chunks()
        if index in indices
        else pa.nulls(table.num_rows, arrow_type or UNREADABLE_TYPE)
        for index, arrow_type in enumerate(arrow_types)
    ]
    return pa.record_batch(arrays, names=frame.columns)


def _relax_nullability(values: Column, data_type: types.DataType) -> Column:
    """`toArrow` fails on a null struct that has a non-nullable field, as an ML vector does."""
    if isinstance(data_type, types.UserDefinedType):
        values, data_type = functions.unwrap_udt(values), data_type.sqlType()
    return values.cast(data_type.toNullable()) if isinstance(data_type, types.StructType) else values


def find_arrow_type(data_type: types.DataType) -> pa.DataType | None:
    """Return None for a type that cannot cross to a Python worker, such as a year-month interval."""
    try:
        return to_arrow_type(data_type, timezone="UTC")
    except PySparkTypeError:
        return None


def count_json_objects(input_snapshot: Input) -> int:
    """Count the objects in the files' lines, without Spark's JSON data source."""
    lines = session().read.text(_get_file_patterns(input_snapshot), recursiveFileLookup=True)
    object_count = "CASE WHEN value RLIKE '[^\\\\s\\\\uFEFF]' THEN coalesce(json_array_length(value), 1) END"
    return lines.selectExpr(f"coalesce(sum({object_count}), 0)").collect()[0][0]


def _get_file_patterns(input_snapshot: Input) -> list[str]:
    return [spark_pattern(join(input_snapshot.folder, file.name)) for file in input_snapshot.files]


def _read_files(spark: SparkSession, hour: Input) -> DataFrame:
    files = _get_file_patterns(hour)
    options = {"basePath": spark_uri(hour.folder), "mergeSchema": "true"}
    form = "json" if hour.format == "jsonl" else hour.format
    frame = spark.read.load(files, form, columnNameOfCorruptRecord=_BROKEN, **options)
    if _BROKEN in frame.columns:
        lines = spark.read.load(files, "text", **options)
        broken = lines.where("trim(value) != '' AND from_json(value, 'map<string, string>') IS NULL")
        found = broken.select(functions.input_file_name()).first()
        raise HourscoreError(
            f"{unquote(found[0]).removeprefix('file://') if found else hour.folder} cannot be read as JSON Lines: "
            "a line is not one whole JSON object, or not UTF-8."
        )
    return frame

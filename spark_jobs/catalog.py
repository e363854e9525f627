"""Hive's metastore, through Spark: finds an hour's partitions, and registers a published one."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession
from pyspark.sql.types import DataType, IntegralType

from lakestore import HourscoreError, parent
from model_registry.columns import find_columns
from spark_jobs.reading.query_sources import describe_table
from spark_jobs.reading.through_spark import quoted, session, spark_pattern, spark_uri
from spark_jobs.spec import NULL_FOLDER, Located, Lookup, Partition, Registered, Registration, Table
from spark_jobs.table_formats import check_plain_directories, check_plain_table

_ARROW_TYPES = {"tinyint": "int8", "smallint": "int16", "int": "int32", "bigint": "int64", "date": "date32"}
_ARROW_TYPES |= {"string": "string", "boolean": "bool"}


def locate(lookup: Lookup) -> Located:
    spark, table = session(), lookup.table
    if not spark.catalog.tableExists(table.name):
        raise HourscoreError(f"The metastore has no table {table.name}. Check its name, and Spark's hive-site.xml.")
    table_details = describe_table(spark, table.name)
    check_plain_table(table.name, table_details)
    check_plain_directories([_location(table_details)] if "location" in table_details else [])
    types = _get_partition_types(spark, table.name, table_details)
    spellings = find_columns(table.partition, list(types), f"The partitioning of {table.name}")
    wanted = {spelt: _canonical(table.partition[name], types[spelt]) for name, spelt in spellings.items()}
    partitions = []
    for (name,) in spark.sql(f"SHOW PARTITIONS {table.name}").collect():
        values = {unquote(key): unquote(value) for key, value in (each.split("=") for each in name.split("/"))}
        if all(_canonical(values[key], types[key]) == value for key, value in wanted.items()):
            details = describe_table(spark, table.name, _clause(values))
            known = {key: None if value in (NULL_FOLDER, "null") else value for key, value in values.items()}
            partitions.append(Partition(folder=_location(details), values=known, is_parquet=_is_parquet(details)))
    return Located(
        table=Table(name=table.name, partition=wanted),
        partitions=tuple(partitions),
        types={name: _ARROW_TYPES.get(kind.simpleString()) for name, kind in types.items()},
    )


def register(job: Registration) -> Registered:
    """It can be repeated. The table is created if need be, and gains any new column."""
    spark, name, values = session(), job.table.name, job.table.partition
    written = spark.read.parquet(spark_pattern(job.folder)).schema
    own = {key.casefold() for key in values}
    columns = {field.name: field.dataType for field in written if field.name.casefold() not in own}
    if not spark.catalog.tableExists(name):
        root = job.folder
        while "=" in root.rpartition("/")[2]:
            root = parent(root)
        keys = ", ".join(f"{quoted(key)} string" for key in values)
        spark.sql(
            f"CREATE TABLE IF NOT EXISTS {name} ({_columns(columns)}) USING parquet PARTITIONED BY ({keys}) "
            f"LOCATION {_text(spark_uri(root))}"
        )
    partition_types = _get_partition_types(spark, name, describe_table(spark, name))
    if (keys_there := {key.casefold() for key in partition_types}) != own:
        raise HourscoreError(f"{name} is partitioned by {sorted(keys_there)}, but output.path by {sorted(own)}.")
    _add_columns(spark, name, columns)
    spark.sql(f"ALTER TABLE {name} ADD IF NOT EXISTS {_clause(values)} LOCATION {_text(spark_uri(job.folder))}")
    there = _location(describe_table(spark, name, _clause(values)))
    if there != job.folder and not (there.startswith("hdfs://") and there.endswith(job.folder.removeprefix("hdfs://"))):
        raise HourscoreError(f"{name} has that partition already, at {there}. Drop it, or change output.table.")
    return Registered(partition=_clause(values))


def _add_columns(spark: SparkSession, table: str, columns: Mapping[str, DataType]) -> None:
    there = {field.name.casefold(): field.dataType.simpleString() for field in spark.table(table).schema}
    for name, kind in columns.items():
        if there.get(name.casefold(), kind.simpleString()) != kind.simpleString() != "void":
            raise HourscoreError(
                f"{table} has {name!r} as {there[name.casefold()]}, but the hour has it as {kind.simpleString()}. "
                "Alter the table, or change output.table."
            )
    if new := {name: kind for name, kind in columns.items() if name.casefold() not in there}:
        spark.sql(f"ALTER TABLE {table} ADD COLUMNS ({_columns(new)})")


def _get_partition_types(spark: SparkSession, table: str, details: Mapping[str, Any]) -> dict[str, DataType]:
    names = details.get("partition_columns")
    if not names:
        raise HourscoreError(f"{table} is not partitioned. To score part of it, use input.sql.")
    schema = spark.table(table).schema
    return {name: schema[name].dataType for name in names}


def _is_parquet(details: Mapping[str, Any]) -> bool:
    return any("parquet" in str(details.get(key)).lower() for key in ("provider", "serde_library"))


def _location(details: Mapping[str, Any]) -> str:
    return re.sub("^file:/+", "/", details["location"]).rstrip("/")


def _canonical(value: str, kind: DataType) -> str:
    """hour=05 and hour=5 are one partition of an integer column."""
    return str(int(value)) if isinstance(kind, IntegralType) and value.lstrip("-").isdecimal() else value


def _columns(columns: Mapping[str, DataType]) -> str:
    return ", ".join(f"{quoted(name)} {kind.simpleString()}" for name, kind in columns.items())


def _clause(values: Mapping[str, str]) -> str:
    return f"PARTITION ({', '.join(f'{quoted(key)} = {_text(value)}' for key, value in values.items())})"


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024") + "'"

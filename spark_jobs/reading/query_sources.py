"""Refuses a query that lists the files of a table format, instead of reading them through the format's log."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame, SparkSession

import lakestore
from spark_jobs.table_formats import check_plain_directories, check_plain_entry, check_plain_table

_LISTING_INDEXES = ("InMemoryFileIndex", "CatalogFileIndex")


def describe_table(spark: SparkSession, table: str, partition_clause: str = "") -> dict[str, Any]:
    return json.loads(spark.sql(f"DESCRIBE EXTENDED {table} {partition_clause} AS JSON").collect()[0][0])


def check_query_sources(frame: DataFrame) -> None:
    """Raise `TableFormatError` for any such table or directory that `frame` or one of its subqueries reads."""
    spark, directories = frame.sparkSession, set[str]()
    # In the optimized plan, a metastore table has only the partitions that the query selects.
    plan = frame._jdf.queryExecution().optimizedPlan()
    for subplan in (plan, *_iter_sequence(plan.subqueriesAll())):
        for leaf in _iter_sequence(subplan.collectLeaves()):
            if leaf.nodeName() == "HiveTableRelation":
                _check_table(spark, leaf.tableMeta())
                directories.update(_iter_hive_directories(leaf))
            elif index := _find_listing_index(leaf):
                if leaf.catalogTable().isDefined():
                    _check_table(spark, leaf.catalogTable().get())
                directories.update(_iter_file_directories(spark, index))
    for directory in directories:
        check_plain_entry(directory, lakestore.parent(directory), lakestore.basename(directory))
    check_plain_directories(sorted(directories))


def _check_table(spark: SparkSession, catalog_table: Any) -> None:
    details = describe_table(spark, catalog_table.identifier().quotedString())
    check_plain_table(catalog_table.qualifiedName(), details)


def _find_listing_index(leaf: Any) -> Any:
    """Return the leaf's FileIndex if it lists directories. A connector, or a streaming sink's log, has its own kind."""
    if leaf.nodeName() != "LogicalRelation" or leaf.relation().getClass().getSimpleName() != "HadoopFsRelation":
        return None
    index = leaf.relation().location()
    return index if index.getClass().getSimpleName() in _LISTING_INDEXES else None


def _iter_file_directories(spark: SparkSession, index: Any) -> Iterator[str]:
    # Joined in the JVM, because each element of a Java array costs a round trip.
    uris = spark._jvm.scala.Predef.genericWrapArray(index.inputFiles()).mkString("\n")  # type: ignore[union-attr]
    return map(_to_location, {uri.rpartition("/")[0] for uri in uris.splitlines()})


def _iter_hive_directories(relation: Any) -> Iterator[str]:
    selected = relation.prunedPartitions()
    for source in (relation.tableMeta(), *(_iter_sequence(selected.get()) if selected.isDefined() else ())):
        yield _to_location(source.location().toString())


def _iter_sequence(scala_sequence: Any) -> Iterator[Any]:
    iterator = scala_sequence.iterator()
    while iterator.hasNext():
        yield iterator.next()


def _to_location(uri: str) -> str:
    scheme, authority, path, *_ = urlsplit(uri)
    return unquote(path) if scheme == "file" else f"{scheme}://{authority}{unquote(path)}"

"""Parquet as its writers leave it. Spark's own reader says what the kept columns should be."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from tests.project import assert_linear, rows


def assert_kept_as_spark_reads(project, spark, hour=10):
    keep = [f"`{name}`" for name in project.pipeline.input.keep]
    source, output = (
        spark.read.parquet(path).select(keep).orderBy("id") for path in (project.input(hour), project.output(hour))
    )
    assert (output.schema, output.collect()) == (source.schema, source.collect())


def test_each_codec_of_spark_and_pyarrow(serving, spark):
    codecs = ["none", "snappy", "gzip", "lz4", "lz4_raw", "zstd"]
    serving.write_hour(10, rows(10, 10 * len(codecs)), compression="brotli")
    for index, codec in enumerate(codecs):
        frame = spark.createDataFrame(rows(10, 10 * index)).coalesce(1)
        frame.write.mode("append").parquet(serving.input(10), compression=codec)
    assert serving.run(10).reader == "splits"
    assert_linear(serving.read(10), rows(70), 2, version=1)


@pytest.mark.parametrize("writer", ["pandas", "duckdb", "hive"])
def test_other_writers(serving, spark, writer):
    table, file = rows(50), Path(serving.input(10), "part-0.parquet")
    kept = ["kind", "seen", "amount"]
    if writer == "pandas":
        frame = table.to_pandas().iloc[::-1].set_index("id")
        frame["kind"] = frame["b"].map(lambda b: ["NA", "007"][int(b) % 2]).astype("category")
        frame["seen"] = frame["a"].astype("int64").astype("datetime64[us]").dt.tz_localize("Asia/Tokyo")
        frame["amount"] = frame["b"].astype("Int16").where(frame["b"] > 0)
        frame.to_parquet(file, index=True)
    elif writer == "duckdb":
        extra = "b::varchar::enum('0.0','1.0','2.0','3.0','4.0','5.0','6.0') kind, to_timestamp(id) seen"
        duckdb.from_arrow(table).project(f"*, {extra}, (id / 8)::decimal(12, 3) amount").write_parquet(str(file))
    else:
        file.unlink()
        spark.createDataFrame(table).createOrReplaceTempView("plain")
        spark.conf.set("spark.sql.hive.convertMetastoreInsertDir", "false")
        spark.sql(
            f"INSERT OVERWRITE DIRECTORY '{file.parent}' STORED AS PARQUET SELECT *, array(b, a) kind, "
            "timestamp_seconds(id) seen, cast(id / 8 as decimal(12, 3)) amount FROM plain"
        )
        file.with_name("_SUCCESS").touch()
    serving.configure(input={"keep": ["id", *kept]})
    assert serving.run(10).reader == "splits"
    assert_linear(serving.read(10), table, 2, version=1)
    assert_kept_as_spark_reads(serving, spark)


@pytest.mark.parametrize("reader", ["auto", "spark"])
def test_ml_vectors_are_features_and_stay_vectors(project, spark, saved, reader):
    vectors = [(0, Vectors.dense(1, 2)), (1, Vectors.sparse(2, {1: 5})), (2, Vectors.sparse(2, {}))]
    spark.createDataFrame(vectors, ["id", "features"]).write.parquet(project.input(10))
    project.configure(input={"keep": ["id", "features"], "reader": reader})
    project.publish(saved("of_vector"))
    assert project.run(10).error is None
    assert project.read(10)["score"].to_pylist() == [4, 5, 0]
    assert_kept_as_spark_reads(project, spark)


@pytest.mark.parametrize(
    ("keys", "reader"),
    [
        (
            {"b": "int(id % 3)", "region": "array('eu/west', 'a b%', null)[int(id % 3)]", "day": "date'2027-01-04'"},
            "splits",
        ),
        ({"b": "id % 2 / 2", "at": "timestamp'2027-01-04 10:00:00'"}, "spark"),
    ],
)
def test_subfolders_give_columns(serving, spark, keys, reader):
    frame = spark.range(12, numPartitions=1).selectExpr(
        "id", "id as a", *(f"{sql} as {key}" for key, sql in keys.items())
    )
    frame.write.mode("overwrite").partitionBy(*keys).parquet(serving.input(10))
    serving.configure(input={"keep": ["id", *keys]})
    assert serving.run(10).reader == reader
    assert_linear(serving.read(10), frame.toArrow(), 2, version=1)
    assert_kept_as_spark_reads(serving, spark)


def test_both_ways_of_reading_give_one_output(serving):
    bad = pa.table({"id": [5000, 5001], "a": pa.array([None, -13], pa.float32()), "b": pa.array([1, 1], pa.float32())})
    serving.write_hour(10, rows(3000), rows(0), rows(2000, 3000), bad, row_group_size=700)
    results = {}
    for reader in ("auto", "spark"):
        serving.configure(input={"reader": reader})
        record = serving.run(10)
        assert record.status == "published", record.error
        results[record.reader] = (serving.read(10), serving.read(10, "_rejected"), record.reasons, record.rows_in)
        Path(serving.output(10), "_SUCCESS").unlink()
    assert results["splits"] == results["spark"]
    assert results["splits"][1].num_rows == 2


def test_one_file_may_be_the_hour(serving, tmp_path):
    pq.write_table(rows(), tmp_path / "10.parquet")
    serving.configure(input={"path": "{hour:%H}.parquet", "ready_file": False})
    serving.run(10)
    assert_linear(serving.read(10), rows(), 2, version=1)


def test_too_many_files_are_refused_before_spark_starts(serving, monkeypatch):
    monkeypatch.setattr("hourscore.inputs.MAX_FILES", 2)
    serving.write_hour(10, rows(), rows(), rows())
    assert "holds over 2 files, the limit" in serving.run(10, launch=None).error

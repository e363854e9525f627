"""Tables and SQL, on Spark's embedded metastore."""

import pyarrow as pa
import pytest

from hourscore import steps
from hourscore.input_changes import has_new_input
from hourscore.operations.catch_up import Inputs
from lakestore import HourscoreError
from tests.project import Project, assert_linear, at, embedded_metastore, finish, in_this_spark, rows

PARTITION = "dt={hour:%Y-%m-%d}/hour={hour:%H}"


@pytest.fixture
def hive(project, spark, saved, tmp_path):
    spark.sql(f"CREATE DATABASE risk LOCATION '{tmp_path}/ware house'")
    spark.createDataFrame(rows()).createOrReplaceTempView("plain")
    project.publish(saved("linear", 2.0))
    del project.settings["input"]["path"]
    yield project
    spark.sql("DROP DATABASE risk CASCADE")


@pytest.mark.parametrize(
    ("storage", "reader"),
    [("USING parquet", "splits"), ("STORED AS PARQUET", "splits"), ("STORED AS TEXTFILE", "spark")],
)
def test_an_hour_is_ready_when_its_partitions_exist(hive, spark, storage, reader):
    spark.sql(
        f"CREATE TABLE risk.f (id long, a float, b float) {storage} PARTITIONED BY (zone string, dt date, hour int)"
    )
    hive.configure(input={"table": "risk.f", "partition": PARTITION, "keep": ["id", "zone", "hour"]})
    insert = "INSERT INTO risk.f PARTITION (zone = '{}', dt = '2026-06-01', hour = {}) SELECT * FROM plain WHERE {}"
    spark.sql(insert.format("eu", 8, "id < 5"))
    assert not steps.input_is_ready(hive.attempt(9), in_this_spark)
    spark.sql(insert.format("eu", 9, "id < 50"))
    spark.sql(insert.format("a/b", 9, "id >= 50"))
    record = hive.run(9)
    assert (record.error, record.reader) == (None, reader)
    assert_linear(hive.read(9), rows(), 2, version=1)
    expected = spark.table("risk.f").where("hour = 9").select("id", "zone", "hour").orderBy("id")
    assert spark.read.parquet(hive.output(9)).select(expected.columns).orderBy("id").collect() == expected.collect()

    assert (hive.run(9).status, has_new_input(hive.pipeline, at(9))) == ("unchanged", False)
    spark.sql(insert.format("eu", 9, "id = 0"))
    assert has_new_input(hive.pipeline, at(9))
    assert hive.run(9).rows_scored == 101


def test_a_late_partition_of_a_partial_key_is_new_input(hive, spark):
    spark.sql("CREATE TABLE risk.f (id long, a float, b float) USING parquet PARTITIONED BY (zone string, hour int)")
    hive.configure(input={"table": "risk.f", "partition": "hour={hour:%H}"})
    insert = "INSERT INTO risk.f PARTITION (zone = '{}', hour = {}) SELECT * FROM plain WHERE {}"
    spark.sql(insert.format("eu", 9, "id < 50"))
    assert hive.run(9).rows_scored == 50
    inputs = Inputs.of(hive.pipeline)
    spark.sql(insert.format("us", 10, "id >= 50"))
    assert not inputs.has_changed(at(9))
    spark.sql(insert.format("us", 9, "id >= 50"))
    assert inputs.has_changed(at(9))
    assert (hive.run(9).rows_scored, inputs.has_changed(at(9)), inputs.may_gain_partitions(at(9))) == (100, False, True)


@pytest.mark.parametrize("storage", ["USING parquet", "STORED AS PARQUET"])
def test_a_hive_table_over_a_delta_directory_is_refused_with_or_without_a_query(hive, spark, tmp_path, storage):
    columns = "(id long, a float, b float)"
    spark.sql(f"CREATE TABLE risk.f {columns} {storage} PARTITIONED BY (hour int) LOCATION '{tmp_path}/la ke'")
    spark.sql("INSERT INTO risk.f PARTITION (hour = 9) SELECT * FROM plain")
    (tmp_path / "la ke" / "_delta_log").mkdir()
    hive.configure(input={"sql": "SELECT * FROM risk.f WHERE hour = {hour:%H}"})
    assert "a Delta table" in hive.run(9).error
    del hive.settings["input"]["sql"]
    hive.configure(input={"table": "risk.f", "partition": "hour={hour:%H}"})
    assert "a Delta table" in hive.run(9).error


def test_an_iceberg_table_is_refused_by_its_properties(hive, spark):
    properties = "TBLPROPERTIES (metadata_location = '/lake/metadata/1.metadata.json')"
    spark.sql(f"CREATE TABLE risk.f (id long) STORED AS PARQUET PARTITIONED BY (hour int) {properties}")
    hive.configure(input={"table": "risk.f", "partition": "hour={hour:%H}"})
    with pytest.raises(HourscoreError, match="an Iceberg table"):
        steps.input_is_ready(hive.attempt(9), in_this_spark)


def test_sql_joins_and_scales_and_each_published_hour_is_registered(hive, spark):
    spark.sql("CREATE TABLE risk.f USING parquet PARTITIONED BY (hour) AS SELECT id, a, '10' hour FROM plain")
    spark.sql("CREATE TABLE risk.users USING parquet AS SELECT id, b FROM plain")
    query = "SELECT id, a / 2 a, b FROM risk.f JOIN risk.users USING (id) WHERE hour = '{hour:%H}'"
    hive.configure(input={"sql": query}, output={"table": "risk.scores"})
    assert hive.run(10).error is None
    assert_linear(hive.read(10), rows(), 1, version=1)
    assert "gave no rows" in hive.run(11).error

    spark.sql("INSERT INTO risk.f SELECT id, a, '11' FROM plain WHERE id < 7")
    query = query.replace("risk.f", "input")
    hive.configure(input={"table": "risk.f", "partition": {"hour": "{hour:%H}"}, "sql": query, "keep": ["id", "b"]})
    assert [hive.run(11).status for _ in range(2)] == ["published", "unchanged"]
    spark.catalog.refreshTable("risk.scores")
    counts = spark.sql("SELECT dt, hour, count(score), count(b) FROM risk.scores GROUP BY ALL ORDER BY hour").collect()
    assert counts == [("2026-06-01", "10", 100, 0), ("2026-06-01", "11", 7, 7)]


def test_mistakes_are_named(hive, spark):
    hive.configure(input={"table": "risk.f", "partition": PARTITION})
    assert "has no table risk.f" in hive.run(10).error
    spark.sql(
        "CREATE TABLE risk.f USING parquet PARTITIONED BY (dt, hr) AS SELECT *, '2026-06-01' dt, 10 hr FROM plain"
    )
    assert "has no column 'hour'. Nearest: 'hr'" in hive.run(10).error
    hive.configure(input={"partition": PARTITION.replace("hour=", "hr="), "sql": "SELECT id, aa FROM input"})
    assert "`aa` cannot be resolved" in hive.run(10).error
    del hive.settings["input"]["sql"]
    hive.configure(output={"table": "risk.users"})
    spark.sql("CREATE TABLE risk.users (id string) USING parquet PARTITIONED BY (dt string, hour string)")
    assert "not registered in risk.users. risk.users has 'id' as string" in hive.run(10).error


@pytest.mark.long
def test_through_spark_submit_one_pipelines_table_is_the_next_ones_input(tmp_path, saved):
    first, second = Project(tmp_path / "first"), Project(tmp_path / "second")
    spark = {"conf": embedded_metastore(tmp_path)}
    first.configure(input={"keep": ["id", "a", "b"]}, output={"table": "scores"}, spark=spark)
    del second.settings["input"]["path"]
    query = "SELECT id, score a, b FROM input"
    second.configure(input={"table": "scores", "partition": PARTITION, "sql": query}, spark=spark)
    first.write_hour(10)
    for project in (first, second):
        project.publish(saved("linear", 2.0))
        code, _, errors = finish(project.start_run(10, cwd=tmp_path))
        assert code == 0, errors
    scored = first.read(10)
    assert_linear(second.read(10), pa.table({"id": scored["id"], "a": scored["score"], "b": scored["b"]}), 2, version=1)

"""A directory whose current files only a log knows is refused by name, however it is reached."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hourscore.input_settings import InputSettings
from hourscore.inputs import list_path, list_source
from spark_jobs.reading.through_spark import read_frame
from spark_jobs.spec import Input, Located, Partition, Table
from spark_jobs.table_formats import TableFormatError, check_plain_table
from tests.project import assert_linear, rows

MARKERS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-a1.metadata.json",
    "Paimon": "schema/schema-0",
    "streaming sink": "_spark_metadata/0",
}
PARTITION = "lake/table/data/dt=2026-06-01/hour=10"


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("content")


@pytest.mark.parametrize("source", ["lake", "lake/table", PARTITION, f"{PARTITION}/part.parquet", "link"])
@pytest.mark.parametrize(("name", "marker"), MARKERS.items())
def test_a_table_is_refused_from_above_its_root_a_partition_a_file_or_a_link(tmp_path, name, marker, source):
    create_files(tmp_path, f"{PARTITION}/part.parquet", f"lake/table/{marker}")
    (tmp_path / "link").symlink_to(tmp_path / PARTITION)
    with pytest.raises(TableFormatError, match=name):
        list_path(str(tmp_path / source), "parquet", None)


def test_a_table_is_refused_before_its_hour_or_marker_exists(tmp_path):
    create_files(tmp_path, MARKERS["Delta"])
    with pytest.raises(TableFormatError, match="Delta"):
        list_path(str(tmp_path / "hour=10"), "parquet", "_SUCCESS")


@pytest.mark.parametrize(
    ("entry", "name"),
    [(".hoodie_partition_metadata", "Hudi"), ("delta_0000002_0000002_0000/bucket_00000", "transactional Hive")],
)
def test_a_partition_that_was_copied_out_of_its_table_is_refused(tmp_path, entry, name):
    create_files(tmp_path, "part.parquet", entry)
    with pytest.raises(TableFormatError, match=name):
        list_path(str(tmp_path), "parquet", None)


def test_a_partition_in_a_table_is_refused_when_the_hour_spans_two_filesystems(tmp_path):
    create_files(tmp_path, MARKERS["Delta"])
    partitions = [Partition(folder=path, values={}, is_parquet=True) for path in ("viewfs://other/a", str(tmp_path))]
    located = Located(table=Table(name="features", partition={"hour": "10"}), partitions=partitions, types={})
    with pytest.raises(TableFormatError, match="Delta"):
        list_source(InputSettings(table="features", partition="hour={hour:%H}", keep=["id"]), located)


def test_plain_directories_with_similar_names_are_read(tmp_path):
    create_files(tmp_path, "metadata/notes.json", "schema", "delta/base_1/part.parquet", f"other/{MARKERS['Delta']}")
    assert len(list_path(str(tmp_path / "delta"), "parquet", None).files) == 1


@pytest.mark.parametrize(
    ("details", "name"),
    [
        ({"provider": "delta"}, "Delta"),
        ({"provider": "hive", "table_properties": {"storage_handler": "HiveIcebergStorageHandler"}}, "Iceberg"),
        ({"input_format": "org.apache.hudi.hadoop.HoodieParquetInputFormat"}, "Hudi"),
        ({"table_properties": {"transactional": "true"}}, "transactional"),
    ],
)
def test_the_metastore_names_the_format(details, name):
    with pytest.raises(TableFormatError, match=name):
        check_plain_table("risk.features", details)


def test_a_real_streaming_sink_is_refused_and_the_remedy_reads_only_its_committed_files(serving, spark):
    sink = serving.folder / "sink"
    stream = spark.readStream.schema("id long, a float, b float").parquet(serving.input(10))
    writer = stream.selectExpr("*", "10 AS hour").writeStream.partitionBy("hour").trigger(availableNow=True)
    writer.start(str(sink), checkpointLocation=str(serving.folder / "checkpoint")).awaitTermination()
    pq.write_table(rows(5), Path(sink, "hour=10", "part-uncommitted.parquet"))
    serving.configure(input={"path": "sink/hour={hour:%H}", "ready_file": False})
    assert "a Spark streaming sink" in serving.run(10).error

    del serving.settings["input"]["path"]
    serving.configure(input={"sql": f"SELECT * FROM parquet.`{sink}/hour={{hour:%H}}`"})
    assert "a Spark streaming sink" in serving.run(10).error
    serving.configure(input={"sql": f"SELECT * FROM parquet.`{sink}` WHERE hour = {{hour:%H}}"})
    assert serving.run(10).error is None
    assert_linear(serving.read(10), rows(), 2, version=1)


def write_parquet(directory):
    directory.mkdir(parents=True)
    pq.write_table(rows(5), directory / "part.parquet")


def read_query(sql):
    return read_frame(Input(folder="", files=(), reader="spark", sql=sql))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM parquet.`{lake}/*`",
        "SELECT * FROM parquet.`{lake}`",
        "SELECT * FROM range(3) WHERE id < (SELECT max(a) FROM parquet.`{lake}/*`)",
    ],
)
def test_a_query_is_refused_if_any_directory_that_it_lists_is_a_table(tmp_path, spark, query):
    lake = tmp_path / "the lake"
    for region in "abc":
        write_parquet(lake / f"region={region}")
    assert read_query(query.format(lake=lake)).count() > 0
    create_files(lake / "region=b", MARKERS["Delta"])
    with pytest.raises(TableFormatError, match="region=b belongs to a Delta"):
        read_query(query.format(lake=lake))


def test_a_query_on_the_directories_of_a_transactional_table_is_refused(tmp_path, spark):
    write_parquet(tmp_path / "delta_0000002_0000002_0000")
    with pytest.raises(TableFormatError, match="transactional Hive"):
        read_query(f"SELECT * FROM parquet.`{tmp_path}/*`")


@pytest.mark.parametrize("storage", ["PARQUET", "TEXTFILE"])
def test_a_query_on_a_metastore_table_is_refused_by_its_selected_partitions_or_its_properties(tmp_path, spark, storage):
    table = f"query_source_{storage}"
    spark.sql(f"CREATE TABLE {table} (id bigint) PARTITIONED BY (hour int) STORED AS {storage}")
    for hour in (10, 11):
        write_parquet(tmp_path / str(hour))
        spark.sql(f"ALTER TABLE {table} ADD PARTITION (hour = {hour}) LOCATION '{tmp_path}/{hour}'")
    create_files(tmp_path / "11", MARKERS["Hudi"])
    assert read_query(f"SELECT * FROM {table} WHERE hour = 10").columns == ["id", "hour"]
    with pytest.raises(TableFormatError, match="Hudi"):
        read_query(f"SELECT * FROM {table} WHERE hour = 11")
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (metadata_location = 'metadata.json')")
    with pytest.raises(TableFormatError, match="Iceberg"):
        read_query(f"SELECT * FROM {table} WHERE hour = 10")

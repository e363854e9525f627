"""Dates and timestamps in Parquet and ORC, compared with Spark's own reader."""

import contextlib
import time
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyarrow import orc

from lakestore import HourscoreError
from spark_jobs.reading import legacy_calendar
from spark_jobs.reading.columnar import UnsupportedColumnError
from tests.inputs.files import read_in_splits
from tests.inputs.parquet_footers import edit_schema_elements, replace_in_footer
from tests.inputs.spark_conf import set_spark_conf
from tests.project import rows

# From 200 BCE to 2030, at all times of day, and around the first days of year 1 and of the Gregorian calendar.
SECONDS = """CASE WHEN id % 50 = 0 THEN NULL WHEN id < 100 THEN -62135769600 + (id - 30) * 7200
    WHEN id < 200 THEN -12219292800 + (id - 150) * 25000 ELSE -68400000000 + (id - 200) * 87900007 END"""
COLUMNS = {
    "t": "timestamp_micros(s * 1000000 + id * 1000)",
    "d": "date_from_unix_date(int(s / 86400))",
    "nested": "array(named_struct('clock', cast(t as timestamp_ntz), 'days', map(nvl(d, date'1000'), t)), null)",
}


@contextlib.contextmanager
def set_machine_time_zone(spark, time_zone):
    java_time_zone = spark._jvm.java.util.TimeZone
    previous = java_time_zone.getDefault()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", time_zone)
            time.tzset()
            java_time_zone.setDefault(java_time_zone.getTimeZone(time_zone))
            yield
    finally:
        time.tzset()
        java_time_zone.setDefault(previous)


def write_parquet(spark, directory, time_zone="UTC", physical_type="INT96", datetime="LEGACY", int96="LEGACY"):
    frame = spark.range(1000, numPartitions=1).selectExpr("id", f"{SECONDS} s")
    frame = frame.selectExpr("id", *(f"{sql} {name}" for name, sql in COLUMNS.items()))
    with set_spark_conf(
        spark,
        session_timeZone=time_zone,
        parquet_outputTimestampType=physical_type,
        parquet_datetimeRebaseModeInWrite=datetime,
        parquet_int96RebaseModeInWrite=int96,
    ):
        frame.write.mode("append").parquet(str(directory))
    return next(directory.glob("*.parquet"))


def assert_read_as_spark(spark, path, file_format="parquet"):
    expected = spark.read.load(str(path), file_format).toArrow()
    actual = pa.table(read_in_splits(path, expected.schema.names, partitions=2))
    assert [str(data_type).count("UTC") for data_type in actual.schema.types] == [
        str(data_type).count("UTC") for data_type in expected.schema.types
    ]
    assert actual.cast(expected.schema) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time_zone": "America/Los_Angeles", "physical_type": "TIMESTAMP_MICROS"},
        {"time_zone": "Europe/Amsterdam", "physical_type": "TIMESTAMP_MILLIS"},
        {"time_zone": "Asia/Kolkata", "datetime": "CORRECTED"},
        {"time_zone": "Asia/Kolkata", "int96": "CORRECTED"},
        {"time_zone": "+08:00"},
        {"time_zone": "GMT-03:30"},
        {"datetime": "CORRECTED", "int96": "CORRECTED"},
    ],
    ids=str,
)
def test_footer_selects_the_calendar_and_time_zone(spark, tmp_path, options):
    assert_read_as_spark(spark, write_parquet(spark, tmp_path, **options))


@pytest.mark.parametrize(
    ("version", "physical_type"), [("2.4.8", "TIMESTAMP_MICROS"), ("3.0.3", "INT96"), (None, "INT96")]
)
def test_version_selects_the_calendar_in_an_unmarked_file(spark, tmp_path, version, physical_type):
    path = write_parquet(spark, tmp_path, physical_type=physical_type, datetime="CORRECTED", int96="CORRECTED")
    if version:
        replace_in_footer(path, b"\x05" + pyspark.__version__.encode(), b"\x05" + version.encode())
    else:
        replace_in_footer(path, b"org.apache.spark.version", b"org.apache.other.version")
    # Spark 2 wrote no logical types, only converted types.
    edit_schema_elements(path, lambda name, element: name == "t" and element.pop(10, None))
    with set_machine_time_zone(spark, "Europe/Paris"):
        assert_read_as_spark(spark, path)


def test_time_zone_without_rules_is_refused_only_for_old_timestamps(spark, tmp_path):
    path = write_parquet(spark, tmp_path, time_zone="PST")
    with pytest.raises(HourscoreError, match=r"Column 't' .*'PST'.*reader = \"spark\""):
        read_in_splits(path, ["id", "t"])
    modern = pa.array([datetime.fromisoformat("1900-01-01T00:00Z"), None])
    assert legacy_calendar.rebase_timestamps(modern, "PST") is modern


def test_every_time_zone_is_rebased_as_in_spark(spark):
    rebase = spark._jvm.org.apache.spark.sql.catalyst.util.RebaseDateTime.rebaseJulianToGregorianMicros
    random = np.random.default_rng(0)
    table = legacy_calendar._load_rebase_table()
    assert len(table) > 500
    for time_zone, record in table.items():
        switch = int(random.choice(record["switches"][1:])) * 10**6
        values = pa.array([switch - 1, switch], pa.timestamp("us", "UTC"))
        actual = legacy_calendar.rebase_timestamps(values, time_zone).view(pa.int64()).to_pylist()
        assert actual == [rebase(time_zone, switch - 1), rebase(time_zone, switch)], time_zone


def test_a_timestamp_before_year_one_is_rebased_as_in_spark_or_refused(spark):
    rebase = spark._jvm.org.apache.spark.sql.catalyst.util.RebaseDateTime.rebaseJulianToGregorianMicros
    micros, rebased = -65_000_000_000 * 10**6, {}
    for time_zone in legacy_calendar._load_rebase_table():
        with contextlib.suppress(UnsupportedColumnError):
            values = legacy_calendar.rebase_timestamps(pa.array([micros], pa.timestamp("us", "UTC")), time_zone)
            rebased[time_zone] = values.view(pa.int64())[0].as_py()
    assert len(rebased) > 500
    assert rebased == {time_zone: rebase(time_zone, micros) for time_zone in rebased}


def test_spark_reads_old_dates_in_the_output_in_any_rebase_mode(serving, spark, tmp_path):
    write_parquet(spark, tmp_path / "source", time_zone="Europe/Paris")
    frame = spark.read.parquet(str(tmp_path / "source")).selectExpr("*", "float(id + 1) a", "float(1) b")
    with set_spark_conf(spark, parquet_datetimeRebaseModeInWrite="LEGACY", parquet_int96RebaseModeInWrite="LEGACY"):
        frame.write.mode("append").parquet(serving.input(10))
    frame.selectExpr("id + 1000 id", *COLUMNS, "a", "b").write.mode("append").parquet(serving.input(10))
    Path(serving.input(10), "part-0.parquet").unlink()
    serving.configure(input={"keep": ["id", *COLUMNS]})
    record = serving.run(10)
    assert (record.error, record.reader) == (None, "splits")
    expected = spark.read.parquet(serving.input(10)).select("id", *COLUMNS).orderBy("id").toArrow()
    for mode in ("CORRECTED", "EXCEPTION", "LEGACY"):
        with set_spark_conf(spark, parquet_datetimeRebaseModeInRead=mode):
            assert spark.read.parquet(serving.output(10)).select("id", *COLUMNS).orderBy("id").toArrow() == expected


@pytest.mark.parametrize(
    ("writer_zone", "reader_zone", "is_proleptic"),
    [("UTC", "UTC", False), ("America/Los_Angeles", "UTC", True), ("Asia/Tokyo", "Europe/Paris", False)],
)
def test_orc_times_are_read_as_in_spark(spark, tmp_path, writer_zone, reader_zone, is_proleptic):
    frame = spark.range(300, numPartitions=1).selectExpr(
        "timestamp_micros(-2200000000123456 + id * 14000000000007) t",
        "date_from_unix_date(int(-719162 + id * 2500)) d",
        "array(named_struct('clock', cast(d as timestamp_ntz), 'by_day', map(d, t)), null) nested",
        "make_dt_interval(int(id)) elapsed",
    )
    with set_machine_time_zone(spark, writer_zone):
        frame.write.option("orc.proleptic.gregorian", is_proleptic).mode("append").orc(str(tmp_path))
    with set_machine_time_zone(spark, reader_zone):
        assert_read_as_spark(spark, next(tmp_path.glob("*.orc")), "orc")


def test_orc_times_of_pyarrow_are_read_as_in_spark(spark, tmp_path):
    instants = pa.array([1_799_056_800_123_456_789, None], pa.timestamp("ns", "UTC"))
    table = rows(2).append_column("t", instants).append_column("d", pa.array([date(1, 1, 1), None]))
    orc.write_table(table, path := tmp_path / "rows.orc")
    with set_machine_time_zone(spark, "Europe/Paris"):
        assert_read_as_spark(spark, path, "orc")

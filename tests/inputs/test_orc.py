"""ORC. Spark's own reader says what the kept columns should be."""

import pyarrow as pa
import pytest
from pyarrow import orc

from lakestore import HourscoreError
from tests.inputs.files import read_in_splits
from tests.project import assert_linear, rows

PLAIN = [
    "cast(id / 8 as decimal(12, 3)) amount",
    "cast('ab' as binary) bytes",
    "tinyint(id) small",
    "named_struct('x', array(id, null), 'y', map('k', id > 1)) nested",
    "if(id = 1, null, '007') `with.dot`",
]
TIMES = ["timestamp'2027-01-04 10:00:00' seen", "array(timestamp_ntz'2027-01-04 10:00:00') clock", "date'0001-01-01' d"]


def test_splits_share_stripes_and_hold_each_row_once(tmp_path):
    orc.write_table(rows(3000), file := tmp_path / "rows.orc", stripe_size=4096, batch_size=400)
    assert 1 < orc.ORCFile(file).nstripes < 10
    for partitions in (1, 2, 3, 7, 40):
        assert pa.table(read_in_splits(file, ["id", "a", "b"], partitions)) == rows(3000)


@pytest.mark.parametrize("kept", [slice(0, -30), slice(0, 3)])
def test_a_file_that_is_cut_short_is_named(tmp_path, kept):
    orc.write_table(rows(), file := tmp_path / "rows.orc")
    file.write_bytes(file.read_bytes()[kept])
    with pytest.raises(HourscoreError, match=r"rows\.orc cannot be read as ORC"):
        read_in_splits(file, ["id"])


def test_file_without_columns_is_an_empty_file(tmp_path):
    orc.write_table(pa.table({}), tmp_path / "000000_0.orc")
    orc.write_table(rows(), tmp_path / "000001_0.orc")
    assert pa.table(read_in_splits(tmp_path, ["id", "a", "b"])) == rows()


def test_name_with_a_dot_is_not_a_nested_field(tmp_path):
    orc.write_table(pa.table({"a.b": ["top"], "a": [{"b": "nested"}], "c.d": [1]}), file := tmp_path / "rows.orc")
    assert read_in_splits(file, ["a.b", "c.d"]).to_pylist() == [{"a.b": "top", "c.d": 1}]


def test_kept_columns_come_out_as_spark_reads_them_and_times_are_left_to_spark(serving, spark):
    serving.configure(input={"format": "orc"})
    frame = spark.createDataFrame(rows(4)).selectExpr("*", *PLAIN, *TIMES)
    frame.write.mode("overwrite").orc(serving.input(10))
    plain, times = frame.columns[3 : -len(TIMES)], frame.columns[-len(TIMES) :]
    for keep, reader in [(plain[:-1], "splits"), (plain, "splits"), *(([name], "spark") for name in times)]:
        serving.configure(input={"keep": ["id", *keep]})
        record = serving.run(10)
        assert (record.error, record.reader) == (None, reader)
        source, output = (
            each.select(["id", *(f"`{name}`" for name in keep)]).orderBy("id").toArrow()
            for each in (spark.read.orc(serving.input(10)), spark.read.parquet(serving.output(10)))
        )
        assert output == source


@pytest.mark.parametrize("reader", ["auto", "spark"])
def test_a_folder_with_a_patterns_letters_and_an_empty_hour(serving, spark, reader):
    serving.configure(input={"format": "ORC", "path": "in [1]*/{hour:%H}", "reader": reader})
    for hour, count in ((10, 100), (11, 0)):
        spark.createDataFrame(rows(count)).write.orc(serving.input(hour))
        assert serving.run(hour).rows_scored == count
    assert_linear(serving.read(10), rows(), 2, version=1)
    assert serving.read(11).schema == serving.read(10).schema

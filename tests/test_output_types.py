"""Spark opens the scores and the rejected rows, whatever the columns' types."""

import contextlib
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.pandas.types import to_arrow_type

from spark_jobs.output_types import OutputTypeError
from spark_jobs.parts import PartWriter
from spark_jobs.reading.rows import SPARK_TYPE
from spark_jobs.work import Work
from tests.inputs.files import read_in_splits

ID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
NANOSECONDS = 1_799_056_800_123_456_000
# Name: (Arrow type, value, Spark's type, Spark's string for the value).
TYPES = {
    "instant": (pa.timestamp("ns", "Asia/Tokyo"), NANOSECONDS, "timestamp", "2027-01-04 10:00:00.123456"),
    "clock": (pa.timestamp("ns"), NANOSECONDS, "timestamp_ntz", "2027-01-04 10:00:00.123456"),
    "seconds": (pa.timestamp("s"), 1, "timestamp_ntz", "1970-01-01 00:00:01"),
    "half": (pa.float16(), np.float16(0.333251953125), "float", "0.33325195"),
    "uuid": (pa.uuid(), ID.bytes, "string", str(ID)),
    "time_ms": (pa.time32("ms"), 1001, "string", "00:00:01.001"),
    "time_us": (pa.time64("us"), 1, "string", "00:00:00.000001"),
    "time_ns": (pa.time64("ns"), 1, "string", "00:00:00.000000001"),
    "duration": (pa.duration("ns"), 5, "bigint", "5"),
    "uint8": (pa.uint8(), 255, "smallint", "255"),
    "uint16": (pa.uint16(), 65535, "int", "65535"),
    "uint32": (pa.uint32(), 2**32 - 1, "bigint", "4294967295"),
    "uint64": (pa.uint64(), 2**64 - 1, "decimal(20,0)", "18446744073709551615"),
    "narrow256": (pa.decimal256(20, 2), Decimal("1.25"), "decimal(20,2)", "1.25"),
    "wide256": (pa.decimal256(50, 2), Decimal("1.25"), "decimal(38,2)", "1.25"),
    "bignumeric": (pa.decimal256(76, 38), Decimal("12.5"), "decimal(38,18)", "12.500000000000000000"),
    "large_string": (pa.large_string(), "a", "string", "a"),
    "string_view": (pa.string_view(), "a", "string", "a"),
    "binary_view": (pa.binary_view(), b"a", "binary", "a"),
    "fixed_binary": (pa.binary(2), b"ab", "binary", "ab"),
    "json": (pa.json_(), "{}", "string", "{}"),
    "bool8": (pa.bool8(), 1, "tinyint", "1"),
    "nothing": (pa.list_(pa.null()), [None], "array<int>", "[null]"),
    "tensor": (pa.fixed_shape_tensor(pa.float16(), [1]), [np.float16(1)], "array<float>", "[1.0]"),
    "large_list": (pa.large_list(pa.time64("us")), [1, None], "array<string>", "[00:00:00.000001, null]"),
    "list_view": (pa.list_view(pa.float16()), [np.float16(1)], "array<float>", "[1.0]"),
    "views": (pa.list_(pa.string_view()), ["a"], "array<string>", "[a]"),
    "nested": (
        pa.map_(pa.time32("ms"), pa.struct({"at": pa.list_(pa.timestamp("ns"), 1), "n": pa.int8()})),
        [(0, {"at": [1000], "n": 1})],
        "map<string,struct<at:array<timestamp_ntz>,n:tinyint>>",
        "{00:00:00.000 -> {[1970-01-01 00:00:00.000001], 1}}",
    ),
}


def create_columns():
    """Four rows, of which the odd ones are null."""
    return {name: pa.array([value, None] * 2, data_type) for name, (data_type, value, _, _) in TYPES.items()}


def assert_spark_reads(spark, directory, ids, **other_types):
    frame = spark.read.parquet(directory).orderBy("id")
    assert dict(frame.select(*TYPES).dtypes) == {name: case[2] for name, case in TYPES.items()} | other_types
    actual = frame.selectExpr("id", *(f"string({name}) {name}" for name in TYPES)).collect()
    texts = {name: case[3] for name, case in TYPES.items()}
    assert [row.asDict() for row in actual] == [{"id": id} | (dict.fromkeys(TYPES) if id % 2 else texts) for id in ids]


def write_part(directory, batch):
    Work(str(directory)).create()
    with contextlib.ExitStack() as files:
        writer = PartWriter(str(directory), "part-0", files)
        writer.write(batch)
        writer.close()
    return str(directory / "parts")


def test_spark_reads_kept_columns_in_scores_and_rejected_rows(serving, spark):
    features = {"id": range(4), "a": pa.array([1, 2, None, None], pa.float32()), "b": pa.array([1.0] * 4)}
    serving.configure(input={"keep": ["id", *TYPES], "max_rejected": 0.9})
    serving.write_hour(10, pa.table(features | create_columns()))
    assert serving.run(10).error is None
    assert_spark_reads(spark, serving.output(10), [0, 1])
    assert_spark_reads(spark, f"{serving.output(10)}/_rejected", [2, 3])


def test_spark_reads_sliced_columns_beside_an_ml_vector(spark, tmp_path):
    """A part with an ML vector declares the Spark type of every column."""
    vector_type = to_arrow_type(VectorUDT().sqlType())
    vector_field = pa.field("vector", vector_type, metadata={SPARK_TYPE: json.dumps(VectorUDT().jsonValue())})
    pq.write_table(pa.table({"id": range(4)} | create_columns()), tmp_path / "input.parquet")
    batch = read_in_splits(tmp_path / "input.parquet", ["id", *TYPES])
    batch = batch.append_column(vector_field, pa.array([{"type": 1, "values": [1.0]}] * 4, vector_type))
    directory = write_part(tmp_path, batch.slice(1))
    assert_spark_reads(spark, directory, [1, 2, 3], nothing="array<void>")
    assert spark.read.parquet(directory).schema["vector"].dataType == VectorUDT()


@pytest.mark.parametrize(
    "array",
    [
        pa.array([1], pa.timestamp("ns")),
        pa.array([[1]], pa.list_(pa.timestamp("ns", "UTC"))),
        pa.array([Decimal(10**40)], pa.decimal256(50, 0)),
        pa.array([Decimal("1e-30")], pa.decimal256(76, 38)),
        pa.array([(1, 1, 1)], pa.month_day_nano_interval()),
        pa.array([{}], pa.struct([])),
        pa.array([{"a": 1, "A": 2}]),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])]),
    ],
    ids=lambda array: str(array.type),
)
def test_column_without_an_exact_conversion_is_refused_by_name(tmp_path, array):
    with pytest.raises(OutputTypeError, match=r"'extra'.*input\.keep") as caught:
        write_part(tmp_path, pa.record_batch({"id": [0], "extra": array}))
    assert caught.value.column == "extra"
    assert list(tmp_path.rglob("*.parquet")) == []

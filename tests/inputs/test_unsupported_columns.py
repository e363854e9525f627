"""A column that pyarrow cannot map or decode matters only if it is used or kept."""

import base64
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyarrow.parquet import encryption

from hourscore.inputs import list_path
from lakestore import HourscoreError
from spark_jobs.reading import direct
from spark_jobs.reading import wire_formats as wire
from spark_jobs.reading.columnar import UNREADABLE_TYPE
from tests.inputs.files import read_in_splits
from tests.inputs.parquet_footers import edit_schema_elements, replace_in_footer
from tests.inputs.spark_conf import set_spark_conf
from tests.project import assert_linear, rows

ROW_COUNT = 30
REPETITION, CONVERTED_TYPE, LOGICAL_TYPE = 3, 6, 10
OPTIONAL = 1
UTF8, MAP, MAP_KEY_VALUE, LIST, DECIMAL = 0, 1, 2, 3, 5


def create_table(value, data_type=None):
    return rows(ROW_COUNT).add_column(1, "extra", pa.array([value] * ROW_COUNT, data_type))


def write_annotated(path, value, converted_type, **options):
    """Give column `extra` a converted type that does not suit it."""

    def annotate(name, element):
        if name == "extra":
            element.pop(LOGICAL_TYPE, None)
            element[CONVERTED_TYPE] = wire.encode_thrift_int(converted_type)

    pq.write_table(create_table(value), path, **options)
    edit_schema_elements(path, annotate)


def write_map_with_inconsistent_levels(path):
    """The key becomes optional in the schema only."""

    def make_key_optional(name, element):
        if name == "key":
            element[REPETITION] = wire.encode_thrift_int(OPTIONAL)

    pq.write_table(create_table([("a", 1)], pa.map_(pa.string(), pa.int64())), path)
    edit_schema_elements(path, make_key_optional)


class PlaintextKms(encryption.KmsClient):
    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)


def write_encrypted_column(path):
    configuration = encryption.EncryptionConfiguration("footer", column_keys={"key": ["extra"]}, plaintext_footer=True)
    factory = encryption.CryptoFactory(lambda _: PlaintextKms())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), configuration)
    pq.write_table(create_table("secret"), path, encryption_properties=properties)


def write_orc_geometry(path):
    orc.write_table(create_table(b"point"), path)
    binary_type, geometry_type = b"\x08\x08 \x00(\x000\x00", b"\x08\x13 \x00(\x000\x00"
    path.write_bytes(path.read_bytes().replace(binary_type, geometry_type))


def write_orc_timestamps(path, last):
    timestamps = pa.array([datetime.fromisoformat("2027-01-01")] * (ROW_COUNT - 1) + [datetime.fromisoformat(last)])
    orc.write_table(rows(ROW_COUNT).add_column(1, "extra", timestamps), path)


WRITERS = {
    "string_on_integer.parquet": lambda path: write_annotated(path, 1, UTF8),
    "decimal_without_precision.parquet": lambda path: write_annotated(path, b"1", DECIMAL),
    "list_without_repeated_field.parquet": lambda path: write_annotated(path, {"x": 1, "y": 2}, LIST),
    "map_without_repeated_field.parquet": lambda path: write_annotated(path, {"x": {"y": 2}}, MAP, store_schema=False),
    "inconsistent_map.parquet": write_map_with_inconsistent_levels,
    "encrypted.parquet": write_encrypted_column,
    "geometry.orc": write_orc_geometry,
    "year_9999.orc": lambda path: write_orc_timestamps(path, "9999-12-31"),
    "year_1880.orc": lambda path: write_orc_timestamps(path, "1880-01-01"),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    WRITERS[request.param](tmp_path / request.param)
    return tmp_path / request.param


def test_unused_column_does_not_stop_scoring_counting_or_sampling(path):
    input_snapshot = list_path(str(path), None, None)
    assert pa.table(read_in_splits(path, ["id", "a", "b"], partitions=3)) == rows(ROW_COUNT)
    assert direct.count_rows(input_snapshot, input_snapshot.files[0]) == ROW_COUNT
    sample = direct.read_sample(input_snapshot, 100)
    assert pa.table(sample.drop_columns("extra")) == rows(ROW_COUNT)
    assert sample["extra"].type == UNREADABLE_TYPE


def test_used_column_is_refused_by_name(path):
    remedy = 'reader = "spark"' if path.name.startswith("year") else "do not use or keep it"
    with pytest.raises(HourscoreError, match=f"Column 'extra' of .*{path.name} cannot be read: .*{remedy}"):
        read_in_splits(path, ["id", "extra"])


def test_sample_resumes_after_a_late_unsupported_value(tmp_path):
    row_count = 70_000
    timestamps = pa.array([0] * (row_count - 1) + [253_402_214_400_000], pa.timestamp("ms"))
    orc.write_table(rows(row_count).append_column("extra", timestamps), path := tmp_path / "rows.orc")
    batches = list(direct.read_whole(list_path(str(path), None, None)))
    assert pa.Table.from_batches([batch.drop_columns("extra") for batch in batches]) == rows(row_count)


@pytest.mark.parametrize("map_annotation", [MAP, MAP_KEY_VALUE])
def test_map_with_an_optional_key_is_read_as_in_spark(spark, tmp_path, map_annotation):
    """Spark's legacy list of structs has the definition levels of the map that Presto and Athena write."""

    def declare_as_map(name, element):
        if name == "tags":
            element.pop(LOGICAL_TYPE)
            element[CONVERTED_TYPE] = wire.encode_thrift_int(map_annotation)

    entries = "array(named_struct('key', if(id < 9, 'a', null), 'value', id), named_struct('key', 'b', 'value', null))"
    tags = f"CASE id WHEN 0 THEN {entries} WHEN 1 THEN array() END tags"
    frame = spark.range(3, numPartitions=1).selectExpr("id", tags, "named_struct('tags', tags) nested")
    with set_spark_conf(spark, parquet_writeLegacyFormat="true"):
        frame.write.mode("append").parquet(str(tmp_path))
    edit_schema_elements(path := next(tmp_path.glob("*.parquet")), declare_as_map)
    replace_in_footer(path, b"spark.sql.parquet.row.metadata", b"other.sql.parquet.row.metadata")
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(path)
    expected = spark.read.parquet(str(path)).toArrow().to_pylist()
    assert expected[0]["tags"] == [("a", 0), ("b", None)]
    assert read_in_splits(path, ["id", "tags", "nested"]).to_pylist() == expected


def test_duplicate_and_invalid_names_of_unused_columns_are_ignored(tmp_path):
    table = create_table(1).append_column("extra", pa.array(["x"] * ROW_COUNT)).append_column("caf_", rows(30)["a"])
    pq.write_table(table, path := tmp_path / "rows.parquet", store_schema=False)
    replace_in_footer(path, b"caf_", "café".encode("latin-1"))
    sample = direct.read_sample(list_path(str(path), None, None), 100)
    assert pa.table(sample.select(["id", "a", "b"])) == rows(ROW_COUNT)
    with pytest.raises(HourscoreError, match="2 columns called 'extra'"):
        read_in_splits(path, ["extra"])


def test_invalid_stored_arrow_schema_is_ignored(tmp_path):
    pq.write_table(rows(), path := tmp_path / "rows.parquet")
    stored = pq.read_metadata(path).metadata[b"ARROW:schema"]
    replace_in_footer(path, stored, b"A" * len(stored))
    assert pa.table(read_in_splits(path, ["id", "a", "b"])) == rows()


def test_damaged_page_is_not_taken_for_an_unsupported_column(tmp_path):
    pq.write_table(rows(), path := tmp_path / "rows.parquet", write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[100] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(HourscoreError, match=r"rows\.parquet cannot be read as Parquet"):
        direct.read_sample(list_path(str(path), None, None), 100)


def test_a_query_may_have_unused_columns_of_any_type_and_a_kept_interval_is_named(serving):
    unused = [
        "INTERVAL '1-2' YEAR TO MONTH AS tenure",
        "array(make_interval(1, 2))",
        "if(id > 3, parse_json('[]'), NULL)",
        "if(id > 3, named_struct('key', 1), NULL)",
    ]
    serving.configure(input={"sql": f"SELECT *, {', '.join(unused)} FROM input"})
    assert serving.run(10).error is None
    assert_linear(serving.read(10), rows(), 2, version=1)
    serving.configure(input={"keep": ["id", "tenure"]})
    assert "Column 'tenure' (interval year to month) cannot pass" in serving.run(10).error

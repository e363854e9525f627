"""Decoded batches stay near 8 MB, however well the rows were encoded or compressed."""

import contextlib
import functools
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from hourscore.inputs import list_path
from model_registry import schemas
from spark_jobs import parts
from spark_jobs.planning import plan_splits
from spark_jobs.reading import direct
from spark_jobs.reading.batching import BATCH_BYTES
from spark_jobs.work import Work
from tests.inputs.files import read_in_splits

LONG_ROW_BYTES, LONG_ROW_COUNT, SHORT_ROW_COUNT = 100_000, 500, 30_000
VALUES = {
    "string": ("x", "x" * LONG_ROW_BYTES),
    "binary": (b"x", b"x" * LONG_ROW_BYTES),
    "nested_string": ({"texts": []}, {"texts": ["x" * (LONG_ROW_BYTES // 2)] * 2}),
    "list": ([0.0], [0.0] * (LONG_ROW_BYTES // 8)),
}
write_without_schema = functools.partial(pq.write_table, store_schema=False)
write_compressed = functools.partial(pq.write_table, use_dictionary=False, compression="zstd")
WRITERS = {
    "dictionary.parquet": write_without_schema,
    "plain.parquet": write_compressed,
    "delta.parquet": functools.partial(write_compressed, column_encoding={"payload": "DELTA_BYTE_ARRAY"}),
    "dictionary.orc": functools.partial(orc.write_table, dictionary_key_size_threshold=1, batch_size=8),
    "plain.orc": functools.partial(orc.write_table, compression="zstd", batch_size=8),
}
CASES = [
    *itertools.product(["string"], WRITERS),
    *itertools.product(["binary"], ["dictionary.parquet", "plain.orc"]),
    *itertools.product(["nested_string", "list"], ["dictionary.parquet", "dictionary.orc"]),
]


def create_table(value_type, is_skewed):
    indices = np.repeat([0, 1, 0], [SHORT_ROW_COUNT * is_skewed, LONG_ROW_COUNT, SHORT_ROW_COUNT * is_skewed // 10])
    return pa.table({"payload": pa.array(VALUES[value_type]).take(indices), "id": np.arange(len(indices))})


def assert_bounded_read(path, expected, columns):
    input_snapshot = list_path(str(path), None, None)
    (split,) = plan_splits(input_snapshot.files, slots=1, model_s_per_byte=0, partitions=1).splits
    row = 0
    for read in direct.read_piece(input_snapshot, split.pieces[0], split, columns, 1 << 16):
        assert read.batch.get_total_buffer_size() <= 2.1 * BATCH_BYTES
        assert pa.table(read.batch) == expected.slice(row, read.batch.num_rows)
        row += read.batch.num_rows
    assert row == expected.num_rows


@pytest.mark.parametrize("is_skewed", [False, True], ids=["uniform", "skewed"])
@pytest.mark.parametrize(("value_type", "file_name"), CASES)
def test_batches_are_bounded(tmp_path, value_type, file_name, is_skewed):
    table = create_table(value_type, is_skewed)
    WRITERS[file_name](table, tmp_path / file_name)
    assert_bounded_read(tmp_path / file_name, table, ["payload", "id"] if is_skewed else None)


def test_batches_of_a_categorical_column_are_bounded(tmp_path):
    table = create_table("string", is_skewed=True)
    pq.write_table(table.set_column(0, "payload", table["payload"].dictionary_encode()), tmp_path / "rows.parquet")
    assert_bounded_read(tmp_path / "rows.parquet", table, None)


def test_batches_of_fixed_size_binaries_are_bounded(tmp_path):
    table = create_table("binary", is_skewed=False)
    table = table.set_column(0, "payload", table["payload"].cast(pa.binary(LONG_ROW_BYTES)))
    pq.write_table(table, tmp_path / "rows.parquet")
    assert_bounded_read(tmp_path / "rows.parquet", table, None)


@pytest.mark.parametrize("file_name", ["dictionary.parquet", "dictionary.orc"])
def test_splits_of_mixed_columns_hold_each_row_once(tmp_path, file_name):
    random = np.random.default_rng(0)
    texts = [None if length == 3 else "x" * length for length in random.integers(0, 40, 3000)]
    table = pa.table(
        {"text": texts, "id": np.arange(3000), "lists": [[text] * (index % 3) for index, text in enumerate(texts)]}
    )
    options = {"row_group_size": 700} if file_name.endswith("parquet") else {"stripe_size": 1024, "batch_size": 700}
    WRITERS[file_name](table, tmp_path / file_name, **options)
    for partitions in (1, 2, 13):
        assert pa.table(read_in_splits(tmp_path / file_name, table.schema.names, partitions)) == table


def test_maps_and_annotated_binaries_are_read_in_chunks(tmp_path):
    texts = pa.array([f"{index:0300}" for index in range(2000)])
    maps = pa.MapArray.from_arrays(np.arange(2001, dtype="i4"), texts, texts)
    nested = pa.StructArray.from_arrays([maps, texts], ["map", "text"])
    table = pa.table({"map": maps, "nested": nested, "json": texts.cast(pa.json_()), "id": np.arange(2000)})
    pq.write_table(table, tmp_path / "rows.parquet", store_schema=False)
    assert_bounded_read(tmp_path / "rows.parquet", table, None)


@pytest.mark.parametrize("file_name", ["plain.parquet", "plain.orc"])
def test_no_column_is_decoded_if_directories_give_all_of_them(tmp_path, file_name):
    (tmp_path / "key=7").mkdir()
    WRITERS[file_name](pa.table({"unused": ["x"] * 20}), tmp_path / "key=7" / file_name)
    assert read_in_splits(tmp_path, ["key"]).to_pydict() == {"key": [7] * 20}


@pytest.mark.parametrize("file_name", ["dictionary.parquet", "plain.orc"])
def test_sample_holds_a_wide_column_only_if_it_is_used(tmp_path, file_name):
    WRITERS[file_name](table := create_table("string", is_skewed=False), tmp_path / file_name)
    read_sample = functools.partial(direct.read_sample, list_path(str(tmp_path / file_name), None, None), 512)
    unused = read_sample(lambda: ["ID"])
    assert (unused["id"], unused["payload"].null_count) == (table["id"].chunk(0), LONG_ROW_COUNT)
    assert pa.table(read_sample(lambda: ["payload"])) == table
    assert 0 < read_sample().nbytes < 3 * BATCH_BYTES


def test_rewriting_a_part_is_bounded(tmp_path):
    Work(work := str(tmp_path)).create()
    table = create_table("string", is_skewed=False)
    with contextlib.ExitStack() as files:
        writer = parts.PartWriter(work, "part-0", files)
        writer.write(table.to_batches()[0])
        (part,) = writer.close()
    wider = table.schema.set(1, pa.field("id", pa.float64()))
    path = Work(work).get_part_location(parts.rewrite(work, part, schemas.encode(wider)).name)
    metadata = pq.read_metadata(path)
    row_counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    assert max(row_counts) * LONG_ROW_BYTES <= parts.ROW_GROUP_BYTES + 2 * BATCH_BYTES
    assert pq.read_table(path) == table.cast(wider)

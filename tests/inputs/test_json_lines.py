"""JSON Lines as programs and people write it."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakestore import HourscoreError
from tests.inputs.files import read_in_splits, write_texts
from tests.project import assert_linear, rows

ROWS = [{"id": "007", "a": 1.5}, {"id": "2027-01-04", "a": 2}, {"id": "Zürich\u2028", "a": None}]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED_AS = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "one value twice": CLEAN.replace('"a": 2', '"a": 2, "a": 2'),
    "duplicate unused key": CLEAN.replace('"a": 2', '"x": 1, "x": {"a": 1, "a": 3}, "a": 2'),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \t\n"),
    "joined files": CLEAN.replace("\n{", "\n\ufeff{"),
    "no last newline": CLEAN.rstrip("\n"),
    "no nulls": CLEAN.replace(', "a": null', ""),
    "capitals": CLEAN.replace('"id"', '"ID"'),
    "capitals in one row": CLEAN.replace('"id"', '"ID"', 1),
    "one array": json.dumps(ROWS),
}


def lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_as_the_clean_one(tmp_path, text):
    (file := tmp_path / "rows.jsonl").write_bytes(text.encode())
    assert [read_in_splits(file, ["id", "a"], parts).to_pylist() for parts in (1, 7)] == [ROWS, ROWS]


@given(st.lists(st.text('a{"\n', max_size=8), min_size=1, max_size=30), st.integers(1, 40), st.booleans())
def test_splits_hold_each_row_once(tmp_path_factory, texts, partitions, packed):
    objects = [{"id": index, "kind": text} for index, text in enumerate(texts)]
    file = tmp_path_factory.getbasetemp() / ("rows.jsonl.gz" if packed else "rows.jsonl")
    file.write_bytes((gzip.compress if packed else bytes)(lines(objects).encode()))
    assert read_in_splits(file, ["id", "kind"], partitions).to_pylist() == objects


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**63 - 1, None], [2**63 - 1, None]),
        ([2**64 - 1, 1], ["18446744073709551615", "1"]),
        ([2**60 + 1, 0.5], ["1152921504606846977", "0.5"]),
        ([1, "x", [2], {"k": True}, None], ["1", "x", "[2]", '{"k":true}', None]),
        ([[1, "x"], None, [], 3], [["1", "x"], None, [], ["3"]]),
    ],
)
def test_values_that_share_no_type_become_text_and_none_is_rounded(tmp_path, values, expected):
    (file := tmp_path / "rows.jsonl").write_text(lines({"a": value} for value in values))
    assert read_in_splits(file, ["a"])["a"].to_pylist() == expected


def test_keys_that_differ_in_case_within_a_row_are_two_columns(tmp_path):
    (file := tmp_path / "rows.jsonl").write_text(lines([{"ab": 1, "AB": 2}, {"AB": 3}]))
    assert read_in_splits(file, None).to_pydict() == {"ab": [1, None], "AB": [2, 3]}
    with pytest.raises(HourscoreError, match="2 columns called 'Ab'"):
        read_in_splits(file, ["Ab"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(ROWS[0], indent=2).encode(), "a line is not one whole JSON object: '{'"),
        (b"[1, 2]\n", r"a line is not one whole JSON object: '\[1, 2\]'"),
        (CLEAN.encode("utf-16"), "it is not UTF-8"),
        ('{"id": "Zürich"}'.encode("cp1252"), "it is not UTF-8"),
        (lines([{"id": "x" * (10 << 20)}]).encode(), "a row is longer than the limit of 8 MB"),
    ],
    ids=range(5),
)
def test_what_is_not_json_lines_is_named(tmp_path, data, cause):
    (file := tmp_path / "rows.jsonl").write_bytes(data)
    with pytest.raises(HourscoreError, match=f"rows.jsonl cannot be read as JSON Lines: {cause}"):
        read_in_splits(file, ["id"])


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": 1, "a": 1, "a": 2}', "line 41 gives the key 'a' two values"),
        ('{"id": "10:30", "a" : 1, "a"\t: 2}', "line 41 gives the key 'a' two values"),
        ('{"id": "\\u003a", "a": {"k": 1, "k": 2}}', "line 41 gives the key 'k' two values"),
        ('[{"id": 1}, {"a": 1, "a": null}]', "line 41 gives the key 'a' two values"),
        ('{"id": 1,', "on line 41 .EOF while parsing.*Correct that line"),
    ],
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line, cause, partitions):
    (file := tmp_path / "rows.jsonl").write_text('{"id": 1}\n\n' * 20 + line + "\n" + CLEAN)
    with pytest.raises(HourscoreError, match=cause):
        read_in_splits(file, ["id", "a"], partitions)


def test_cr_line_endings_are_read_beyond_the_row_limit(tmp_path):
    (file := tmp_path / "rows.jsonl").write_bytes(b'{"id": 1, "kind": "%s"}\r' % (b"x" * 1000) * 10_000)
    assert [read_in_splits(file, ["id"], partitions).num_rows for partitions in (1, 3)] == [10_000, 10_000]


@pytest.mark.parametrize(("reader", "used"), [("auto", "splits"), ("spark", "spark")])
def test_an_hour_keeps_its_text_and_a_broken_line_or_a_missing_column_is_named(serving, reader, used):
    text = '\ufeff{"id": "007", "a": 1, "b": 1}\r\n\n{"b": "2", "a": 0.5, "id": "2027-01-04"}\n{"id": "NA", "b": 1}\n'
    write_texts(serving, "jsonl", one=text, two='{"id": 5, "a": 2, "b": 0}')
    serving.configure(input={"reader": reader})
    assert serving.run(10).reader == used
    scored = serving.read(10).select(["id", "score"]).to_pydict()
    assert scored == {"id": ["007", "2027-01-04", "5"], "score": [3, 3, 4]}
    file = f"{serving.input(10)}/one.jsonl"
    assert serving.read(10, "_rejected").to_pylist() == [
        {"id": "NA", "reason": "column 'a' is null", "source_file": file}
    ]
    serving.configure(input={"keep": ["id", "region"]})
    assert "column 'region'" in serving.run(10).error
    Path(file).write_text(text + '{"id": "9", "a"')
    assert "one.jsonl" in serving.run(10).error


def test_each_codec_of_spark(serving, spark):
    serving.configure(input={"format": "json", "path": "in/{hour:%H}"})
    for hour, codecs, reader in ((10, ["gzip", "bzip2"], "splits"), (11, ["snappy", "deflate", "lz4"], "spark")):
        for index, codec in enumerate(codecs):
            frame = spark.createDataFrame(rows(10, 10 * index)).coalesce(1)
            frame.write.mode("append").json(serving.input(hour), compression=codec)
        assert serving.run(hour).reader == reader
        assert_linear(serving.read(hour), rows(10 * len(codecs)), 2, version=1)


def test_sparks_reader_also_refuses_a_key_with_two_values(serving):
    serving.configure(input={"path": "rows.jsonl", "format": "jsonl", "reader": "spark", "ready_file": False})
    (serving.folder / "rows.jsonl").write_text(lines(rows().to_pylist()) + '{"id": 100, "a": 1, "a": 2, "b": 1}')
    record = serving.run(10)
    assert (record.status, "`a` already exists" in record.error) == ("failed", True)

"""CSV as people save it."""

import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakestore import HourscoreError
from model_registry.numerals import as_numerals
from tests.inputs.files import read_in_splits, write_texts

CLEAN = "id,kind,a\n007,NA,1.5\n008,Zürich,-1234.25\n009,,3\n"
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-1234.25", '"-1234,25"'),
    "thousands": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "Excel on Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Scores, first quarter, final\n\n" + CLEAN,
    "padded title": "Scores,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("008", "\n,,\n  \n008") + ",,\n\n",
    "spaces": CLEAN.replace(",", ", "),
    "spaces in the rows only": CLEAN.replace(",", ", ").replace("id, kind, a", "id,kind,a"),
    "spaces around quotes": CLEAN.replace(",", " , ").replace("Zürich", '"Zürich"').replace("1.5", '"1.5"'),
    "every field quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "separator after each row": CLEAN.replace("\n", ",\n").replace("a,\n", "a\n"),
    "separator after the header": CLEAN.replace("a\n", "a,\n"),
    "joined with an empty file": CLEAN + "\ufeff",
    "end-of-file character": CLEAN + "\x1a",
    "total row": CLEAN + "Total,,-1229.75\n",
    "joined files in capitals": CLEAN.replace("009", '\ufeff"ID","Kind","A"\n009'),
    "capitals": CLEAN.replace("id,kind,a", "ID,Kind ,A"),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "joined files": CLEAN.replace("009", "id,kind,a\n009"),
    "no last newline": CLEAN.rstrip(),
}


def read(file, columns=("id", "kind", "a"), partitions=1, decimal=None):
    return read_in_splits(file, columns, partitions, decimal=decimal)


def numbers(batch):
    return as_numerals(batch.schema.field("a"), batch["a"]).cast(pa.float64()).to_pylist()


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_file_reads_as_the_clean_one(tmp_path, text):
    (tmp_path / "rows.csv").write_bytes(text.encode())
    batch = read(tmp_path / "rows.csv")
    assert batch.select(["id", "kind"]).to_pydict() == {"id": ["007", "008", "009"], "kind": ["NA", "Zürich", None]}
    assert numbers(batch) == [1.5, -1234.25, 3]


@pytest.mark.parametrize(
    ("text", "point", "comma"), [('id,a\n1,"1,234"\n', 1234, 1.234), ("id;a\n1;1.234\n", 1.234, 1234)]
)
def test_a_number_with_two_readings_asks_for_the_decimal_mark(tmp_path, text, point, comma):
    (file := tmp_path / "rows.csv").write_text(text)
    with pytest.raises(HourscoreError, match=r"Column 'a' holds 1.234, .* Set decimal"):
        numbers(read(file, ["a"]))
    assert [numbers(read(file, ["a"], decimal=mark)) for mark in ".,"] == [[point], [comma]]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "rows.csv").write_text(CLEAN, encoding=encoding)
    with pytest.raises(HourscoreError, match=r"rows\.csv cannot be read as CSV: it is not UTF-8"):
        read(tmp_path / "rows.csv")


@given(st.lists(st.text('a,"\n', min_size=1, max_size=8), max_size=30), st.integers(1, 12), st.booleans())
def test_splits_of_a_csv_file_hold_each_row_once(tmp_path_factory, texts, partitions, packed):
    text = io.StringIO()
    csv.writer(text).writerows([("id", "kind"), *enumerate(texts)])
    file = tmp_path_factory.getbasetemp() / ("rows.csv.gz" if packed else "rows.csv")
    file.write_bytes((gzip.compress if packed else bytes)(text.getvalue().encode()))
    assert read(file, ["id", "kind"], partitions).to_pydict() == {
        "id": list(map(str, range(len(texts)))),
        "kind": texts,
    }


def test_a_quote_inside_a_value_is_text_and_one_that_never_closes_is_named(tmp_path):
    (file := tmp_path / "rows.csv").write_text('id,kind\n1,5" disk\n2,"two\nlines"\n3,x\n')
    assert {tuple(read(file, ["kind"], parts)["kind"].to_pylist()) for parts in range(1, 30)} == {
        ('5" disk', "two\nlines", "x")
    }
    file.write_text('id,kind\n1,"open\n2,x\n')
    with pytest.raises(HourscoreError, match="a quote is never closed"):
        read(file, ["kind"])
    file.write_text(f"id,kind\n1,x\n2,{'x' * (13 << 20)}\n")
    with pytest.raises(HourscoreError, match="longer than the limit of 8 MB"):
        read(file, ["kind"])


def test_cr_line_endings_are_read_beyond_the_row_limit(tmp_path):
    (file := tmp_path / "rows.csv").write_bytes(b"id,kind\r" + b'1,"%s"\r' % (b"x" * 1000) * 13_000)
    assert [read(file, ["id"], partitions).num_rows for partitions in (1, 3)] == [13_000, 13_000]


def test_duplicate_names_matter_only_for_a_requested_column(tmp_path):
    (file := tmp_path / "rows.csv").write_text("id,note,note\n1,x,y\n")
    assert read(file, None)["id"].to_pylist() == ["1"]
    with pytest.raises(HourscoreError, match="2 columns called 'note'"):
        read(file, ["note"])


def test_an_hour_of_csv_files_in_several_dialects(serving):
    write_texts(
        serving, "csv", one="id,a,b\n007,1.5,1\nNA,2,NA\n3,1\n", two="Export\nB;ID;A\n2;010;0,25\n", three="id,a,b\n"
    )
    record = serving.run(10)
    assert serving.read(10).select(["id", "score"]).to_pydict() == {"id": ["007", "010"], "score": [4, 2.5]}
    assert (record.rows_in, record.features["a"].mean) == (4, pytest.approx((1.5 + 2 + 0.25) / 3))
    assert (record.features["b"].mean, record.features["b"].missing) == pytest.approx((1.5, 1 / 3), abs=1e-3)
    rejected = serving.read(10, "_rejected").to_pydict()
    assert rejected["id"] == ["NA", None]
    assert rejected["reason"][1] == "the row does not have the header's 3 fields: 3,1"


def test_sql_reads_the_hours_csv_as_a_view(serving):
    write_texts(serving, "csv", one="Title\nkey;a\n007;4\n")
    serving.configure(input={"sql": "select key as id, double(a) / 2 as a, {hour:%H} as b from input"})
    assert serving.run(10).error is None
    assert serving.read(10).select(["id", "score"]).to_pylist() == [{"id": "007", "score": 14}]

"""Quotes in CSV: RFC 4180, Spark's backslash escapes, and quotes that are only text."""

import csv
import io
import itertools
import random

import pytest

from lakestore import HourscoreError
from tests.inputs.text_files import read_csv, read_file


def write_unquoted(comments, separator="\t", names=("id", "comment", "a")):
    rows = [{"id": f"u{index}", "comment": comments.get(index, "fine"), "a": str(index)} for index in range(300)]
    return "".join(separator.join(cells) + "\n" for cells in [names, *([row[name] for name in names] for row in rows)])


def write_quoted(values, **options):
    content = io.StringIO()
    csv.writer(content, **options).writerows([("id", "comment"), *enumerate(values)])
    return content.getvalue()


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize(
    ("separator", "comments"),
    [
        ("\t", {10: '"great phone', 250: 'the 6" screen'}),
        ("\t", {0: '"great phone'}),
        ("\t", {5: '"Quoted"', 10: '"great phone', 250: 'screen 6"', 290: '"Good" or "bad"'}),
        (",", {10: '"great phone', 250: 'the 6" screen'}),
        (",", {10: '"great phone', 250: '"bad phone'}),
        (";", {299: '"Great" phone'}),
    ],
)
def test_quotes_in_an_unquoted_file_are_text(tmp_path, separator, comments, partitions):
    result = read_csv(tmp_path, write_unquoted(comments, separator), ["comment"], partitions)
    assert result.get_text("comment") == [comments.get(index, "fine") for index in range(300)]


@pytest.mark.parametrize("names", [*itertools.permutations(["id", "comment", "a"]), ("id", "comment")], ids="-".join)
@pytest.mark.parametrize(("opening", "closing"), [(10, 11), (0, 299), (220, 290)])
def test_a_pair_of_stray_quotes_around_rows_is_named(tmp_path, names, opening, closing):
    content = write_unquoted({opening: '"great phone', closing: 'screen 6"'}, names=names)
    with pytest.raises(HourscoreError, match=f"the quote on line {opening + 2} opens a value of several lines"):
        read_csv(tmp_path, content, ["id"], 3)


def test_stray_quotes_that_close_in_another_column_are_named(tmp_path):
    content = write_unquoted({10: '"great phone'}).replace("\t250\n", '\t250"\n')
    with pytest.raises(HourscoreError, match="the quote on line 12 opens"):
        read_csv(tmp_path, content, ["id"])


def test_stray_quotes_are_named_beside_real_multiline_values(tmp_path):
    content = write_unquoted({2: '"two\nlines"', 10: '"great phone', 11: 'screen 6"'}, ",")
    with pytest.raises(HourscoreError, match="the quote on line 13 opens"):
        read_csv(tmp_path, content, ["id"])


def test_stray_quotes_are_named_below_a_quoted_header(tmp_path):
    content = write_unquoted({10: '"great phone', 90: 'screen 6"'}, ",").replace("id,comment,a", '"id","comment","a"')
    with pytest.raises(HourscoreError, match="the quote on line 12 opens"):
        read_csv(tmp_path, content, ["id"])


def test_a_stray_quote_in_a_quoted_file_is_named(tmp_path):
    content = write_unquoted({10: '"great phone', 20: '"good, cheap"'}, ",")
    with pytest.raises(HourscoreError, match=r"text after its closing quote\. It opens on line 12, at ..great phone"):
        read_csv(tmp_path, content, ["id"], 4)


@pytest.mark.parametrize("delimiter", ",\t")
def test_prose_of_several_lines_is_one_value(tmp_path, delimiter):
    values = ["Hello\nThanks, Bob", "Price:\n1,000", "1. Apples, red\n2. Pears, green\n3. Plums, blue\n4. Figs, dry\n"]
    values = [value.replace(",", delimiter) for value in values]
    assert read_csv(tmp_path, write_quoted(values, delimiter=delimiter), ["comment"]).get_text("comment") == values


def test_a_file_with_all_text_in_quotes_can_hold_rows_in_a_value(tmp_path):
    values = ["table\n1,x\n2,y\n3,z\n4,w"]
    content = write_quoted(values, quoting=csv.QUOTE_NONNUMERIC)
    assert read_csv(tmp_path, content, ["comment"]).get_text("comment") == values


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "values",
    [["C:\\data, old\\", "x"], ["a, b\\", "c, d\\"], ["\\\\server\\share, x"], ['{"k": "say \\"hi\\""}'], ["a,\\"]],
)
def test_backslashes_in_rfc_4180_are_text(tmp_path, values, quoting):
    content = write_quoted(values, quoting=quoting, lineterminator="\n")
    assert read_csv(tmp_path, content, ["comment"], 2).get_text("comment") == values


def test_random_text_from_a_csv_writer_is_unchanged(tmp_path):
    for seed in range(100):
        rng = random.Random(seed)
        values = ["".join(rng.choices('a,\t"\\\n ', k=rng.randint(1, 6))) + "x" * (seed % 2) for _ in range(8)]
        values = [value.strip() or "x" for value in values]
        content = write_quoted(values, delimiter=rng.choice(",\t"))
        assert read_csv(tmp_path, content, ["comment"], rng.randint(1, 4)).get_text("comment") == values, seed


def test_doubled_backslashes_without_other_evidence_are_named(tmp_path):
    content = 'id,comment\n0,x\n1,"a\\\\b, c"\n'
    with pytest.raises(HourscoreError, match="on line 3 may be text or Spark's escapes"):
        read_csv(tmp_path, content, ["comment"])
    assert read_csv(tmp_path, content.replace("\n", "\r\n"), ["comment"]).get_text("comment") == ["x", "a\\\\b, c"]


def test_a_late_escaped_quote_decides_for_every_split(tmp_path):
    content = 'id,comment\n0,"a\\\\b, c"\n' + "1,x\n" * 100_000 + '2,"say \\"no\\""\n'
    comments = read_csv(tmp_path, content, ["comment"], 3).get_text("comment")
    assert (comments[0], comments[-1]) == ("a\\b, c", 'say "no"')


@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"escape": '"'}], ids=str)
def test_text_written_by_spark_is_unchanged(tmp_path, spark, options):
    texts = ("".join(characters) for length in range(5) for characters in itertools.product('a\\",\n', repeat=length))
    values = [None, *texts]
    frame = spark.createDataFrame(list(enumerate(values)), "id int, comment string").coalesce(1)
    whitespace = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
    frame.write.csv(str(tmp_path / "out"), header=True, **whitespace, **options)
    assert read_file(tmp_path / "out", ["comment"], 3).get_text("comment") == values


def test_the_name_that_spark_gives_a_file_decides_for_backslash_escapes(tmp_path, spark):
    spark.sql("SELECT 1 AS id, r'a\\b, c' AS comment").write.csv(str(tmp_path / "out"), header=True)
    assert read_file(tmp_path / "out", ["comment"]).get_text("comment") == ["a\\b, c"]

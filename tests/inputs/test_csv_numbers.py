"""The decimal mark of a CSV column, in the direct reader and under input.sql."""

import contextlib
import random

import pytest

from hourscore.inputs import list_path
from lakestore import HourscoreError
from spark_jobs.reading import csv_frame, decimal_marks
from tests.inputs.text_files import read_csv, read_file


def write_column(values, separator="\t"):
    return "".join(f"{index}{separator}{value}\n" for index, value in [("id", "a"), *enumerate(values)])


@pytest.mark.parametrize("other", ["2.1", "1,5", "01.02.2027", "192.168.100.200"])
@pytest.mark.parametrize(("columns", "kept"), [(["a"], ()), (["other", "a"], ("other",))], ids=["unused", "kept"])
def test_an_unused_or_kept_column_does_not_decide(tmp_path, other, columns, kept):
    result = read_csv(tmp_path, f"other;a\n{other};1,250\n", columns, known_columns=kept)
    with pytest.raises(HourscoreError, match=r"rows\.csv: Column 'a' holds 1,250, .* Set decimal"):
        result.get_numbers("a")


@pytest.mark.parametrize(
    "content", ["b;a\n2.1;1,250\n", "b\ta\n2.1\t1,250\n", 'b,a\n"1,2",1.250\n', "b\ta\n1,2\t1.250\n"]
)
def test_another_feature_does_not_decide_against_the_separator(tmp_path, content):
    with pytest.raises(HourscoreError, match="Set decimal"):
        read_csv(tmp_path, content, ["a", "b"]).get_numbers("a")


@pytest.mark.parametrize("content", ["b;a\n0,5;1.250\n", 'b,a\n0.5,"1,250"\n'])
def test_another_feature_confirms_the_mark_that_goes_with_the_separator(tmp_path, content):
    assert read_csv(tmp_path, content, ["a", "b"]).get_numbers("a") == [1250]


def test_an_address_does_not_cast_doubt_on_decimal_points(tmp_path):
    content = "ip,a\n192.168.100.200,1.250\n"
    assert read_csv(tmp_path, content, ["a"]).get_numbers("a") == [1.25]


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize(
    ("separator", "first", "last", "expected"),
    [
        ("\t", "7", ["1,250", "0,5"], [7, 1.25, 0.5]),
        (";", "1.250", ["0,5"], [1250, 0.5]),
        ("\t", "1,250", ["0.5"], [1250, 0.5]),
        ("\t", "2.5", ["0,5"], [2.5, 0.5]),
    ],
)
def test_evidence_after_the_first_rows_is_used(tmp_path, separator, first, last, expected, partitions):
    result = read_csv(tmp_path, write_column([first] * 500 + last, separator), ["a"], partitions)
    assert result.get_numbers("a") == expected[:1] * 500 + expected[1:]


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize(
    ("first", "middle", "last"), [("1.250", "7", "0,5"), ("2.5", "1,250", "0,5"), ("0,5", "1.250", "2.5")]
)
def test_evidence_that_contradicts_the_first_rows_is_named(tmp_path, first, middle, last, partitions):
    result = read_csv(tmp_path, write_column([first] * 300 + [middle] * 300 + [last]), ["a"], partitions)
    with pytest.raises(HourscoreError, match=rf"holds {last} after rows .* 1.250 has two readings\. Set decimal"):
        result.get_numbers("a")


def test_no_split_plan_reads_one_spelling_in_two_ways(tmp_path):
    for seed in range(60):
        rng = random.Random(seed)
        values = [value for value in rng.choices(["7", "1.250", "1,250", "0,5", "2.5"], k=3) for _ in range(210)]
        content, outcomes = write_column(values, rng.choice(";\t")), set()
        for partitions in (1, 3):
            readings = None
            with contextlib.suppress(HourscoreError):
                readings = frozenset(
                    zip(values, read_csv(tmp_path, content, ["a"], partitions).get_numbers("a"), strict=True)
                )
            outcomes.add(readings)
            assert readings is None or len(readings) == len(set(values)), seed
        assert len(outcomes) == 1, seed


def check_files(directory, first, second):
    found_by_file = []
    for name, values in (("first.csv", first), ("second.csv", second)):
        (directory / name).write_text(write_column(values))
        found_by_file.append({})
        for batch in read_file(directory / name, ["a"]).batches:
            decimal_marks.record_marks(found_by_file[-1], batch, ["a"])
    decimal_marks.check_marks(found_by_file, "the hour")


def test_files_may_differ_in_their_mark_only_without_ambiguous_values(tmp_path):
    check_files(tmp_path, ["2.5"], ["0,5"])
    check_files(tmp_path, ["7"], ["0,5", "1.250"])
    with pytest.raises(HourscoreError, match="differ in the decimal mark of column 'a'"):
        check_files(tmp_path, ["1.250"], ["0,5"])


def run_query(spark, directory, sql, decimal=None, **files):
    for name, content in files.items():
        (directory / f"{name}.csv").write_text(content)
    hour = list_path(str(directory), "csv", None).model_copy(update={"sql": sql, "decimal": decimal})
    csv_frame.read_csv_frame(spark, hour).createOrReplaceTempView("input")
    return [tuple(row) for row in spark.sql(sql).collect()]


@pytest.mark.parametrize(("decimal", "second"), [(",", "2.000"), (None, "2.000,0")])
def test_sql_sees_numbers_with_a_point_and_other_text_unchanged(spark, tmp_path, decimal, second):
    texts = ("007", "2.1", "01.02.2027", "192.168.100.200")
    content = "id;version;day;ip;a\n" + "".join(";".join([*texts, value]) + "\n" for value in ("1.250", second))
    rows = run_query(spark, tmp_path, "SELECT *, double(a) / 2 FROM input", decimal, rows=content)
    assert [(row[:4], float(row[4]), row[5]) for row in rows] == [(texts, 1250, 625), (texts, 2000, 1000)]


def test_sql_that_parses_a_column_itself_gets_the_text(spark, tmp_path):
    sql = "SELECT double(replace(replace(a, '.', ''), ',', '.')) FROM input"
    assert run_query(spark, tmp_path, sql, rows="a;unused\n1.250,5;x\n") == [(1250.5,)]


def test_sql_does_not_read_one_spelling_in_two_ways(spark, tmp_path):
    files = {"first": write_column(["1.250"]), "second": write_column(["1.250", "0,5"])}
    with pytest.raises(HourscoreError, match="differ in the decimal mark of column 'a'"):
        run_query(spark, tmp_path, "SELECT a FROM input", **files)


def test_sql_fails_if_the_splits_do_not_account_for_every_line(spark, tmp_path, monkeypatch):
    plan_splits = csv_frame.plan_splits

    def plan_without_last_split(files, **options):
        plan = plan_splits(files, partitions=2, **options)
        return plan.model_copy(update={"splits": plan.splits[:1]})

    monkeypatch.setattr(csv_frame, "plan_splits", plan_without_last_split)
    with pytest.raises(HourscoreError, match=r"Line count mismatch in .*rows\.csv: it has 101 lines"):
        run_query(spark, tmp_path, "SELECT a FROM input", rows=write_column(["1"] * 100))

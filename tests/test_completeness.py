"""No hour is committed unless independent evidence accounts for all of its input."""

import json
from pathlib import Path

import pytest

from hourscore import steps
from hourscore.attempt import Final
from spark_jobs import source_count
from spark_jobs.completeness import IncompleteOutputError, check_completeness
from spark_jobs.spec import Input, InputFile, Part, Scored, SourceCount, Tally
from tests.inputs.files import write_texts
from tests.project import assert_linear, rows

INPUT = Input(folder="/in", files=(InputFile("a", 100, 0), InputFile("b", 50, 0)))
COVERING_RANGES = [("a", 40, 100), ("b", 0, 50), ("a", 0, 40)]


def build_scored(byte_ranges=COVERING_RANGES, unit="rows", count=10, written_count=10, **fields):
    parts = [Part(name="part", size=1, rows=written_count, columns="")]
    tally = Tally(rows_in=10, reasons={}, parts=parts, worker_peak_mb=1, byte_ranges=byte_ranges, **fields)
    source = SourceCount(unit=unit, count=count)
    return Scored(tally=tally, source_count=source, partitions=1, splits_resumed=0, job_s=1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"byte_ranges": []}, "No split covers bytes 0 to 100 of a"),
        ({"byte_ranges": COVERING_RANGES[1:]}, "No split covers bytes 40 to 100 of a"),
        ({"byte_ranges": COVERING_RANGES[::2]}, "No split covers bytes 0 to 50 of b"),
        ({"byte_ranges": [*COVERING_RANGES, ("a", 30, 40)]}, "overlap at bytes 30 to 40 of a"),
        ({"byte_ranges": [*COVERING_RANGES, ("c", 0, 1)]}, "covers c, which is not part of the input"),
        ({"count": 11}, "the input has 11 rows, rows_in=10"),
        ({"written_count": 9}, "rows_in=10, rows_scored=9"),
        ({"unit": "lines", "count": 14, "line_count": 12, "skipped_lines": {"header": 1}}, "the input has 14 lines"),
    ],
)
def test_each_discrepancy_is_named(fault, message):
    check_completeness(INPUT, build_scored())
    with pytest.raises(IncompleteOutputError, match=message):
        check_completeness(INPUT, build_scored(**fault))


@pytest.mark.parametrize("reader", ["auto", "spark"])
def test_tasks_that_agree_on_too_few_rows_publish_nothing_and_the_rerun_starts_afresh(serving, reader):
    serving.configure(input={"reader": reader}, spark={"partitions": 2})
    serving.write_hour(10, rows(60), rows(40, 60))
    attempt = serving.scored_attempt(10)
    (result_path,) = Path(serving.output(10)).parent.rglob("result.json")
    result = json.loads(result_path.read_text())
    result["tally"]["rows_in"] -= result["tally"]["parts"].pop()["rows"]
    result_path.write_text(json.dumps(result))
    with pytest.raises(Final, match="the input has 100 rows"):
        steps.publish(attempt)
    assert not Path(serving.output(10)).exists()
    assert serving.run(10).splits_resumed == 0
    assert_linear(serving.read(10), rows(), 2, version=1)


def test_a_stored_plan_that_omits_a_file_publishes_nothing(serving):
    serving.write_hour(10, rows(60), rows(40, 60))
    serving.scored_attempt(10)
    (plan_path,) = Path(serving.output(10)).parent.rglob("plan.json")
    plan = json.loads(plan_path.read_text())
    for split in plan["splits"]:
        split["pieces"] = [piece for piece in split["pieces"] if piece[0] == "part-0.parquet"]
    plan_path.write_text(json.dumps(plan))
    for path in [plan_path.with_name("result.json"), *plan_path.parent.glob("receipts/*")]:
        path.unlink()
    assert "of part-1.parquet. Nothing was published" in serving.run(10).error


def test_every_line_of_text_is_a_row_or_a_counted_skip_whether_the_driver_or_a_task_counts(serving, monkeypatch):
    write_texts(serving, "csv", first='id,a,b,note\n\n0,1,0,"two\nlines"\n1,2,1,x\n', second="id,a,b,note\n2,3\n")
    for max_driver_files in (source_count.MAX_DRIVER_FILES, 0):
        monkeypatch.setattr(source_count, "MAX_DRIVER_FILES", max_driver_files)
        record = serving.run(10, force=True)
        assert (record.error, record.rows_scored, record.rows_rejected) == (None, 2, 1)
        assert record.skipped_lines == {"header": 2, "blank": 1}


def test_csv_files_that_disagree_on_the_decimal_mark_publish_nothing(serving):
    write_texts(serving, "csv", first="id\ta\tb\n0\t1,5\t0\n", second="id\ta\tb\n1\t1.250\t0\n")
    assert "differ in the decimal mark of column 'a'" in serving.run(10).error
    serving.configure(input={"decimal": ","})
    assert serving.run(10).error is None
    assert serving.read(10)["score"].to_pylist() == [3, 2500]

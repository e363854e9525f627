"""One hour: its output, its bad rows and bad files, and running it again."""

import errno
import json
import math
import os
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hourscore import hours, steps
from hourscore.attempt import Attempt, Final
from hourscore.ledger import Record
from hourscore.operations.timeline import Timeline
from lakestore import HourscoreError, UsageError
from lakestore.local import LocalStore
from spark_jobs import driver
from tests.project import Project, assert_linear, at, forbid_spark, in_this_spark, rows


def test_an_hour_is_published_with_its_manifest_and_record(serving, spark):
    serving.configure(spark={"partitions": 5, "batch_size": 64})
    serving.write_hour(10, rows(3000), rows(10, 3000), rows(0), row_group_size=700)
    record = serving.run(10)

    assert (record.status, record.model_version, record.partitions, record.batch_size) == ("published", 1, 5, 64)
    assert (record.rows_in, record.rows_scored, record.rows_rejected) == (3010, 3010, 0)
    assert list(record.steps) == ["wait", "look", "vet", "score", "publish"]
    assert sum(record.steps.values()) <= record.runtime_s < record.budget_s == 3600
    assert serving.history() == [record]
    output = Path(serving.output(10))
    assert_linear(pq.read_table(output, partitioning=None).sort_by("id"), rows(3010), 2, version=1)
    assert_linear(spark.read.parquet(str(output)).toArrow().sort_by("id"), rows(3010), 2, version=1)
    assert pq.read_table(output / "_rejected", partitioning=None).schema.names == ["id", "reason", "source_file"]
    manifest = json.loads((output / "_manifest.json").read_text())
    assert (manifest["pipeline"], manifest["hour"], manifest["rows_in"]) == ("risk", "2026-06-01T10:00:00Z", 3010)
    assert [path.name for path in output.parent.iterdir()] == ["hour=10"]
    assert (output / "_SUCCESS").exists()


def test_each_bad_row_is_rejected_alone_with_its_reason(serving):
    serving.run(10)
    serving.configure(input={"max_rejected": 0.1})
    bad = pa.table({"id": range(100, 105), "a": [None, math.nan, 1e300, -13, 3e38], "b": ["1", "1", "1", "1", "3e38"]})
    serving.write_hour(11, rows(), bad, pa.table({"id": [105], "a": [1], "b": ["one"]}))
    record = serving.run(11)

    assert (record.status, record.rows_in, record.rows_scored, record.rows_rejected) == ("published", 106, 100, 6)
    assert_linear(serving.read(11), rows(), 2, version=1)
    rejected = serving.read(11, "_rejected")
    causes = [reason.partition(":")[0] for reason in rejected["reason"].to_pylist()]
    assert causes == [
        "column 'a' is null",
        "column 'a' is NaN",
        "column 'a' does not fit float32",
        "the model raised",
        "the score is not finite",
        "column 'b' cannot be read as float32",
    ]
    assert "unlucky" in rejected["reason"][3].as_py()
    assert rejected["source_file"][5].as_py() == f"{serving.input(11)}/part-2.parquet"
    assert record.reasons == dict.fromkeys(causes, 1)


def test_too_many_rejects_publish_nothing_until_the_limit_is_raised(serving):
    serving.write_hour(10, rows(98), pa.table({"id": [98, 99], "a": pa.nulls(2), "b": [1, 2]}))
    record = serving.run(10)
    assert (record.status, record.rows_rejected) == ("failed", 2)
    assert "2 of 100 rows were rejected" in record.error
    assert "column 'a' is null" in record.error
    assert not Path(serving.output(10)).exists()
    serving.configure(input={"max_rejected": 0.02})
    assert serving.run(10, launch=forbid_spark).status == "published"


@pytest.mark.parametrize("damage", ["missing column", "cut short", "flipped byte", "not parquet"])
def test_a_bad_file_fails_the_hour_and_is_named(serving, damage):
    serving.run(10)
    second = rows(5000, 100).rename_columns({"b": "bb"} if damage == "missing column" else {})
    serving.write_hour(11, rows(), second, write_page_checksum=True, compression=None, use_dictionary=False)
    file = Path(serving.input(11), "part-1.parquet")
    data = file.read_bytes()
    changed = {"cut short": data[:-20], "flipped byte": data[:999] + b"\xff" + data[1000:], "not parquet": b"id,a,b\n"}
    file.write_bytes(changed.get(damage, data))
    record = serving.run(11)
    assert record.status == "failed"
    assert str(file) in record.error
    assert (
        "no column 'b'. Nearest: 'bb'" if damage == "missing column" else "cannot be read as Parquet"
    ) in record.error
    assert not Path(serving.output(11)).exists()


def test_an_empty_hour_with_its_marker_publishes_empty(serving, spark):
    serving.write_hour(9, rows(0))
    assert (serving.run(9).status, serving.verdicts()) == ("published", [(1, "inconclusive")])
    serving.run(10)
    serving.write_hour(11)
    Path(serving.input(11), "part-0.parquet").unlink()
    assert (serving.run(11).status, serving.history()[-1].rows_in) == ("published", 0)
    empty = spark.read.parquet(serving.output(11))
    assert (empty.count(), empty.schema) == (0, spark.read.parquet(serving.output(10)).schema)


def test_files_may_differ_in_column_order_case_and_width(serving, spark):
    narrow = rows(50).cast(pa.schema([("id", pa.int16()), ("a", pa.int32()), ("b", pa.float64())]))
    serving.write_hour(10, narrow, rows(50, 2**40).select(["b", "id", "a"]).rename_columns(["B", "ID", "a"]))
    for name in (".part-0.parquet.crc", "_committed"):
        Path(serving.input(10), name).write_text("not data")
    Path(serving.input(10), "empty.parquet").touch()
    assert serving.run(10).status == "published"
    expected = pa.concat_tables([rows(50), rows(50, 2**40)])
    assert_linear(spark.read.parquet(serving.output(10)).toArrow().sort_by("id"), expected, 2, version=1)


def test_kept_columns_come_out_as_spark_reads_them(serving, spark):
    kept = {
        "seen": "timestamp '1999-12-31 23:59:59.123456' + make_interval(0, 0, 0, cast(id as int))",
        "far": "array(named_struct('at', timestamp '9999-01-01 00:00:00'))",
        "amount": "cast(id / 3 as decimal(20, 4))",
        "code": "if(id = 3, null, lpad(cast(id as string), 3, '0'))",
        "a.b": "map('k', id)",
        "day": "date '2027-01-04'",
    }
    expressions = [f"{sql} as `{name}`" for name, sql in kept.items()]
    frame = spark.range(20, numPartitions=2).selectExpr("id", "cast(id as decimal(9, 2)) a", "0 b", *expressions)
    frame.write.mode("overwrite").parquet(serving.input(10))
    serving.configure(input={"keep": ["id", *kept]})
    assert serving.run(10).status == "published"
    source, output = (spark.read.parquet(path).orderBy("id") for path in (serving.input(10), serving.output(10)))
    assert [row.score for row in output.collect()] == [2.0 * id for id in range(20)]
    source, output = source.drop("a", "b"), output.drop("score", "model_version")
    assert (output.schema, output.collect()) == (source.schema, source.collect())


def test_the_same_identity_is_left_alone_and_another_is_replaced(serving):
    serving.run(10)
    before = {path: path.stat().st_mtime_ns for path in Path(serving.output(10)).rglob("*")}
    serving.configure(spark={"partitions": 3}, schedule={"budget": "30m"})
    again = serving.run(10, launch=forbid_spark)
    assert (again.status, again.attempt, again.rows_scored) == ("unchanged", 2, 100)
    assert {path: path.stat().st_mtime_ns for path in Path(serving.output(10)).rglob("*")} == before

    serving.add_file(10, "late.parquet", rows(5, 100))
    assert serving.run(10).status == "published"
    assert_linear(serving.read(10), rows(105), 2, version=1)
    serving.configure(input={"keep": ["id", "b"]})
    assert (serving.run(10).status, serving.read(10).schema.names[:2]) == ("published", ["id", "b"])
    next(Path(serving.output(10)).glob("part-*")).unlink()
    assert (serving.run(10).status, serving.read(10).num_rows) == ("published", 105)


def test_a_superseded_output_is_kept_for_three_days(serving, monkeypatch):
    serving.run(10)
    serving.write_hour(10, rows(7))
    serving.run(10)
    now = hours.now()
    for later, kept in ((71, [100]), (73, [])):
        monkeypatch.setattr(hours, "now", lambda later=later: now + timedelta(hours=later))
        serving.run(10)
        old = Path(serving.output(10)).parent.glob(".hourscore-*/superseded-*/replaced")
        assert [pq.read_table(folder, partitioning=None).num_rows for folder in old] == kept


def test_a_folder_that_is_not_this_hours_is_never_replaced(serving, saved, tmp_path):
    output = Path(serving.output(10))
    output.mkdir(parents=True)
    assert serving.run(10).status == "published"

    serving.write_hour(10, rows(7))
    (output / "notes.txt").write_text("mine")
    assert "notes.txt, which hourscore did not write" in serving.run(10).error
    (output / "notes.txt").unlink()

    other = Project(tmp_path, name="other")
    with pytest.raises(UsageError, match="holds the state of the pipeline 'risk'"):
        other.run(10)
    other.configure(state={"path": "other-state"})
    assert "of the pipeline 'risk', so it is not replaced" in other.run(10).error

    output.rename(serving.output(11))
    serving.write_hour(11)
    assert "holds hour 2026-06-01T10:00Z" in serving.run(11).error
    assert serving.read(11).num_rows == 100


def test_input_that_changes_during_the_run_is_not_published(serving):
    attempt = serving.scored_attempt(10)
    serving.add_file(10, "late.parquet", rows(5, 100))
    with pytest.raises(Final, match="changed while the hour was scored"):
        steps.publish(attempt)
    assert not Path(serving.output(10)).exists()


def test_input_without_its_marker_is_waited_for_until_the_deadline(serving):
    serving.configure(schedule={"budget": "1.5s"})
    Path(serving.input(10), "_SUCCESS").unlink()
    record = serving.run(10, launch=forbid_spark)
    assert (record.status, record.on_time) == ("missed", False)
    assert "_SUCCESS is missing" in record.error
    assert record.steps["wait"] >= 1.5

    serving.configure(schedule={"budget": "1h"}, input={"ready_file": False})
    copying = Path(serving.input(10), "more.parquet._COPYING_")
    copying.touch()
    assert not steps.input_is_ready(serving.attempt(10))
    copying.unlink()
    assert steps.input_is_ready(serving.attempt(10))


@pytest.mark.parametrize("trigger", ["scheduled", "manual", "backfill", "cleared", "cli"])
def test_a_deadline_is_stored_once_and_only_a_scheduled_one_counts_from_the_hour(project, trigger):
    project.configure(schedule={"budget": "20m"})
    record = Attempt.open(project.pipeline, at(10), trigger, "run").record
    assert record.deadline == (at(11) if trigger == "scheduled" else record.started_at) + timedelta(minutes=20)
    project.configure(schedule={"budget": "50m"})
    assert Attempt.open(project.pipeline, at(10), trigger, "run").record == record


def test_on_time_is_judged_against_the_scheduled_deadline(serving):
    recent = hours.last_complete_hour(hours.now(), serving.pipeline.schedule.timezone)
    serving.configure(schedule={"budget": "90m"})
    serving.write_hour(recent)
    assert [serving.run(hour).on_time for hour in (10, recent)] == [False, True]


def test_an_attempt_that_was_never_closed_reads_as_missed_after_its_deadline(project, monkeypatch):
    deadline = project.attempt(10).record.deadline
    assert project.history()[0].status == "running"
    monkeypatch.setattr(hours, "now", lambda: deadline + timedelta(seconds=1))
    assert (project.history()[0].status, project.history()[0].runtime_s) == ("missed", 3600)


def test_nothing_is_published_after_the_deadline(serving, monkeypatch):
    attempt = serving.scored_attempt(10)
    monkeypatch.setattr(hours, "now", lambda: attempt.record.deadline)
    with pytest.raises(Final, match="stopped at its deadline"):
        steps.publish(attempt)
    assert (steps.record(attempt).status, Path(serving.output(10)).exists()) == ("missed", False)


def test_a_resume_uses_the_stored_splits_and_scores_only_the_unfinished(serving):
    serving.run(10)
    serving.configure(spark={"partitions": 6})
    serving.write_hour(11, rows(6000), row_group_size=500)

    def losing_two_receipts(application):
        in_this_spark(application)
        Path(f"{application.submission.spec}.outcome").unlink()
        for name in serving.receipts(11)[:2]:
            (Path(serving.output(11)).parent / name).unlink()
        return ""

    assert serving.run(11, launch=losing_two_receipts).status == "failed"
    first_parts = {path.stem for path in Path(serving.output(11)).parent.rglob("parts/part-*")}
    serving.configure(spark={"partitions": 2})
    record = serving.run(11)
    assert (record.partitions, record.splits_resumed) == (6, 4)
    assert len(first_parts & {path.name for path in Path(serving.output(11)).iterdir()}) == 4
    assert_linear(serving.read(11), rows(6000), 2, version=1)


def test_a_record_from_a_newer_format_is_refused_but_new_fields_are_not(project):
    project.attempt(10)
    (file,) = Path(project.pipeline.state.path).glob("ledger/*/*.json")
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {"added_later": 1}))
    assert Record.read(str(file)).attempt == 1
    file.write_text(json.dumps(stored | {"format": 2}))
    with pytest.raises(HourscoreError, match="Upgrade hourscore"):
        project.history()


def test_force_scores_an_unchanged_hour_again_and_consumers_hear_of_it(serving):
    steps.run_hour(Attempt.open(serving.pipeline, at(10), "manual"), in_this_spark)
    first_parts = set(Path(serving.output(10)).glob("part-*"))
    record = serving.run(10, force=True, user="operator")
    assert (record.status, record.splits_resumed, record.forced, record.user) == ("published", 0, True, "operator")
    assert not first_parts & set(Path(serving.output(10)).glob("part-*"))
    assert_linear(serving.read(10), rows(), 2, version=1)
    assert serving.run(10, launch=forbid_spark).status == "unchanged"
    assert Timeline.read(serving.pipeline).hours[-1].unannounced


def test_no_unpublished_part_matches_a_recursive_glob(serving, saved):
    def assert_only_published_rows(expected_count):
        pattern = f"{serving.folder}/out/**/part-*.parquet"
        counts = duckdb.sql(f"SELECT count(*), count(score) FROM read_parquet('{pattern}', union_by_name = true)")
        assert counts.fetchall() == [(expected_count, expected_count)]

    serving.run(10)
    serving.write_hour(10, rows(7))
    serving.run(10)
    assert_only_published_rows(7)

    serving.publish(saved("linear", 3.0))
    serving.write_hour(11)
    attempt = serving.scored_attempt(11)
    assert_only_published_rows(7)
    serving.run_model_command("rollback")
    with pytest.raises(Final, match="was revoked during the run"):
        steps.publish(attempt)
    steps.record(attempt)
    assert_only_published_rows(7)


def test_validation_through_spark_does_not_read_wide_columns_that_nothing_uses(serving):
    """The unused column fails if it is evaluated. The feature `b` is text, so it must be recognized as used."""
    unused = "concat(raise_error('the unused column was read'), '') AS payload"
    serving.configure(input={"sql": f"SELECT id, a, string(b) AS B, {unused} FROM input"})
    assert serving.run(10).error is None
    assert_linear(serving.read(10), rows(), 2, version=1)


@pytest.mark.parametrize("file_name", ["saved_model.pb", "plan.json", ".outcome", "_manifest.json"])
def test_a_full_disk_is_named_at_each_step_and_costs_no_version(serving, monkeypatch, capsys, file_name):
    open_write = LocalStore.open_write

    def open_write_or_fail(store, path):
        if file_name in path:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        return open_write(store, path)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "open_write", open_write_or_fail)
        record = serving.run(10, launch=lambda application: in_this_spark(application) + capsys.readouterr().err)
    assert "The disk or quota is full" in record.error
    assert serving.run(10).status == "published"


def test_an_unexpected_error_in_a_worker_is_named(spark):
    with pytest.raises(Exception, match="ZeroDivisionError") as raised:
        spark.sparkContext.parallelize([0], 1).map(lambda zero: 1 / zero).collect()
    assert "ZeroDivisionError: division by zero" in driver.explain(raised.value)


def test_a_worker_fetches_the_savedmodel_for_a_row_outside_the_compiled_engines_domain(project, saved):
    project.publish(saved("compilable", 0.5))
    project.write_hour(10)
    project.run(10)
    table = pa.concat_tables([rows(), rows(1, 100).set_column(1, "a", pa.array([3e38], pa.float32()))])
    project.write_hour(11, table)
    assert project.run(11).engine == "litert"
    assert_linear(project.read(11), table, 0.5, version=1)

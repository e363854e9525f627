"""`hourscore init` and `hourscore score`."""

import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hourscore import once, steps
from hourscore.attempt import Attempt
from hourscore.cli import build_parser
from hourscore.commands import hour as commands
from hourscore.pipeline import load_pipeline
from lakestore import UsageError
from tests.project import HOURSCORE, assert_linear, at, finish, in_this_spark, rows


def init(file, model, source, *more):
    commands.init(build_parser().parse_args(["init", str(file), "--model", str(model), "--input", str(source), *more]))
    return load_pipeline(file)


def test_init_writes_a_file_that_runs_and_says_what_it_guessed(project, saved, caplog):
    project.write_hour(10)
    project.write_hour(35, rows(7))
    project.publish(saved("of_vector"))
    file = project.folder / "new.toml"
    project.pipeline = init(file, project.pipeline.model.path, project.input(10))
    assert "GUESS, in the input's order: a, b" in caplog.text
    assert "GUESS" in file.read_text()
    assert project.run(35).error is None
    assert_linear(project.read(35), rows(7), 2, version=1)
    with pytest.raises(UsageError, match="exists"):
        init(file, project.pipeline.model.path, project.input(10))


def test_init_asks_where_the_columns_are_not_clear(project, saved):
    project.write_hour(10, rows().append_column("c", rows()["a"]))
    arguments = (project.folder / "new.toml", saved("of_vector"), project.input(10))
    with pytest.raises(UsageError, match="--inputs features=A,B,C"):
        init(*arguments)
    pipeline = init(*arguments, "--inputs", "features=b,a")
    assert (pipeline.model.inputs, pipeline.input.keep) == ({"features": ("b", "a")}, ("id", "c"))
    assert "GUESS" not in arguments[0].read_text()


@pytest.mark.parametrize(
    "layout", ["%Y/%m/%d/%H/x.csv", "year=%Y/month=%m/day=%d/hour=%H/x.csv", "v2/rows_%Y%m%d%H.csv", "%Y-%m-%dT%H.csv"]
)
def test_init_finds_the_hour_in_the_path(tmp_path, saved, layout):
    sample = tmp_path / at(10).strftime(layout)
    sample.parent.mkdir(parents=True, exist_ok=True)
    sample.write_text("id;a;b\n007;1,5;2\n")
    pipeline = init(tmp_path / "new.toml", saved("linear", 2.0), sample)
    assert (pipeline.input_folder(at(5000)), pipeline.input.format) == (
        str(tmp_path / at(5000).strftime(layout)),
        "csv",
    )


def test_score_needs_no_file_and_a_second_run_has_nothing_to_do(tmp_path, saved):
    (tmp_path / "rows.csv").write_text("Risk export\nid;a;b\n007;1,5;2\n")
    for users_own in ("spark_jobs.py", "numpy.py"):
        (tmp_path / users_own).write_text("raise SystemExit('The working folder is no place to import from.')")
    argv = [HOURSCORE, "score", "--model", saved("linear", 2.0), "--input", "rows.csv", "--output", "out", "--json"]
    for status in ("published", "unchanged"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        code, record, errors = finish(subprocess.Popen(argv, cwd=tmp_path, text=True, **pipes))
        assert (code, record["status"]) == (0, status), errors
    expected = pa.table({"id": ["007"], "score": pa.array([5], pa.float32()), "model_version": [1]})
    assert pq.read_table(Path(tmp_path, "out")) == expected


@pytest.mark.parametrize(
    ("selected", "sibling"),
    [
        ("dt=2026-06-01/hour=10/minute=00/x.csv", None),
        ("2026-06-01/10/15/x.csv", None),
        ("rows_202606011015.csv", None),
        ("dt=2026-06-01/hour=10/region=eu/x.csv", "dt=2026-06-01/hour=10/region=us/x.csv"),
        ("2026060110/part-0.csv", "2026060110/part-1.csv"),
    ],
)
def test_init_refuses_to_pin_one_part_of_the_hour(tmp_path, selected, sibling):
    for name in filter(None, [selected, sibling]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("id,a,b\n1,2,3\n")
    with pytest.raises(UsageError, match="only part of its hour"):
        init(tmp_path / "new.toml", tmp_path / "models", tmp_path / selected)


@pytest.mark.parametrize(("has_model", "expected_version"), [(False, 1), (True, 2)])
def test_publish_follows_init_whether_it_named_an_export_or_an_empty_directory(
    project, saved, has_model, expected_version
):
    project.write_hour(10)
    model = saved("linear", 3.0) if has_model else project.folder / "models"
    project.pipeline = init(project.folder / "new.toml", model, project.input(10))
    assert project.publish(saved("linear", 2.0)) == expected_version
    assert project.run(10).error is None
    assert_linear(project.read(10), rows(), 2, expected_version)


@pytest.mark.parametrize("name", ("model.keras", "model.h5"))
@pytest.mark.parametrize("names_directory", [False, True])
def test_a_keras_file_is_named_with_the_call_that_exports_it(project, name, names_directory):
    project.write_hour(10)
    (project.folder / "keras").mkdir()
    (project.folder / "keras" / name).write_bytes(b"PK")
    model = project.folder / "keras" / ("" if names_directory else name)
    for action in (lambda: project.publish(model), lambda: init(project.folder / "new.toml", model, project.input(10))):
        with pytest.raises(UsageError, match=r"Keras's own format.*\.export\("):
            action()
    project.configure(model={"path": str(model)})
    assert "Keras's own format" in project.run(10).error


def test_score_trusts_the_model_and_the_input_that_it_is_given(project, saved):
    project.write_hour(10)
    for query, expected_count in (("SELECT * FROM input", 100), ("SELECT * FROM input WHERE id < 0", 0)):
        model, output = str(saved("with_asset", 2.0)), str(project.folder / "scores")
        pipeline = once.one_off(model, project.input(10), output, {"input": {"sql": query}})
        record = steps.run_hour(Attempt.open(pipeline, once.HOUR, "cli", named_version=1), in_this_spark)
        assert (record.error, record.rows_scored) == (None, expected_count)

"""An interrupted hour, run again under any settings, equals an uninterrupted run."""

import json
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from hourscore.workspace import Workspace
from tests.project import Project, in_this_spark, rows

SETTINGS = {
    ("input", "reader"): ["auto", "spark"],
    ("input", "keep"): [["id"], ["id", "b"]],
    ("input", "max_rejected"): [0.01, 0.5],
    ("input", "ready_file"): ["_SUCCESS", False],
    ("input", "sql"): [None, "SELECT * FROM input", "SELECT * FROM input WHERE id % 3 > 0"],
    ("model", "fill"): [{}, {"a": 5}],
    ("schedule", "budget"): ["1h", "2h"],
    ("schedule", "timezone"): ["UTC", "Africa/Abidjan"],
    ("spark", "partitions"): [1, 3, 5],
    ("spark", "batch_size"): [7, 512],
}
ROW_COUNT = 900


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, spark, saved):
    """One pipeline for all seeds, so that each recipe is validated once."""
    project = Project(tmp_path_factory.mktemp("resume"))
    project.publish(saved("linear", 2.0))
    return project


def apply_settings(project, chosen):
    for (section, key), value in chosen.items():
        project.settings.setdefault(section, {}).pop(key, None)
        project.settings[section] |= {} if value is None else {key: value}
    project.configure()


def write_input(project, hour, file_format):
    table = rows(ROW_COUNT)
    table = table.set_column(1, "a", pa.array(table["a"].to_numpy(), mask=table["id"].to_numpy() % 400 == 7))
    directory = Path(project.input(hour))
    directory.mkdir(parents=True)
    for index, part in enumerate([table.slice(0, 500), table.slice(500)]):
        path = directory / f"part-{index}.{file_format}"
        if file_format == "parquet":
            pq.write_table(part, path, row_group_size=100)
        elif file_format == "csv":
            pyarrow.csv.write_csv(part, path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in part.to_pylist()))
    (directory / "_SUCCESS").touch()


def interrupt_at(project, hour, fraction):
    """Leave what a kill would: the files written up to that fraction of the job, and the next part truncated."""

    def launch(application):
        in_this_spark(application)
        if application.submission.name.endswith("score"):
            Path(f"{application.submission.spec}.outcome").unlink()
            files = (path for path in Path(Workspace(project.output(hour)).root).glob("*/work-*/**") if path.is_file())
            ordered = sorted(files, key=lambda path: (path.stat().st_mtime_ns, path.suffix == ".json"))
            for index, path in enumerate(ordered[int(fraction * (len(ordered) + 1)) :]):
                if index == 0 and path.name.startswith("part-"):
                    os.truncate(path, path.stat().st_size // 2)
                else:
                    path.unlink()
        return ""

    return launch


def read_hour(project, hour):
    rejected = project.read(hour, "_rejected").drop_columns("source_file")
    return project.read(hour).to_pydict(), rejected.to_pydict()


@pytest.mark.parametrize(
    "seed", [seed if seed < 10 else pytest.param(seed, marks=pytest.mark.long) for seed in range(60)]
)
def test_a_resumed_hour_equals_an_uninterrupted_one(shared_project, seed):
    """The seed chooses the setting that always changes, so that ten seeds cover them all."""
    project, generator, hour = shared_project, random.Random(seed), 2 * seed
    file_format = generator.choice(["parquet", "parquet", "csv", "jsonl"])
    before = {key: generator.choice(values) for key, values in SETTINGS.items()}
    before["input", "sql"] = generator.choice([None, None, before["input", "sql"]])
    after = dict(before)
    for key in {list(SETTINGS)[seed % len(SETTINGS)], *generator.sample(list(SETTINGS), generator.randrange(2))}:
        after[key] = generator.choice([value for value in SETTINGS[key] if value != before[key]])

    apply_settings(project, before | {("input", "format"): file_format})
    write_input(project, hour, file_format)
    shutil.copytree(project.input(hour), project.input(hour + 1))
    interrupted = project.run(hour, launch=interrupt_at(project, hour, generator.random()))
    assert "Spark ended without a result" in interrupted.error

    apply_settings(project, after)
    resumed, uninterrupted = project.run(hour), project.run(hour + 1)
    assert (resumed.error, uninterrupted.error) == (None, None)
    assert resumed.rows_in == (ROW_COUNT * 2 // 3 if "WHERE" in (after["input", "sql"] or "") else ROW_COUNT)
    assert read_hour(project, hour) == read_hour(project, hour + 1)


def test_splits_that_spark_read_are_not_resumed_by_the_workers_reader(serving):
    serving.configure(input={"reader": "spark"}, spark={"partitions": 6})
    assert serving.run(10, launch=interrupt_at(serving, 10, 0.7)).status == "failed"
    assert serving.receipts(10)
    serving.configure(input={"reader": "auto"})
    assert (serving.run(10).splits_resumed, serving.read(10).num_rows) == (0, 100)


@pytest.mark.parametrize("max_rejected", [0.01, 0.5], ids=["failed", "published"])
def test_rows_rejected_for_lack_of_memory_are_scored_by_the_next_run(serving, max_rejected):
    """The first run's null features are relabelled as allocation failures. The file is then repaired in place."""
    serving.configure(input={"max_rejected": max_rejected}, spark={"partitions": 2})
    write_options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    failing = rows(50, 50).set_column(1, "a", pa.array([float("nan")] * 50, pa.float32()))
    serving.write_hour(10, rows(50), failing, **write_options)

    def launch(application):
        in_this_spark(application)
        for path in Path(serving.output(10)).parent.rglob("*"):
            if path.suffix in (".json", ".outcome"):
                path.write_text(path.read_text().replace("column 'a' is NaN", "the row does not fit in memory"))
        return ""

    assert serving.run(10, launch=launch).reasons == {"the row does not fit in memory": 50}
    path = Path(serving.input(10), "part-1.parquet")
    status = path.stat()
    pq.write_table(rows(50, 50), path, **write_options)
    os.utime(path, ns=(status.st_mtime_ns,) * 2)
    assert path.stat().st_size == status.st_size, "the hour's identity must not change"
    record = serving.run(10)
    assert (record.status, record.rows_scored, record.rows_rejected) == ("published", 100, 0)

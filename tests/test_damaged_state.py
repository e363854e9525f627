"""One damaged state file costs at most its own record."""

import shutil
from pathlib import Path

import pytest

from hourscore.operations import retention
from hourscore.operations.page import render_page
from hourscore.operations.timeline import Timeline
from lakestore import HourscoreError
from model_registry import cache
from tests.project import Project, assert_linear, forbid_spark, rows

STATE_FILES = [
    *("pipeline.json", "owner.json", "tidied.json", "ledger/*/1000-0002.json", "listings/*", "superseded/*"),
    *("verdicts/1-*", "promotions/00000003.json", "promotions/backup-00000003", "revoked/*", "sealed/*/seal.json"),
]


@pytest.fixture(scope="module")
def stored_site(tmp_path_factory, spark, saved):
    """Version 1 scored hour 10 twice. Version 2 scored hour 11, and was rolled back."""
    project = Project(tmp_path_factory.mktemp("site"))
    project.publish(saved("linear", 2.0))
    for table in (rows(5), rows()):
        project.write_hour(10, table)
        project.run(10)
    project.publish(saved("linear", 3.0))
    project.write_hour(11)
    project.run(11)
    project.run_model_command("rollback")
    project.write_hour(12)
    return project.folder


@pytest.fixture
def site(stored_site, tmp_path):
    return Project(shutil.copytree(stored_site, tmp_path / "site"))


@pytest.mark.parametrize("pattern", STATE_FILES)
def test_every_command_and_later_hour_survives_a_damaged_file(site, pattern):
    paths = list(Path(site.pipeline.state.path).glob(pattern))
    assert paths
    for index, path in enumerate(paths):
        path.write_bytes(path.read_bytes()[: 20 * index])
    assert len(site.history()) == (2 if "ledger" in pattern else 3)
    assert [site.run_model_command(name) for name in ("list", "log")] == [0, 0]
    assert "<html" in render_page(site.pipeline, airflow_url=None)
    retention.remove_expired(Timeline.read(site.pipeline))
    assert site.run(12).error is None
    assert_linear(site.read(12), rows(), 2, version=1)
    assert site.run(10, launch=forbid_spark).status == "unchanged"


def test_a_stray_file_in_the_ledger_is_no_record(site):
    for path in list(Path(site.pipeline.state.path).glob("ledger/*/1000-0002.json")):
        shutil.copy(path, path.with_name("1000-0002 (copy).json"))
    assert (len(site.history()), site.attempt(10).record.attempt) == (3, 3)


def test_an_hour_keeps_its_version_when_its_records_are_lost(running, saved):
    running.publish(saved("linear", 3.0))
    running.run(11)
    next(Path(running.pipeline.state.path).glob("ledger/*/1000-0001.json")).write_bytes(b"")
    assert running.run(10, launch=forbid_spark).status == "unchanged"


def test_a_damaged_manifest_is_replaced_with_its_hour(site):
    Path(site.output(10), "_manifest.json").write_bytes(b"")
    assert site.run(10).status == "published"
    assert_linear(site.read(10), rows(), 2, version=1)


def test_a_rollback_is_not_undone_when_both_its_files_are_damaged(site):
    for path in Path(site.pipeline.state.path).glob("promotions/*00000003*"):
        path.write_bytes(b"")
    assert "the serving version is unknown" in site.run(12, launch=forbid_spark).error


def damage_snapshots(project):
    """Empty every sealed file, and make the workers load the model afresh."""
    for path in Path(project.pipeline.state.path).glob("sealed/*/files/*.*"):
        shutil.rmtree(cache._root() / path.parent.parent.name, ignore_errors=True)
        path.write_bytes(b"")
    project.configure(spark={"batch_size": 77})


@pytest.mark.parametrize("model", [("linear", 2.5), ("compilable", 2.5)], ids=["source", "compiled"])
def test_a_damaged_snapshot_is_built_again_within_the_hour(project, saved, model):
    project.publish(saved(*model))
    project.write_hour(10)
    assert project.run(10).engine == ("litert" if model[0] == "compilable" else "tensorflow")
    damage_snapshots(project)
    project.write_hour(11)
    assert project.run(11).error is None
    assert_linear(project.read(11), rows(), 2.5, version=1)


@pytest.mark.parametrize("weight", [2.75, 3.0], ids=["the same model", "another model"])
def test_a_damaged_snapshot_whose_source_is_gone_is_replaced_by_publishing(project, saved, weight):
    project.publish(saved("linear", 2.75))
    project.write_hour(10)
    project.run(10)
    shutil.rmtree(project.pipeline.model.path)
    damage_snapshots(project)
    project.configure(spark={"batch_size": int(weight * 100)})
    project.write_hour(11)
    assert "publish the model again" in project.run(11).error
    project.publish(saved("linear", weight))
    project.write_hour(12)
    if weight != 2.75:
        assert "could not be compared with the serving version" in project.run(12).error
        project.run_model_command("promote", 2)
    assert project.run(12).error is None
    assert_linear(project.read(12), rows(), weight, version=2)


def test_a_retention_error_is_logged_and_the_hour_stands(serving, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise HourscoreError("the disk is read-only")

    monkeypatch.setattr(retention, "remove_unused", fail)
    assert serving.run(10).status == "published"
    assert "the disk is read-only" in caplog.text

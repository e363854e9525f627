"""One state directory belongs to one pipeline file, which may be edited, copied unchanged or moved."""

import shutil
import socket

import pytest

from hourscore.ownership import OWNER_FILE
from lakestore import UsageError
from tests.project import Project


@pytest.fixture
def production(tmp_path):
    project = Project(tmp_path / "production")
    project.attempt(10)
    return project


def create_copy(production, directory, **overrides):
    """Return a file of the same name, with the paths of `production` except for `overrides`."""
    project = Project(directory, root=str(production.folder))
    project.configure(**{section: {"path": path} for section, path in overrides.items()})
    return project


@pytest.mark.parametrize("overrides", [{"model": "models"}, {"output": "out/{hour:%Y%m%d%H}"}, {"input": "in"}])
def test_another_file_of_the_same_name_cannot_use_the_state(production, tmp_path, overrides):
    staging = create_copy(production, tmp_path / "staging", **overrides)
    for action in (lambda: staging.attempt(11), lambda: staging.run_model_command("rollback")):
        with pytest.raises(UsageError, match=r"holds the state of .*production/risk\.toml"):
            action()
    assert production.attempt(11).record.attempt == 1
    (production.folder / "state" / OWNER_FILE).unlink()
    assert staging.attempt(11).record.attempt == 2


def test_an_identical_copy_may_use_the_state_but_does_not_become_its_owner(production, tmp_path):
    copy = create_copy(production, tmp_path / "laptop")
    assert copy.attempt(10).record.attempt == 2
    copy.configure(model={"path": "models"})
    with pytest.raises(UsageError, match="holds the state of"):
        copy.attempt(10)


def test_the_owner_may_change_its_paths_but_another_host_may_not_change_both(production, monkeypatch):
    production.configure(model={"path": "new"}, output={"path": "new-out/{hour:%Y%m%d%H}"})
    assert production.attempt(10).record.attempt == 2
    monkeypatch.setattr(socket, "gethostname", lambda: "staging")
    production.configure(model={"path": "staging"}, output={"path": "staging-out/{hour:%Y%m%d%H}"})
    with pytest.raises(UsageError, match="holds the state of"):
        production.attempt(10)


def test_a_moved_site_keeps_its_state_on_any_host(production, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "new-host")
    assert Project(shutil.move(production.folder, tmp_path / "moved")).attempt(10).record.attempt == 2


def test_a_moved_site_keeps_a_state_directory_that_stayed(tmp_path):
    for attempt, name in enumerate(["first", "second"], 1):
        project = Project(tmp_path / name)
        project.configure(state={"path": str(tmp_path / "state")})
        assert project.attempt(10).record.attempt == attempt
        shutil.rmtree(project.folder)

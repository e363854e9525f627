"""A bare folder that trainers overwrite, and the limits on a version's files."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lakestore import HourscoreError, UsageError
from tests.project import Project, assert_linear, rows


def overwrite(project, model, age_s=100):
    folder = Path(project.pipeline.model.path)
    shutil.copytree(model, folder, dirs_exist_ok=True)
    for path in [*folder.rglob("*"), folder]:
        os.utime(path, (int(time.time()) - age_s,) * 2)
    return folder


def test_each_settled_state_of_a_bare_folder_is_the_next_version(project, saved):
    for hour in range(10, 15):
        project.write_hour(hour)
    overwrite(project, saved("linear", 2.0))
    assert project.verdicts() == [(1, "unvetted")]
    assert project.run(10).model_version == 1

    overwrite(project, saved("linear", 3.0), age_s=0)
    assert project.run(11).model_version == 1
    assert "settling" in project.versions()[1].reason
    overwrite(project, saved("linear", 3.0))
    project.run(12)
    assert_linear(project.read(12), rows(), 3, version=2)

    assert project.cli("model", "rollback")[0] == 0
    overwrite(project, saved("linear", 3.0), age_s=200)
    project.run(13)
    assert_linear(project.read(13), rows(), 2, version=1)
    assert project.verdicts() == [(1, "passed"), (2, "passed")], "the same files again are the same, revoked, version"

    overwrite(project, saved("linear", 4.0))
    project.run(14)
    assert_linear(project.read(14), rows(), 4, version=3)
    assert project.pipeline.registry.named(1).version == project.history()[0].version


def test_rivals_give_a_bare_folder_one_number_and_nothing_is_published_into_it(tmp_path, saved):
    project = Project(tmp_path)
    folder = overwrite(project, saved("linear", 2.0))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: project.pipeline.registry.next_candidate(None, []).version.number, range(8))
        assert set(found) == {1}
    with pytest.raises(UsageError, match="is itself a model"):
        project.publish(saved("linear", 3.0))
    assert sorted(os.listdir(folder)) == sorted(os.listdir(saved("linear", 2.0)))


def test_a_marker_left_by_the_last_state_does_not_vouch_for_the_next(tmp_path, saved):
    project = Project(tmp_path)
    project.configure(model={"ready_file": "DONE"})
    registry, folder = project.pipeline.registry, overwrite(project, saved("linear", 2.0))
    (folder / "DONE").touch()
    os.utime(folder / "DONE", (time.time() - 50,) * 2)
    assert registry.next_candidate(None, []).version.number == 1
    shutil.copy(saved("linear", 3.0) / "saved_model.pb", folder)
    assert registry.next_candidate(None, []) is None
    assert "DONE is older than saved_model.pb" in project.versions()[-1].reason
    (folder / "DONE").touch()
    assert registry.next_candidate(None, []).version.number == 2


def too_many_files(folder):
    for index in range(10_000):
        (folder / f"{index}.txt").touch()


def too_large(folder):
    os.truncate(folder / "saved_model.pb", 33 << 30)


@pytest.mark.parametrize(
    ("grow", "cause"), [(too_many_files, "over 10,000 files"), (too_large, "33.0 GiB, and the limit")]
)
def test_a_version_over_a_limit_is_refused_before_it_is_copied(tmp_path, saved, grow, cause):
    project = Project(tmp_path)
    project.publish(saved("linear", 2.0))
    folder = Path(shutil.copytree(saved("linear", 2.0), Path(project.pipeline.model.path, "2")))
    grow(folder)
    registry = project.pipeline.registry
    assert registry.next_candidate(None, []).version.number == 1
    assert (project.verdicts()[1], cause in project.versions()[1].reason) == ((2, "refused"), True)
    for action in (lambda: registry.named(2), lambda: project.publish(folder)):
        with pytest.raises(HourscoreError, match=cause):
            action()
    shutil.rmtree(folder)

"""A crash, or a rival run, before each single change to storage that publishing makes."""

import itertools
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from hourscore import steps
from hourscore.attempt import Attempt, Fenced
from lakestore import HourscoreError
from lakestore.local import LocalStore
from tests.project import assert_linear, rows

OLD, NEW = (rows(30), 2, 1), (rows(60), 3, 2)


class Killed(BaseException):
    pass


@pytest.fixture(params=["first", "replace"])
def ready(request, serving, saved):
    """Returns a function that gives the same scored attempt, about to publish, again and again."""
    serving.configure(spark={"partitions": 2})
    serving.write_hour(10, OLD[0])
    serving.write_hour(9)
    serving.run(9)
    if request.param == "replace":
        serving.run(10)
    serving.publish(saved("linear", 3.0))
    serving.write_hour(10, rows(30), rows(30, 30))
    record = serving.scored_attempt(10, version=2).record
    for name in ("out", "state"):
        shutil.copytree(serving.folder / name, serving.folder / "snapshot" / name)

    def restore():
        for name in ("out", "state"):
            shutil.rmtree(serving.folder / name)
            shutil.copytree(serving.folder / "snapshot" / name, serving.folder / name)
        return Attempt(serving.pipeline, record)

    return restore


def publish_with(attempt, point, action):
    """Calls `action` before the change with that number. False if publishing makes fewer changes."""
    changes, state = itertools.count(), {"reached": False, "dead": False}

    def intercept(real):
        def change(*arguments, **options):
            if state["dead"]:
                raise Killed
            if not state["reached"] and next(changes) == point:
                state["reached"] = True
                state["dead"] = action is None
                return change(*arguments, **options) if action is None else (action(), real(*arguments, **options))[1]
            return real(*arguments, **options)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open_write", "make_dirs", "rename", "remove"):
            patch.setattr(LocalStore, name, intercept(getattr(LocalStore, name)))
        try:
            steps.publish(attempt)
        except Killed, HourscoreError:
            assert state["reached"]
    return state["reached"]


def published(project):
    """Which whole output is there, if any."""
    if not Path(project.output(10)).exists():
        return None
    table = project.read(10)
    state = NEW if table["model_version"][0].as_py() == 2 else OLD
    assert_linear(table, *state)
    assert Path(project.output(10), "_SUCCESS").exists()
    return state


def test_a_crash_at_any_point_leaves_the_old_the_new_or_none_and_the_rerun_needs_no_spark(serving, ready):
    seen = set()
    for point in itertools.count():
        attempt = ready()
        replacing = published(serving) is OLD
        if not publish_with(attempt, point, None):
            break
        seen.add(id(published(serving)))
        steps.input_is_ready(serving.attempt(9))
        assert published(serving) is not None or not replacing, "a run of any hour finishes an open replace"
        rerun = serving.run(10, launch=None)
        assert rerun.landed, rerun.error
        assert published(serving) is NEW
    assert len(seen) == (3 if replacing else 2)


def test_a_rival_that_starts_at_any_point_wins_and_stays(serving, ready):
    def rival():
        serving.add_file(10, "late.parquet", rows(5, 60))
        assert serving.run(10, version=1).status == "published"

    for point in itertools.count():
        Path(serving.input(10), "late.parquet").unlink(missing_ok=True)
        if not publish_with(ready(), point, rival):
            break
        assert_linear(serving.read(10), pa.concat_tables([NEW[0], rows(5, 60)]), 2, version=1)
    assert point > 10


def test_a_run_of_another_hour_at_any_point_does_no_harm(serving, ready):
    for point in itertools.count():
        attempt = ready()
        if not publish_with(attempt, point, lambda: steps.input_is_ready(serving.attempt(9))):
            break
        assert (attempt.record.status, published(serving)) == ("published", NEW)


def test_an_orphan_cannot_publish_once_a_later_attempt_is_claimed(serving):
    orphan = serving.scored_attempt(10)
    serving.attempt(10)
    with pytest.raises(Fenced):
        steps.publish(orphan)
    assert (steps.record(orphan).status, Path(serving.output(10)).exists()) == ("failed", False)

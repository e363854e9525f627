import os

import pytest

from hourscore.jvm import ClassArchive

settle = ClassArchive.settle
"""Taken now, as the session's Spark replaces it."""


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: ClassArchive.find(os.environ, may_write=True)


def test_a_run_that_is_killed_or_fails_leaves_the_writing_to_the_next(find):
    find().draft.write_text("killed")
    failed = find()
    failed.draft.write_text("cut short")
    settle(failed, ended_well=False)
    good = find()
    good.draft.write_text("whole")
    settle(good, ended_well=True)
    assert (find().file.read_text(), find().draft) == ("whole", None)


def test_a_jvm_that_cannot_write_it_is_not_asked_again_that_day(find):
    settle(first := find(), ended_well=True)
    assert find().java_options == ()
    os.utime(first.file, (0, 0))
    assert find().draft

"""What retention removes, and what it must not."""

import os
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest

import lakestore
from hourscore import hours
from hourscore.ledger import Ledger
from hourscore.operations import retention
from hourscore.workspace import Workspace
from lakestore import HourscoreError
from model_registry import cache
from model_registry.model import Build
from model_registry.sealing import is_sealed, list_sealed, seal
from model_registry.verdicts import Servable, Verdict, Version, record_verdict
from tests.operations.records import record, store
from tests.project import assert_linear, at, rows


@pytest.fixture
def tidy_later(monkeypatch):
    now = hours.now()

    def tidy(project, **ahead):
        with monkeypatch.context() as patch:
            patch.setattr(hours, "now", lambda: now + timedelta(**ahead))
            retention.tidy(project.pipeline)

    return tidy


def sealed(project, text):
    (project.folder / "file").write_text(text)
    return seal(project.pipeline.state.path, {"file": str(project.folder / "file")})


def vetted(project, number, verdict="passed"):
    """The version, and the checksum of its compiled model."""
    registry = project.pipeline.registry
    version, compiled = Version(number=number, checksum=sealed(project, f"v{number}")), sealed(project, f"c{number}")
    build = Build(engine="litert", columns=(), outputs=(), batch_rows=1, rows_per_s=1)
    servable = Servable(kind="savedmodel", files=compiled, build=build, recipe=registry.recipe)
    fields = {"version": version, "recipe": registry.recipe.key, "vetted_at": hours.now(), "servable": servable}
    record_verdict(registry.state, Verdict(verdict=verdict, **fields))
    return version, compiled


def test_old_models_go_but_not_the_serving_the_previous_a_newer_or_a_recent_hours(plain, tidy_later):
    registry, now = plain.pipeline.registry, hours.now()
    models = {number: vetted(plain, number, "refused" if number == 5 else "passed") for number in range(1, 8)}
    for number in (1, 2, 3, 4, 6):
        registry.promote(registry.last_promotion(), models[number][0], by="test", reason="")

    def used(number, hour, started):
        checksum = models[number][0].checksum
        return record(
            now + timedelta(days=hour), started=now + timedelta(days=started), version=number, model_checksum=checksum
        )

    def left():
        assert all(is_sealed(registry.state, a.checksum) == is_sealed(registry.state, b) for a, b in models.values())
        return [number for number, (version, _) in models.items() if is_sealed(registry.state, version.checksum)]

    store(plain, used(1, 0, 0), used(3, 0, 50), used(2, 199.5, 0))
    tidy_later(plain, days=89)
    assert left() == [1, 2, 3, 4, 5, 6, 7]
    tidy_later(plain, days=100)
    assert left() == [2, 3, 4, 6, 7]
    tidy_later(plain, days=200)
    assert left() == [2, 4, 6, 7]
    assert registry.verdict(models[5][0]).verdict == "refused"
    with pytest.raises(HourscoreError, match="has not passed vetting"):
        registry.promote(registry.last_promotion(), models[1][0], by="test", reason="")


def test_a_removed_version_is_sealed_again_when_it_is_named_and_no_output_is_touched(serving, saved, tidy_later):
    for hour, weight in ((10, None), (11, 3.0), (12, 4.0)):
        if weight:
            serving.publish(saved("linear", weight))
            serving.write_hour(hour)
        assert serving.run(hour).status == "published"
    tidy_later(serving, days=100)
    assert len(list_sealed(serving.pipeline.state.path)) == 2
    for hour, weight, version in ((10, 2, 1), (11, 3, 2), (12, 4, 3)):
        assert_linear(serving.read(hour), rows(), weight, version)
    serving.write_hour(10, rows(5))
    assert serving.run(10, version=1).status == "published"
    assert_linear(serving.read(10), rows(5), 2, version=1)

    superseded = Workspace(serving.output(10)).root
    tidy_later(serving, hours=71)
    assert lakestore.exists(superseded)
    serving.configure(retention={"superseded": "12h"})
    tidy_later(serving, hours=13)
    assert not lakestore.exists(superseded)
    assert_linear(serving.read(10), rows(5), 2, version=1)


def test_splits_stay_while_catch_up_may_resume_them_and_an_output_cut_off_in_a_replace_is_saved(plain, set_clock):
    plain.configure(catch_up={"look_back": "100h"}, retention={"splits": "10h"})
    store(plain, record(10, "missed"), record(11, "failed"), record(12, "missed", started=195), record(150, "missed"))
    for hour in (10, 11, 12, 150):
        folder = Path(Workspace(plain.output(hour)).folder(1))
        (folder / "work-1" / "receipts").mkdir(parents=True)
        if hour == 11:
            (folder / "replaced").mkdir()
            (folder / "work-1" / "staged").mkdir()
            (folder / "work-1" / "staged" / "_SUCCESS").touch()
    set_clock(200)
    retention.tidy(plain.pipeline)
    assert [hour for hour in (10, 11, 12, 150) if Workspace(plain.output(hour)).attempts()] == [12, 150]
    assert not lakestore.exists(Workspace(plain.output(10)).root)
    assert lakestore.exists(f"{plain.output(11)}/_SUCCESS")


def test_the_ledger_is_kept_unless_asked_and_then_keeps_what_catch_up_needs(plain, set_clock):
    days = [0, 1, 395, 399]
    store(plain, *(record(24 * day) for day in days), record(24, trigger="backfill", started=24 * 399))
    set_clock(24 * 400)
    retention.tidy(plain.pipeline)
    assert len(plain.history()) == 5
    plain.configure(retention={"ledger": "1h"})
    retention.tidy(plain.pipeline)
    assert [each.hour for each in plain.history()] == [at(24 * day) for day in (1, 1, 395, 399)]


def test_the_whole_ledger_is_read_only_once_a_day(plain, set_clock, monkeypatch):
    store(plain, record(10))
    read = []
    monkeypatch.setattr(Ledger, "history", lambda *_: read.append(hours.now()) or [])
    for hour in range(11, 40):
        set_clock(hour)
        retention.tidy(plain.pipeline)
    assert read == [at(11), at(35)]


def test_a_worker_keeps_eight_models_for_a_week_and_any_that_a_job_may_be_using(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    state, checksums = plain.pipeline.state.path, [sealed(plain, str(number)) for number in range(12)]
    copies = [cache.local_copy(state, checksum) for checksum in checksums]

    def left(ages_h):
        for copy, age_h in zip(copies, ages_h, strict=False):
            os.utime(copy, (0, time.time() - 3600 * age_h))
        cache.local_copy(state, checksums[0])
        return sum(copy.exists() for copy in copies)

    assert [left([5] * 12), left(range(24, 36)), left([200] * 8)] == [12, 8, 1]

"""What a released hourscore stored must open whole. Add a folder under formats/ for each new format; edit none."""

import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hourscore import publishing
from hourscore.operations.alerts import Finding
from hourscore.operations.outbox import Outbox
from model_registry.promotions import read_promotions
from tests.project import Project, assert_linear, rows


@pytest.fixture(params=sorted((Path(__file__).parent / "formats").iterdir()), ids=lambda path: path.name)
def stored(request):
    return request.param


def open_site(source, tmp_path):
    """Copy a site, with the absolute paths in its notes, and the modification times that git does not keep."""
    project = Project(shutil.copytree(source, tmp_path / "site"))
    for note in [*project.folder.glob("state/intents/*"), *project.folder.glob("state/superseded/*")]:
        note.write_text(note.read_text().replace(f"/srv/{source.name}", str(project.folder)))
    manifests = [json.loads(path.read_text()) for path in project.folder.glob("out/**/_manifest.json")]
    for manifest in sorted(manifests, key=lambda manifest: manifest["attempt"]):
        for name, _, modified_ns in manifest["input_files"]:
            directory = project.input(datetime.fromisoformat(manifest["hour"]))
            os.utime(Path(directory, name), ns=(modified_ns, modified_ns))
    return project


def test_stored_state_opens_and_serves(stored, spark, tmp_path):
    """Version 1 (2a + b) scored hour 10, version 2 scored hour 11 and was rolled back, and version 3 was refused."""
    project = open_site(stored, tmp_path)
    history = [(each.hour.hour, each.status, each.model_version, each.rows_scored) for each in project.history()]
    assert history == [(10, "published", 1, 100), (11, "published", 2, 100)]
    assert [(each.version, each.verdict, each.serving, each.revoked) for each in project.versions()] == [
        (1, "passed", True, False),
        (2, "passed", False, True),
        (3, "refused", False, False),
    ]
    assert [each.action for each in read_promotions(project.pipeline.state.path)] == ["promote", "promote", "rollback"]
    rerun = project.run(10)
    assert (rerun.status, "vet" in rerun.steps) == ("unchanged", True), "an old verdict is renewed before it serves"
    project.write_hour(12)
    assert "vet" not in project.run(12).steps
    assert_linear(project.read(12), rows(), 2, version=1)


def test_interrupted_work_and_a_bare_directory_open(stored, spark, tmp_path):
    """Version 1 scored hour 10 twice. Under version 2 (3a + b), replacing hour 11 and scoring hour 12 were cut off."""
    project = open_site(stored / "bare", tmp_path)
    project.configure(model={"settle": "0s"}, retention={"superseded": "36500d"})
    assert [record.hour.hour for record in project.history()] == [10, 10, 11, 11, 12]
    assert not Path(project.output(11)).exists()

    assert project.run(12).error is None
    assert_linear(project.read(12), rows(300), 3, version=2)
    assert_linear(project.read(11), rows(70), 3, version=2)
    assert [project.run(hour).status for hour in (10, 11)] == ["unchanged", "unchanged"]
    project.write_hour(13)
    assert project.run(13).model_version == 2, "the directory's files keep their stored number"
    assert sorted(project.verdicts()) == [(1, "passed"), (2, "passed")]

    visible = {path.relative_to(project.folder).parts[2] for path in project.folder.glob("out/**/*.parquet")}
    assert visible == {"hour=10", "hour=11", "hour=12", "hour=13"}
    publishing.remove_expired(project.pipeline.state.path, before=datetime.max.replace(tzinfo=UTC))
    assert not list(project.folder.glob("out/*/.hourscore-*"))


def test_a_sent_alert_is_not_sent_again(stored, tmp_path):
    outbox, alerts = Outbox(open_site(stored / "bare", tmp_path).pipeline), []
    outbox.send([Finding("failed", f"20260601T{hour}00Z-0", str(hour), "") for hour in (12, 13)], alerts.append)
    assert [alert.subjects for alert in alerts] == [("13",)]


def test_a_language_models_state_opens_and_gives_the_same_completions(stored, spark, tmp_path):
    project = open_site(stored / "language", tmp_path)
    project.configure(generate={"prompt": "{question}", "max_new_tokens": 3})
    assert [(listed.verdict, listed.engine, listed.serving) for listed in project.versions()[:1]] == [
        ("passed", "ctranslate2", True)
    ]
    assert project.run(10).status == "unchanged"
    shutil.copytree(project.input(10), project.input(11))
    assert project.run(11).error is None
    assert project.read(11) == project.read(10)

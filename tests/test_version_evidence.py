"""A version serves only on evidence: its content is not revoked, its copy is complete, and every gate has run."""

import shutil
import time
from pathlib import Path

import pyarrow as pa
import pytest

from hourscore.operations.alerts import version_findings
from hourscore.operations.timeline import Timeline
from lakestore import UsageError
from model_registry.content import has_same_content
from model_registry.sealing import remove_sealed, seal
from model_registry.verdicts import Version
from spark_jobs import trials
from tests.project import assert_linear, backdate, forbid_spark, in_this_spark, rows

SAVEDMODEL = {"saved_model.pb": "graph", "variables/variables.index": "index", "assets/words.txt": "words"}
CHECKPOINT = {"config.json": "{}", "model.safetensors": "weights"}


def create_version(directory, number, files):
    for index, text in enumerate(files.values()):
        (directory / f"file-{index}").write_text(text)
    locations = {name: str(directory / f"file-{index}") for index, name in enumerate(files)}
    return Version(number=number, checksum=seal(str(directory), locations))


@pytest.mark.parametrize(
    ("files", "name", "is_same"),
    [
        *((SAVEDMODEL, name, True) for name in ("NOTE.txt", "fingerprint.pb", "assets/.DS_Store", "variables/x.crc")),
        *((SAVEDMODEL, name, False) for name in (*SAVEDMODEL, "inputs.json")),
        *((CHECKPOINT, name, True) for name in ("README.md", "trainer_state.json")),
        *((CHECKPOINT, name, False) for name in (*CHECKPOINT, "prompt.txt", "base/tokenizer.json")),
    ],
)
def test_content_is_the_files_that_affect_scores(tmp_path, files, name, is_same):
    first, second = create_version(tmp_path, 1, files), create_version(tmp_path, 2, files | {name: "changed"})
    assert has_same_content(str(tmp_path), first, second) == is_same


def test_revoked_content_stays_revoked_under_another_number_or_with_another_file(running, saved):
    running.publish(saved("linear", 3.0))
    revoked = running.run(11).version
    running.run_model_command("rollback")
    remove_sealed(running.pipeline.state.path, revoked.checksum)
    directory = Path(running.pipeline.model.path, "2")
    (directory / "DO_NOT_USE.txt").write_text("rolled back")
    backdate(directory)
    assert running.publish(directory) == 3
    record = running.run(12)
    assert (record.model_version, "vet" in record.steps) == (1, False)
    assert [listed.revoked for listed in running.versions()] == [False, True, True, True]
    assert "was revoked" in running.run(12, version=3).error


def test_another_export_of_a_revoked_model_is_held_until_it_is_promoted_by_number(running, saved):
    running.publish(saved("linear", 3.0))
    running.run(11)
    running.run_model_command("rollback")
    running.publish(saved("weighted", 3.0, 1.0))
    record = running.run(12)
    assert_linear(running.read(12), rows(), 2, version=1)
    assert "the scores of the revoked version 2" in " ".join(record.notes)
    assert [listed.waiting for listed in running.versions()] == [False, False, True]
    assert "the scores of the revoked version 2" in running.run(12, version=3).error
    running.run_model_command("promote")
    assert running.pipeline.registry.last_promotion().serving.number == 1
    running.run_model_command("promote", 3)
    assert running.run(13).model_version == 3
    assert running.pipeline.registry.find_newest_good_version().number == 3


def test_a_model_that_differs_slightly_from_a_revoked_one_takes_over(running, saved):
    running.publish(saved("linear", 3.0))
    running.run(11)
    running.run_model_command("rollback")
    running.publish(saved("weighted", 3.0, 1.01))
    assert running.run(12).model_version == 3


@pytest.mark.parametrize(("revoked_threshold", "expected_version"), [(20.0, 1), (50.1, 3)])
def test_equal_labels_hold_a_version_only_if_the_serving_one_differs(
    project, saved, revoked_threshold, expected_version
):
    for hour, threshold in enumerate([50.0, revoked_threshold, revoked_threshold + 0.1], start=10):
        project.publish(saved("classifier", threshold))
        project.write_hour(hour)
        record = project.run(hour)
        if hour == 11:
            project.run_model_command("rollback")
    assert record.model_version == expected_version


def test_a_rollback_passes_over_an_earlier_copy_of_the_serving_content(running, saved):
    for hour in (11, 12):
        running.publish(saved("linear", 3.0))
        running.run(hour)
    with pytest.raises(UsageError, match="has its content"):
        running.run_model_command("rollback", "--to", 2)
    running.run_model_command("rollback")
    registry = running.pipeline.registry
    assert registry.last_promotion().serving.number == 1
    assert {version.number for version in registry.list_revoked_versions()} == {2, 3}


def test_the_gates_hold_when_the_serving_version_cannot_be_validated_again(running, saved):
    running.configure(vetting={"max_shift": 1}, model={"inputs": {"a": "A"}})
    running.publish(saved("linear", 3.0))
    launches = iter([lambda application: "java.io.IOException: no route to the cluster"])
    running.run(11, launch=lambda application: next(launches, in_this_spark)(application))
    assert running.pipeline.registry.last_promotion().serving.number == 1
    assert "max_shift allows 1" in running.versions()[1].reason
    assert running.run(12).model_version == 1


@pytest.mark.parametrize(
    ("model", "gates", "table"),
    [
        (("weighted", 0.0, 0.0), {}, rows(1)),
        (("weighted", 0.0, 0.0), {}, pa.concat_tables([rows(1)] * 20)),
        (("linear", 3.0), {"max_shift": 5}, rows(2)),
    ],
    ids=["constant on one row", "constant on identical rows", "shift on two rows"],
)
def test_a_gate_that_has_too_few_rows_is_inconclusive_until_a_larger_hour(running, saved, model, gates, table):
    running.configure(vetting=gates)
    running.publish(saved(*model))
    running.write_hour(11, table)
    assert (running.run(11).model_version, running.verdicts()[1]) == (1, (2, "inconclusive"))
    assert (running.run(12).model_version, running.verdicts()[1]) == (1, (2, "refused"))


def test_a_copy_with_an_unverifiable_asset_is_held_and_alerted_until_it_is_promoted(running, saved):
    running.copy_model(saved("linear", 3.0), 2)
    running.copy_model(saved("with_asset", 4.0), 3)
    assert running.run(11).model_version == 2, "a held version hides no older one that is verifiable"
    held = running.versions()[2]
    assert (held.verdict, held.waiting, "verifies assets/words.txt" in held.reason) == ("passed", True, True)
    assert "Nothing confirms" in running.run(11, version=3, force=True).error
    assert "vet" not in running.run(12).steps

    def list_alert_kinds():
        verdicts = running.pipeline.registry.verdicts()
        return [finding.kind for finding in version_findings(Timeline.read(running.pipeline), verdicts)]

    assert list_alert_kinds() == ["version_held"]
    running.run_model_command("promote", 3)
    assert (running.run(13).model_version, list_alert_kinds()) == (3, [])


@pytest.mark.parametrize("evidence", ["publish", "copy of a published version", "ready_file"])
def test_a_confirmed_copy_with_an_asset_serves_at_once(project, saved, evidence):
    project.write_hour(10)
    if evidence == "ready_file":
        project.configure(model={"ready_file": "DONE"})
        (project.copy_model(saved("with_asset", 4.0), 1) / "DONE").touch()
    else:
        project.publish(saved("with_asset", 4.0))
    if evidence == "copy of a published version":
        project.copy_model(shutil.move(Path(project.pipeline.model.path, "1"), project.folder / "staging"), 1)
    assert project.run(10).error is None


def test_a_copy_that_lacks_the_serving_versions_feature_list_is_held(project, saved):
    export = Path(shutil.copytree(saved("linear", 2.0), project.folder / "export"))
    (export / "inputs.json").write_text('{"a": ["b"], "b": ["a"]}')
    project.publish(export)
    project.write_hour(10)
    project.run(10)
    project.copy_model(saved("linear", 3.0), 2)
    project.write_hour(11)
    assert project.run(11).model_version == 1
    assert "lacks the inputs.json" in project.versions()[1].reason


@pytest.mark.parametrize("subdirectory", ["", "1"], ids=["bare", "numbered"])
def test_an_overwrite_that_leaves_an_old_file_is_held_until_that_is_written_too(project, saved, subdirectory):
    project.configure(model={"settle": "0s"})
    directory = Path(shutil.copytree(saved("linear", 2.0), Path(project.pipeline.model.path, subdirectory)))
    (directory / "inputs.json").write_text('{"a": ["a"]}')
    for hour in (10, 11, 12):
        project.write_hour(hour)
    first = project.run(10).version
    shutil.copytree(saved("linear", 3.0), directory, dirs_exist_ok=True)
    record = project.run(11)
    assert (record.version, "inputs.json is still that of the earlier model" in record.notes[-1]) == (first, True)
    (directory / "inputs.json").write_text('{"a": ["a"]}')
    assert project.run(12).version != first


def test_a_version_that_awaits_approval_replaces_an_output_only_by_force(running, saved):
    running.configure(vetting={"approve": "manual"})
    running.publish(saved("linear", 3.0))
    assert "only --force" in running.run(10, version=2).error
    assert running.run(10, launch=forbid_spark).status == "unchanged"
    assert_linear(running.read(10), rows(), 2, version=1)

    record = running.run(10, version=2, force=True, user="operator")
    assert_linear(running.read(10), rows(), 3, version=2)
    assert (record.shadow.mean_shift, record.user) == (50.5, "operator")
    assert any("forced to replace the scores of version 1 by operator" in note for note in record.notes)


def test_shadow_scoring_that_hangs_does_not_delay_the_hour(running, saved, monkeypatch):
    running.configure(vetting={"approve": "manual"})
    running.publish(saved("linear", 3.0))
    running.run(11)
    monkeypatch.setattr(trials, "MAX_SHADOW_S", 1, raising=False)
    monkeypatch.setattr(trials, "sample_reader", lambda *_: lambda: (time.sleep(90), rows().to_batches()[0])[1])
    record = running.run(12)
    assert (record.status, record.shadow) == ("published", None)
    assert "Version 2 could not be compared with the serving one on this hour." in record.notes
    monkeypatch.undo()
    assert running.run(13).shadow.mean_shift == 50.5

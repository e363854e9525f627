"""Versions: settling, sealing, vetting, promotion and rollback."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from hourscore import steps
from hourscore.attempt import Final
from lakestore import HourscoreError
from model_registry.cache import local_copy
from model_registry.verdicts import Trial
from spark_jobs.spec import Spec
from tests.project import assert_linear, backdate, in_this_spark, rows


def while_vetting(action):
    def launch(application):
        in_this_spark(application)
        if isinstance(Spec.read(application.submission.spec).job, Trial):
            action()
        return ""

    return launch


def test_a_new_version_serves_the_next_hour_and_old_hours_keep_theirs(running, saved):
    assert running.publish(saved("linear", 3.0)) == 2
    assert (running.run(10).status, running.verdicts()[1]) == ("unchanged", (2, "unvetted"))
    running.write_hour(9)
    assert running.run(9).model_version == 1, "only an hour newer than every published one promotes"
    running.run(11)
    assert_linear(running.read(11), rows(), 3, version=2)
    assert "vet" not in running.run(12).steps

    running.write_hour(10, rows(7))
    running.run(10)
    assert_linear(running.read(10), rows(7), 2, version=1)
    running.run(10, version=2)
    assert_linear(running.read(10), rows(7), 3, version=2)


def test_a_named_version_is_vetted_but_not_promoted(running, saved):
    running.publish(saved("linear", 3.0))
    running.publish(saved("centred"))
    assert running.run(10, version=2).model_version == 2
    assert [each.serving for each in running.versions()] == [True, False, False]
    assert "Version 3 is refused" in running.run(10, version=3).error
    assert_linear(running.read(10), rows(), 3, version=2)


def cut(name):
    return lambda folder: os.truncate(folder / name, (folder / name).stat().st_size // 2)


BAD_VERSIONS = {
    "cut variables": (("linear", 3.0), cut("variables/variables.data-00000-of-00001"), "does not load"),
    "no variables": (("linear", 3.0), lambda folder: shutil.rmtree(folder / "variables"), "does not load"),
    "cut graph": (("linear", 3.0), cut("saved_model.pb"), "does not load"),
    "no graph": (("linear", 3.0), lambda folder: (folder / "saved_model.pb").unlink(), "no saved_model.pb"),
    "NaN weights": (("linear", float("nan")), None, "hold NaN"),
    "NaN scores": (("never_finite",), None, "not finite"),
    "depends on its batch": (("centred",), None, "depends on its batch"),
    "dropout left on": (("noisy",), None, "on chance"),
    "one score a batch": (("total",), None, "one entry per row"),
    "changed signature": (("needs_amount",), None, "needs input 'amount' (float32), but the hour has no column"),
}


@pytest.mark.parametrize(("model", "damage", "reason"), BAD_VERSIONS.values(), ids=BAD_VERSIONS)
def test_a_bad_version_is_refused_once_and_the_serving_one_carries_on(running, saved, model, damage, reason):
    folder = running.copy_model(saved(*model), 2, age_s=0)
    if damage:
        damage(folder)
    backdate(folder, 100)
    assert running.run(11).status == "published"
    assert_linear(running.read(11), rows(), 2, version=1)
    refused = running.versions()[1]
    assert (refused.verdict, reason in refused.reason) == ("refused", True), refused.reason
    assert "vet" not in running.run(12).steps


def test_a_model_that_writes_files_is_refused_without_being_run(running, saved, tmp_path):
    running.publish(saved("writes_file", str(tmp_path / "written")))
    assert running.run(11).model_version == 1
    assert "writes files" in running.versions()[1].reason
    assert not (tmp_path / "written").exists()


def test_a_refused_version_hides_no_older_good_one_and_is_looked_at_again_when_it_changes(running, saved):
    running.publish(saved("linear", 3.0))
    running.publish(saved("centred"))
    assert running.run(11).model_version == 2
    running.copy_model(saved("linear", 4.0), 3, age_s=100)
    running.run(12)
    assert_linear(running.read(12), rows(), 4, version=3)


def test_the_serving_version_is_a_new_candidate_when_its_files_change(running, saved):
    running.copy_model(saved("centred"), 1, age_s=100)
    running.run(11)
    assert_linear(running.read(11), rows(), 2, version=1)
    running.copy_model(saved("linear", 3.0), 1, age_s=100)
    running.run(12)
    assert_linear(running.read(12), rows(), 3, version=1)


def test_a_copied_version_waits_to_settle_or_for_its_marker(running, saved):
    folder = running.copy_model(Path(running.pipeline.model.path, "1"), 2, age_s=0)
    assert running.run(11).model_version == 1, "a copy of a published version must settle like any other"
    assert "settling until" in running.versions()[1].reason
    backdate(folder, 61)
    running.configure(model={"ready_file": "DONE"})
    assert running.run(12).model_version == 1
    (folder / "DONE").touch()
    assert running.run(13).model_version == 2


def test_the_first_version_is_waited_for_while_it_settles(project, saved):
    project.write_hour(10)
    project.copy_model(saved("linear", 2.0), 1767225600, age_s=58)
    assert project.run(10).model_version == 1767225600


def test_trainers_may_delete_their_copy_and_runs_never_write_there(serving, saved):
    models = Path(serving.pipeline.model.path)
    before = {path: path.stat().st_mtime_ns for path in [models, *models.rglob("*")]}
    serving.run(10)
    assert {path: path.stat().st_mtime_ns for path in [models, *models.rglob("*")]} == before
    shutil.rmtree(models)
    serving.write_hour(11)
    assert serving.run(11).model_version == 1
    assert serving.publish(saved("linear", 3.0)) == 2


def test_a_version_that_changes_while_it_is_vetted_is_inconclusive(running, saved):
    folder = running.copy_model(saved("linear", 3.0), 2, age_s=100)
    record = running.run(11, launch=while_vetting(lambda: (folder / "vocabulary.txt").write_text("more")))
    assert record.model_version == 1
    assert "changed while it was vetted" in running.versions()[1].reason


@pytest.mark.parametrize(
    "table",
    [rows(0), rows().drop_columns("b"), rows().set_column(1, "a", pa.array([-13.0] * 100))],
    ids=["empty", "no column", "raises"],
)
def test_bad_or_empty_data_is_not_the_models_fault(running, saved, table):
    running.publish(saved("linear", 3.0))
    running.write_hour(11, table)
    running.run(11)
    assert running.verdicts() == [(1, "passed"), (2, "inconclusive")]
    assert running.run(12).model_version == 2


def test_an_outage_while_vetting_is_not_the_models_fault(running, saved):
    running.publish(saved("linear", 3.0))
    launches = iter([lambda application: "java.io.IOException: no route to the cluster", in_this_spark])
    assert running.run(11, launch=lambda application: next(launches)(application)).model_version == 1
    assert "no route to the cluster" in running.versions()[1].reason
    assert running.run(12).model_version == 2


def test_a_version_that_rejects_rows_which_the_serving_one_scores_is_refused(running, saved):
    running.publish(saved("logarithm"))
    running.write_hour(11, rows().set_column(1, "a", pa.array([1.0] * 90 + [-1.0] * 10)))
    assert (running.run(11).rows_scored, running.verdicts()[1]) == (100, (2, "refused"))


def test_with_no_version_to_serve_the_hour_fails_and_says_why(project, saved):
    project.write_hour(10)
    assert "no version to serve" in project.run(10).error
    project.publish(saved("needs_amount"))
    record = project.run(10)
    assert (record.status, record.model_version) == ("failed", None)
    assert "no version to serve. Version 1 is inconclusive: It needs input 'amount'" in record.error


def test_changed_settings_are_vetted_before_they_serve(running):
    running.configure(model={"inputs": {"a": "b", "b": "a"}})
    assert "vet" in running.run(10).steps
    assert_linear(running.read(10), rows().rename_columns(["id", "b", "a"]), 2, version=1)


def test_a_revoked_version_does_not_publish_or_come_back_on_its_own(running, saved):
    running.publish(saved("linear", 3.0))
    running.run(11)
    under_way = running.scored_attempt(12)
    assert running.cli("model", "rollback", "--reason", "odd scores")[0] == 0
    with pytest.raises(Final, match="was revoked during the run"):
        steps.publish(under_way)
    for hour in (11, 12, 13):
        running.run(hour)
        assert_linear(running.read(hour), rows(), 2, version=1)
    assert "was revoked" in running.run(13, version=2).error
    assert running.cli("model", "promote", 2)[0] == 0
    assert [(each.serving, each.revoked) for each in running.versions()] == [(False, False), (True, False)]


def test_a_slow_vetting_cannot_undo_a_rollback_and_a_hold_pauses_promotion(running, saved):
    running.publish(saved("linear", 3.0))
    running.run(11)
    running.publish(saved("linear", 4.0))
    assert running.run(12, launch=while_vetting(lambda: running.cli("model", "rollback", "--hold"))).model_version == 1
    assert running.run(13).model_version == 1
    assert running.cli("model", "promote", "--json")[1]["serving"]["number"] == 3


def test_nothing_unvetted_can_be_promoted(running, saved):
    running.publish(saved("linear", 3.0))
    code, _, error = running.cli("model", "promote", 2)
    assert (code, "has not passed vetting" in error) == (1, True)


def test_publishers_at_once_each_get_a_number_of_their_own(project, saved):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(project.publish, [saved("linear", 2.0)] * 8)) == list(range(1, 9))
    assert len(os.listdir(project.pipeline.model.path)) == 8


def test_a_damaged_cache_is_mended_and_a_damaged_seal_is_an_error(running):
    state, checksum = running.pipeline.state.path, running.history()[0].model_checksum
    graph = local_copy(state, checksum) / "saved_model.pb"
    whole = graph.read_bytes()
    graph.write_bytes(whole[:-1])
    assert (local_copy(state, checksum) / "saved_model.pb").read_bytes() == whole
    for file in (graph, Path(state, "sealed", checksum, "files", "saved_model.pb")):
        file.write_bytes(whole[:-1])
    with pytest.raises(HourscoreError, match="is damaged"):
        local_copy(state, checksum)

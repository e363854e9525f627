"""A version beside the serving one: speed, outputs, shift, holdout, approval, and recovery from a bad one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sklearn

from hourscore.inputs import list_path
from model_registry.metrics import measure
from model_registry.numerals import as_numerals
from spark_jobs.reading.holdout import read_holdout
from tests.project import assert_linear, finish, rows

HOLDOUT = {"holdout": "holdout.parquet", "label": "fraud"}
OUTDONE = {
    "constant": (("weighted", 0.0, 0.0), {}, "every sampled row the same score"),
    "another output": (("weighted", 2.0, 1.0, "risk"), {}, "Consumers read the output 'score'"),
    "moved too far": (("linear", 3.0), {"max_shift": 50}, "are 50.5 from the serving version's"),
    "worse on the holdout": (("weighted", -2.0, 1.0), HOLDOUT, "worse on the holdout: auc 0, against"),
}


@pytest.fixture(autouse=True)
def holdout(tmp_path):
    pq.write_table(rows().append_column("Fraud", pa.array(np.arange(100) >= 70)), tmp_path / "holdout.parquet")


@pytest.mark.parametrize(("model", "gates", "reason"), OUTDONE.values(), ids=OUTDONE)
def test_a_version_that_fails_a_gate_is_refused_and_the_serving_one_carries_on(running, saved, model, gates, reason):
    running.configure(vetting=gates)
    running.publish(saved(*model))
    assert running.run(11).status == "published"
    assert_linear(running.read(11), rows(), 2, version=1)
    refused = running.versions()[1]
    assert (refused.verdict, reason in refused.reason) == ("refused", True), refused.reason
    assert "vet" not in running.run(12).steps


def test_a_version_too_slow_for_the_budget_is_refused(running, saved):
    running.configure(schedule={"budget": "200s"}, vetting={"same_outputs": False})
    running.publish(saved("slow"))
    ones = np.ones(20_000_000, np.int8)
    running.write_hour(11, pa.table({"id": ones, "a": ones, "b": ones}))
    record = running.run(11)
    assert (record.status, record.model_version) == ("published", 1)
    assert "It is too slow" in running.versions()[1].reason


def test_looser_gates_give_a_refused_version_another_try_and_their_evidence_is_kept(running, saved):
    running.configure(vetting={"max_shift": 50})
    running.publish(saved("linear", 3.0))
    assert "max_shift allows 50" in running.run(11, version=2).error, "naming a version is no way round the gates"
    running.configure(vetting={"max_shift": 51, **HOLDOUT})
    assert running.run(12).model_version == 2
    evidence = running.cli("model", "list", "--json")[1][1]["evidence"]
    truth, a, b = np.arange(100) >= 70, rows()["a"].to_numpy(), rows()["b"].to_numpy()
    expected = [sklearn.roc_auc_score(truth, weight * a + b) for weight in (3, 2)]
    assert [evidence["mean_shift"], evidence["auc"], evidence["serving_auc"]] == pytest.approx([50.5, *expected])


def test_the_gates_hold_when_the_settings_change_at_the_same_time(running, saved):
    running.configure(vetting={"max_shift": 1}, model={"inputs": {"a": "A"}})
    running.publish(saved("linear", 3.0))
    assert running.run(11).model_version == 1


@pytest.mark.parametrize(
    ("mistake", "reason"), [({"holdout": "gone"}, "has no files"), ({"label": "frod"}, "no column 'frod'")]
)
def test_a_broken_holdout_promotes_nothing_and_stops_no_hour(running, saved, mistake, reason):
    running.configure(vetting=HOLDOUT | mistake)
    running.publish(saved("linear", 3.0))
    assert running.run(11).model_version == 1
    assert (running.versions()[1].verdict, reason in running.versions()[1].reason) == ("inconclusive", True)


def test_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    truth, scores = random.integers(2, size=500), random.uniform(0.1, 0.9, 500).round(1)
    expected = {
        "auc": sklearn.roc_auc_score(truth, scores),
        "accuracy": sklearn.accuracy_score(truth, scores > 0.5),
        "log_loss": sklearn.log_loss(truth, scores),
        "rmse": sklearn.root_mean_squared_error(truth, scores),
        "mae": sklearn.mean_absolute_error(truth, scores),
    }
    assert {name: measure(name, pa.array(scores), pa.array(truth)) for name in expected} == pytest.approx(expected)
    truth, scores = random.integers(3, size=500), random.dirichlet([1, 1, 1], 500)
    expected = {
        "accuracy": sklearn.accuracy_score(truth, scores.argmax(1)),
        "log_loss": sklearn.log_loss(truth, scores),
    }
    assert {name: measure(name, pa.array(scores.tolist()), pa.array(truth)) for name in expected} == pytest.approx(
        expected
    )
    assert measure("accuracy", pa.array([" yes", "no", "no"]), pa.array(["yes", "yes", "no"])) == 2 / 3


def test_a_version_that_waits_for_approval_shadows_each_hour(running, saved):
    running.configure(vetting={"approve": "manual"})
    running.publish(saved("linear", 3.0))
    running.write_hour(12, rows(10))
    first, second = running.run(11), running.run(12)
    assert_linear(running.read(11), rows(), 2, version=1)
    assert "vet" not in second.steps
    shadows = [(each.shadow.version, each.shadow.mean_shift, each.shadow.largest_shift) for each in (first, second)]
    assert shadows == [(2, 50.5, 100), (2, 5.5, 10)]
    assert [each["waiting"] for each in running.cli("model", "list", "--json")[1]] == [False, True]
    running.cli("model", "promote", "--reason", "looks right")
    approved = running.run(13)
    assert (approved.model_version, approved.shadow) == (2, None)
    log = running.cli("model", "log", "--json")[1]
    assert [(each["serving"]["number"], each["by"] == "hot update") for each in log] == [(1, True), (2, False)]
    assert log[1]["reason"] == "looks right"


def test_even_the_first_version_waits_for_approval(serving):
    serving.configure(vetting={"approve": "manual"})
    assert "Version 1 waits for approval" in serving.run(10).error


def test_rollback_lists_the_hours_that_one_command_scores_again(running, saved):
    running.publish(saved("linear", 3.0))
    for hour in (11, 12):
        running.run(hour)
    assert running.cli("model", "rollback", "--json")[1]["hours"] == ["2026-06-01T12:00Z", "2026-06-01T11:00Z"]
    code, records, errors = finish(running.start("rescore", "--json"))
    assert (code, [each["model_version"] for each in records]) == (0, [1, 1]), errors
    for hour in (11, 12):
        assert_linear(running.read(hour), rows(), 2, version=1)
    assert running.cli("rescore", "--json")[:2] == (0, [])


def test_each_holdout_file_keeps_its_own_decimal_mark(tmp_path):
    (tmp_path / "labelled").mkdir()
    (tmp_path / "labelled" / "first.csv").write_text("a,fraud\n1.5,0\n")
    (tmp_path / "labelled" / "second.csv").write_text("a;fraud\n2,25;1\n")
    holdout = read_holdout(list_path(str(tmp_path / "labelled"), None, None))
    assert as_numerals(holdout.field("a"), holdout["a"]).to_pylist() == ["1.5", "2.25"]

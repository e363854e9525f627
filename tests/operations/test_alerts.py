"""What raises an alert, and that each is sent once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from hourscore import hours
from hourscore.operations.alerts import Finding, hour_findings, version_findings
from hourscore.operations.outbox import Outbox
from hourscore.progress import Pace, Progress
from lakestore import UsageError
from model_registry.verdicts import Verdict, Version
from spark_jobs.planning import plan_splits
from spark_jobs.spec import InputFile
from spark_jobs.work import Work
from tests.operations.records import number, record, timeline
from tests.project import at


def found(line):
    return sorted((each.kind, number(hours.parse_hour(each.subject[5:], hours.UTC))) for each in hour_findings(line))


def test_healthy_hours_and_those_not_yet_due_raise_nothing(plain):
    assert found(timeline(plain, 13.9, record(10), record(11))) == []


def test_each_kind_of_trouble_is_found(plain):
    at_risk = record(14, "running", expected_finish=at(16.5))
    line = timeline(plain, 15.5, record(10), record(11, "missed"), record(13, "failed"), at_risk)
    assert found(line) == [("at_risk", 14), ("failed", 13), ("missed", 11), ("missed", 12), ("missed", 13)]


def test_an_hour_that_leaves_the_look_back_unpublished_is_abandoned_and_one_that_was_caught_up_is_not(plain):
    plain.configure(catch_up={"look_back": "3h"})
    records = [record(10), record(12, trigger="catch_up", started=14.5), *map(record, range(13, 20))]
    assert found(timeline(plain, 14.9, *records[:3])) == [("missed", 11), ("missed", 12)]
    assert found(timeline(plain, 20.5, *records)) == [("abandoned", 11)]


def test_hours_due_before_the_pipeline_existed_and_failures_at_the_terminal_raise_nothing(plain):
    records = record(15, trigger="cli", started=20.1), record(14, "failed", "cli", 20.2)
    assert found(timeline(plain, 20.5, *records)) == []
    assert min(hour for _, hour in found(timeline(plain, 60, *records))) == 19


def test_a_failed_rescoring_is_a_new_event_but_another_failed_try_is_not(plain):
    def keys(*records):
        return [each.key for each in hour_findings(timeline(plain, 11.9, *records)) if each.kind == "failed"]

    first, again = record(10, "failed"), record(10, "failed", "catch_up", 11.5)
    assert keys(first) == keys(first, again) != keys(first, record(10, trigger="catch_up", started=11.2), again)


def test_drift_is_told_in_the_hour_that_it_starts_at_the_pipelines_threshold(plain):
    drifts = {10: {"score": 0.05}, 11: {"score": 1.4, "age": 0.6}, 12: {"score": 1.3, "age": 0.9}}
    records = [record(hour, drift=drift) for hour, drift in drifts.items()]
    (finding,) = hour_findings(timeline(plain, 13.5, *records))
    assert (finding.kind, finding.subject, finding.text[-10:]) == ("drift", "hour 2026-06-01T11:00Z", "score 1.4.")
    plain.configure(alerts={"drift": 0.8})
    assert found(timeline(plain, 13.5, *records)) == [("drift", 11), ("drift", 12)]


def test_only_a_recent_refusal_is_told(plain):
    verdicts = [
        Verdict(version=Version(number=n, checksum="c"), recipe="", verdict=verdict, reason="NaN.", vetted_at=at(hour))
        for n, verdict, hour in ((1, "refused", -99), (2, "inconclusive", 11), (3, "refused", 11))
    ]
    texts = [each.text for each in version_findings(timeline(plain, 11.5, record(10)), verdicts)]
    assert texts == ["Version 3 was refused, and does not serve: NaN."]


def findings(kind, count):
    return [Finding(kind, str(n), f"hour {n}", f"Hour {n} is late.") for n in range(count)]


def test_rivals_send_each_finding_once_between_them(plain):
    sent = []
    with ThreadPoolExecutor(6) as pool:
        for _ in range(12):
            pool.submit(Outbox(plain.pipeline).send, findings("missed", 8), lambda alert: sent.append(alert) or True)
    assert sorted(subject for alert in sent for subject in alert.subjects) == [f"hour {n}" for n in range(8)]


def test_an_outage_is_one_alert_a_failed_one_is_sent_again_and_unwanted_kinds_are_not(plain):
    plain.configure(alerts={"kinds": ["missed"]})
    outbox, sent, both = Outbox(plain.pipeline), [], findings("missed", 30) + findings("drift", 1)
    assert not outbox.send(both, lambda alert: False)
    for _ in range(2):
        assert outbox.send(both, lambda alert: sent.append(alert) or True)
    (alert,) = sent
    assert alert.title == "hourscore risk: hour 0 and 29 more missed the deadline"
    assert alert.text.splitlines()[9:] == ["Hour 9 is late.", "And 20 more."]


def test_the_claim_of_a_sender_that_died_lapses(plain, monkeypatch):
    outbox, sent, later = Outbox(plain.pipeline), [], hours.now() + timedelta(minutes=11)

    def hang(alert):
        for expected in (0, 1):
            outbox.send(findings("failed", 1), lambda alert: sent.append(alert) or True)
            assert len(sent) == expected
            monkeypatch.setattr(hours, "now", lambda: later)
        return False

    outbox.send(findings("failed", 1), hang)
    assert len(sent) == 1


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"alerts": {"kinds": ["mised"]}}, "'missed'"),
        ({"alerts": {"arguments": {"to": "x"}}}, "no notifier"),
        ({"catch_up": {"lookback": "2h"}}, "look_back"),
    ],
)
def test_a_mistake_in_the_settings_is_named(plain, section, message):
    with pytest.raises(UsageError, match=message):
        plain.configure(**section)


@pytest.mark.parametrize(
    ("minutes", "done", "will_miss"),
    [(5, 10, False), (7, 10, True), (2, 1, False), (16, 1, True), (59, 99, False), (30, 0, False), (61, 100, False)],
)
def test_a_miss_is_expected_once_enough_of_100_splits_show_a_rate_that_is_too_low(minutes, done, will_miss):
    assert Pace(at(0), at(minutes / 60), done, 100).will_miss(at(1)) == will_miss


def test_a_slow_job_warns_once_long_before_its_deadline_and_not_for_a_waves_first_split(plain, set_clock, tmp_path):
    set_clock(11)
    attempt, work, warned = plain.attempt(10), Work(str(tmp_path / "work")), []
    attempt.on_risk = lambda: warned.append(hours.now())
    work.create()
    plan_splits([InputFile("a", 10**6, 0)], slots=2, model_s_per_byte=0, partitions=10).write(work.plan)
    progress = Progress(attempt, work)
    progress.update()
    # Two at a time: the first pair in 8 minutes, which fits, and the next in 22, which does not.
    ends_s = [480, 490, 1800, 1810]
    for second in range(0, 1900, 5):
        set_clock(11 + second / 3600)
        for split in (split for split, end_s in enumerate(ends_s) if end_s == second):
            (tmp_path / work.receipt(split)).touch()
        progress.update()
    assert [(each - at(11)).seconds // 60 for each in warned] == [12]
    assert plain.history()[0].expected_finish > at(12)

"""Which hours catch-up runs, and when."""

from datetime import UTC, datetime

import pytest

import lakestore
from hourscore.operations.catch_up import Inputs, Rescoring, current_hour_is_busy, due_hours, under_way
from model_registry.verdicts import Version
from tests.operations.records import number, record, timeline
from tests.project import at


def inputs(absent=(), changed=()):
    return Inputs(lambda hour: number(hour) not in absent, lambda hour: number(hour) in changed)


def due(line, rescoring=None, **facts):
    return [(number(each.hour.start), each.reason) for each in due_hours(line, inputs(**facts), rescoring)]


def test_unpublished_hours_come_newest_first_and_before_those_that_have_output(plain):
    records = record(10), record(11, "failed"), record(12, "missed"), record(14), record(15, "running"), record(16)
    assert due(timeline(plain, 17.5, *records), changed=[14]) == [
        (13, "unpublished"),
        (12, "unpublished"),
        (11, "unpublished"),
        (14, "new input"),
    ]


def test_the_look_back_bounds_it_and_an_hour_without_input_waits(plain):
    plain.configure(catch_up={"look_back": "4h"})
    line = timeline(plain, 20.5, record(10), record(19))
    assert due(line, absent=[17], changed=[10]) == [(18, "unpublished"), (16, "unpublished")]


@pytest.mark.parametrize("first", [[], [record(-700, trigger="manual", started=20.1)], [record(19)]])
def test_a_new_pipeline_owes_no_hour_before_its_first_even_after_a_trial_on_an_old_one(plain, first):
    assert due(timeline(plain, 20.5, *first)) == []


def test_running_an_earlier_hour_by_hand_does_not_bring_in_those_between(plain):
    assert due(timeline(plain, 20.5, record(19), record(12, trigger="manual", started=20.2))) == []


def test_the_current_hour_is_left_to_its_own_run_and_holds_catch_up_back_while_it_has_input(plain):
    unstarted = timeline(plain, 13.1, record(10))
    running = timeline(plain, 13.1, record(10), record(12, "running", steps={"wait": 5}))
    for line in (unstarted, running):
        assert due(line) == [(11, "unpublished")]
        assert current_hour_is_busy(line, inputs())
        assert not current_hour_is_busy(line, inputs(absent=[12]))
    assert not current_hour_is_busy(timeline(plain, 13.1, record(10), record(12)), inputs())
    catching_up = timeline(plain, 13.1, record(10), record(11, "running", "catch_up", 13), record(12, "running"))
    assert current_hour_is_busy(catching_up, inputs(absent=[12])), "it is past its wait"
    assert (under_way(running), under_way(catching_up), due(catching_up)) == (0, 1, [])


def test_an_hour_of_several_partitions_is_looked_up_once_more_before_it_leaves_the_look_back(plain):
    plain.configure(catch_up={"look_back": "4h"})

    def list_due(now, *later_records, is_partial=True):
        facts = Inputs(lambda hour: number(hour) == 10, lambda hour: False, lambda hour: is_partial)
        return [due_hour.reason for due_hour in due_hours(timeline(plain, now, record(10), *later_records), facts)]

    assert [list_due(now) for now in (13.9, 14.1, 15.1)] == [[], ["late partitions"], []]
    assert list_due(14.5, record(10, "unchanged", "catch_up", 14.2)) == list_due(14.5, is_partial=False) == []


def test_an_hour_that_keeps_failing_gets_three_tries_further_and_further_apart(plain):
    records, tried = [record(10, "failed")], []
    for minute in range(11 * 60 + 5, 30 * 60, 5):
        if (10, "unpublished") in due(timeline(plain, minute / 60, *records)):
            records.append(record(10, "failed", "catch_up", minute / 60))
            tried.append(f"{minute // 60}:{minute % 60:02}")
    assert tried == ["11:05", "11:40", "13:45"]


def test_new_input_that_changes_nothing_is_not_chased_for_ever_but_each_real_change_is(plain):
    plain.configure(catch_up={"tries": 2, "pause": "0s"})
    for status, expected in (("unchanged", []), ("published", [(10, "new input")])):
        again = [record(10, status, "catch_up", started) for started in (11.1, 11.2)]
        assert due(timeline(plain, 11.5, record(10), *again), changed=[10]) == expected


def test_what_the_command_line_published_is_announced_once_however_old_the_hour(plain):
    rescored = [record(-500), record(-500, trigger="cli", started=-100, version=2)]
    long_ago, just_now = record(-400, trigger="cli", started=-300), record(-200, trigger="cli", started=11.2)
    repeated = record(10, "unchanged", "cli", 11.3)
    records = [record(10), repeated, *rescored, long_ago, just_now]
    assert due(timeline(plain, 11.5, *records)) == [(-200, "unannounced"), (-500, "unannounced")]
    announced = record(-500, "unchanged", "catch_up", 11.4, version=2)
    assert due(timeline(plain, 11.5, *records, announced)) == [(-200, "unannounced")]


def test_a_revoked_versions_hours_are_rescored_only_when_asked_once_each_and_beyond_the_look_back(plain):
    records = [record(10), record(-900, version=2), record(-800, version=2), record(-700, version=2)]
    asked = Rescoring(at(11.2), [Version(number=2, checksum="sum2")])
    assert due(timeline(plain, 11.5, *records)) == []
    assert [hour for hour, _ in due(timeline(plain, 11.5, *records), asked)] == [-700, -800, -900]
    records += [record(-700, trigger="catch_up", started=11.3), record(-800, "failed", "catch_up", 11.4)]
    assert due(timeline(plain, 11.5, *records), asked) == [(-900, "revoked version")]


def test_the_hour_that_shares_its_folder_when_the_clocks_go_back_is_not_owed(plain):
    plain.configure(schedule={"timezone": "Europe/Berlin"})
    night = [datetime(2026, 10, 25, hour, tzinfo=UTC) for hour in range(4)]
    line = timeline(plain, night[3], record(number(night[0]) - 1), record(night[2]))
    assert due(line) == [(number(night[1]), "unpublished")]


def test_real_input_is_ready_once_its_marker_is_there(plain):
    plain.write_hour(10)
    plain.write_hour(11)
    lakestore.remove(f"{plain.input(11)}/_SUCCESS")
    assert [Inputs.of(plain.pipeline).is_ready(at(hour)) for hour in (10, 11, 12)] == [True, False, False]

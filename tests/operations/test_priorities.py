"""The pool and priority of each kind of run."""

from hourscore_airflow.priorities import TASKS, place

from tests.project import at

CURRENT, CLEARED = (f"scheduled__{at(hour).isoformat()}" for hour in (10, -20))
RUNS = [CURRENT, "manual__2026", "catch_up__2026-06-01T07:00Z__1.0", "backfill__2026"]


def test_the_current_hour_outranks_any_task_of_any_other_run_and_shares_no_pool_with_the_backlog():
    assert [place(run, "score", at(10))[0] for run in (*RUNS, CLEARED)] == [None, None, *3 * ["hourscore_backlog"]]
    weights = [[place(run, task, at(10))[1] for task in TASKS] for run in RUNS]
    assert min(weights[0]) > max(weights[1]) and min(weights[1]) > max(weights[2])
    assert weights[3][0] < weights[2][0] < weights[3][1], "catch-up starts first, but not before a run under way"

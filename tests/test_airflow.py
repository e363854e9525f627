"""The DAGs and the page, under a running scheduler. The tests share one stack, and run in order."""

import json
import socket
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import requests

from hourscore import hours
from hourscore.ledger import Beginning, Ledger
from tests.operations import browser
from tests.project import Project, assert_linear, at, rows, wait_until
from tests.stack import poll, up

HOUR = hours.HOUR


def add_pipeline(folder, name, model, **sections):
    """The file appears in the served folder only once its model and input are there."""
    project = Project(folder / "drafts", root=str(folder / "data" / name), name=name)
    arguments = {"file": str(folder / f"{name}.alerts"), "message": "{{ alert.title }}. {{ alert.text }}"}
    project.configure(alerts={"notifier": "tests.operations.site.FileNotifier", "arguments": arguments}, **sections)
    project.publish(model)
    return project


def serve(folder, project):
    (folder / "pipelines").mkdir(exist_ok=True)
    project.file = project.file.rename(folder / "pipelines" / project.file.name)


def alerts(project, kind=None):
    """The messages that the notifier has sent."""
    file = Path(project.pipeline.alerts.arguments["file"])
    sent = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [message for its_kind, message in sent if kind in (None, its_kind)]


def catch_up(stack, name, **conf):
    """Triggers the catch-up DAG, rather than wait for its schedule."""
    return stack.result(stack.api(f"dags/hourscore-catch-up-{name}/dagRuns", {"logical_date": None, "conf": conf}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stack")


@pytest.fixture(scope="module")
def zone():
    """One in which no hour ends for 30 minutes, so that each DAG has exactly one scheduled run."""
    return "UTC" if hours.now().minute < 30 else "Asia/Kolkata"


@pytest.fixture(scope="module")
def outage(folder, zone, saved, spark):
    """It scored one hour, and has had three hours' input since, with no scheduler running."""
    project = add_pipeline(
        folder, "outage", saved("linear", 2.0), schedule={"timezone": zone}, catch_up={"every": "1h"}
    )
    first = hours.last_complete_hour(hours.now(), project.pipeline.schedule.timezone) - 3 * HOUR
    ledger = Ledger(project.pipeline.state.path)
    ledger.initialize("outage", Beginning(at=first + HOUR, hour=first))
    for later in range(4):
        project.write_hour(first + later * HOUR, rows(100 + later))
    record = project.run(first)
    assert record.status == "published"
    ledger.save(record.model_copy(update={"trigger": "scheduled", "on_time": True}))
    return project


@pytest.fixture(scope="module")
def statsd():
    """The port, and the lines that have come."""
    lines = []
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))

        def listen():
            while (packet := server.recv(65536)) != b"stop":
                lines.extend(line for line in packet.decode().splitlines() if ".hourscore." in line)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        yield server.getsockname()[1], lines
        server.sendto(b"stop", server.getsockname())
        listener.join()


@pytest.fixture(scope="module")
def scheduler(folder, zone, saved, outage, statsd):
    # These two are left to the tests. Catch-up would step in wherever one is slow to take its next step.
    alone = {"tries": 0, "every": "1h"}
    risk = add_pipeline(folder, "risk", saved("linear", 2.0), schedule={"timezone": zone}, catch_up=alone)
    tight = add_pipeline(
        folder, "tight", saved("linear", 2.0), schedule={"timezone": zone, "budget": "15s"}, catch_up=alone
    )
    for project in (risk, tight, outage):
        serve(folder, project)
    (folder / "pipelines" / "broken.toml").write_text('[input]\npth = "x"')
    env = {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.operations.site.GuestsReadRiskAlone",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
        "AIRFLOW__METRICS__STATSD_ON": "True",
        "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
        "AIRFLOW__METRICS__STATSD_PORT": str(statsd[0]),
    }
    with up(folder, env=env) as stack:
        yield stack, risk, tight, hours.last_complete_hour(hours.now(), risk.pipeline.schedule.timezone)


def test_a_scheduled_run_waits_without_a_slot_then_scores_the_hour_that_just_ended(scheduler):
    stack, risk, _, last = scheduler
    run = stack.scheduled("risk")
    poll(lambda: stack.tasks(run).get("wait_for_input") == "up_for_reschedule")
    risk.write_hour(last)
    assert stack.result(run) == "success", risk.history()
    (record,) = risk.history()
    assert (record.hour, record.trigger, record.on_time) == (last, "scheduled", True)
    assert record.deadline == last + timedelta(hours=2)
    assert_linear(risk.read(last), rows(), 2, version=1)
    assert "Spark-Submit cmd" in stack.log(run, "score")
    assert "Estimated finish" in stack.log(run, "score")
    (event,) = stack.events("risk")
    assert (event["hour"], event["output"]) == (hours.label(last), risk.output(last))


def test_metrics_reach_the_statsd_that_airflow_is_set_up_with(scheduler, statsd):
    (record,) = scheduler[1].history()
    expected = ["attempts.published:1|c", "rows_scored:100|g", f"runtime_s:{record.runtime_s}|g", "hours_overdue:0|g"]
    assert {f"airflow.hourscore.risk.{line}" for line in expected} <= set(statsd[1])


def test_three_hours_of_outage_are_published_newest_first_with_one_alert_for_the_late_ones(scheduler, outage):
    stack, _, _, last = scheduler
    poll(lambda: len(stack.events("outage")) == 3)
    records = sorted(outage.history()[1:], key=lambda record: record.started_at)
    assert [(each.hour, each.trigger, each.status, each.on_time) for each in records] == [
        (last, "scheduled", "published", True),
        (last - HOUR, "catch_up", "published", False),
        (last - 2 * HOUR, "catch_up", "published", False),
    ]
    assert [event["hour"] for event in stack.events("outage")] == [hours.label(each.hour) for each in records]
    for earlier in range(3):
        assert_linear(outage.read(last - earlier * HOUR), rows(103 - earlier), 2, version=1)
    (message,) = alerts(outage, "missed")
    assert message.startswith(f"hourscore outage: hour {hours.label(last - HOUR)} and 1 more missed the deadline")


def test_a_manual_run_with_no_logical_date_takes_the_last_complete_hour(scheduler):
    stack, risk, _, last = scheduler
    assert stack.result(stack.trigger("risk")) == "success"
    record = risk.history()[-1]
    assert (record.hour, record.trigger, record.status) == (last, "manual", "unchanged")
    assert len(stack.events("risk")) == 1


def resize_backlog_pool(stack, slots):
    stack.api(
        "pools/hourscore_backlog", {"pool": "hourscore_backlog", "slots": slots, "include_deferred": False}, "PATCH"
    )


def create_backfill(stack, name, first_hour, hour_count):
    end = first_hour + hour_count * HOUR - timedelta(minutes=1)
    body = {"dag_id": f"hourscore_{name}", "from_date": first_hour.isoformat(), "to_date": end.isoformat()}
    return stack.api("backfills", body)


def test_a_manual_run_takes_its_hour_and_the_hot_update_while_a_backfill_waits_for_its_pool(scheduler, saved, request):
    stack, risk, _, last = scheduler
    old = last - timedelta(days=3)
    risk.write_hour(old)
    resize_backlog_pool(stack, 0)
    request.addfinalizer(lambda: resize_backlog_pool(stack, 2))
    create_backfill(stack, "risk", old, hour_count=1)
    risk.publish(saved("linear", 3.0))
    risk.write_hour(last + hours.HOUR)
    assert stack.result(stack.trigger("risk", last + hours.HOUR)) == "success"
    assert_linear(risk.read(last + hours.HOUR), rows(), 3, version=2)

    (backfill,) = [run for run in stack.runs("risk") if run["run_type"] == "backfill"]
    waiting, current = (
        stack.api(f"{stack.path(run)}/taskInstances/wait_for_input") for run in (backfill, stack.scheduled("risk"))
    )
    assert (waiting["state"], waiting["pool"], current["pool"]) == ("scheduled", "hourscore_backlog", "default_pool")
    assert waiting["priority_weight"] < current["priority_weight"]
    assert Ledger(risk.pipeline.state.path).attempts(old) == [], "its budget has not started"
    assert stack.deadlines(backfill) == []


def test_a_backfilled_run_and_the_same_run_cleared_score_their_own_old_hour(scheduler):
    stack, risk, _, last = scheduler
    old = last - timedelta(days=3)
    (run,) = [run for run in stack.runs("risk") if run["run_type"] == "backfill"]
    assert stack.result(run) == "success"
    risk.write_hour(old, rows(7))
    stack.api(f"{stack.path(run)}/clear", {"dry_run": False})
    assert stack.result(run) == "success"
    first, second = risk.history()[:2]
    assert [(each.hour, each.trigger, each.on_time) for each in (first, second)] == [
        (old, "backfill", False),
        (old, "cleared", False),
    ]
    assert second.deadline == second.started_at + timedelta(hours=1)
    assert_linear(risk.read(old), rows(7), 3, version=2)


def test_a_miss_fails_the_run_is_recorded_and_fires_the_deadline_alert(scheduler):
    stack, _, tight, _ = scheduler
    run = stack.trigger("tight", at(10) if tight.pipeline.schedule.timezone.key == "UTC" else at(10.5))
    assert stack.result(run) == "failed"
    assert stack.tasks(run)["publish"] == "upstream_failed"
    record = tight.history()[0]
    assert (record.status, record.runtime_s >= record.budget_s) == ("missed", True)
    assert catch_up(stack, "tight") == "success"
    # The scheduled run's hour was due before the pipeline existed, so there is none for that.
    (message,) = alerts(tight)
    assert f"hour {hours.label(record.hour)} missed the deadline" in message
    assert "_SUCCESS is missing" in message

    run = stack.scheduled("tight")
    assert stack.deadlines(run) == [scheduler[3] + HOUR + timedelta(seconds=15)]

    def alerted():
        logs = (stack.folder / "airflow" / "logs").rglob("*")
        texts = (file.read_text() for file in logs if file.is_file() and "callback" in str(file))
        return any("has not published its hour" in text and run["dag_run_id"] in text for text in texts)

    wait_until(alerted, 60)


def test_late_files_are_scored_with_the_hours_own_version_and_a_rollback_is_mended_by_one_trigger(
    scheduler, outage, saved
):
    stack, _, _, last = scheduler
    registry, old = outage.pipeline.registry, last - timedelta(days=5)
    outage.publish(saved("linear", 3.0))
    outage.write_hour(old)
    assert outage.run(old, version=2).status == "published"
    registry.promote(registry.last_promotion(), registry.passed(2), by="test", reason="to roll back")
    outage.add_file(last - HOUR, "late.parquet", rows(10, first=102))
    assert catch_up(stack, "outage") == "success"
    assert_linear(outage.read(last - HOUR), rows(112), 2, version=1)

    assert outage.cli("model", "rollback")[0] == 0
    assert catch_up(stack, "outage", rescore=True) == "success"
    assert_linear(outage.read(old), rows(), 2, version=1)
    poll(lambda: len(stack.events("outage")) == 6)
    assert [(event["hour"], event["model_version"], event["rows_scored"]) for event in stack.events("outage")[3:]] == [
        (hours.label(last - HOUR), 1, 112),
        (hours.label(old), 2, 100),
        (hours.label(old), 1, 100),
    ]
    assert len(alerts(outage, "missed")) == 1


def test_the_tab_shows_the_ledger_follows_the_theme_and_leads_to_the_run(scheduler, outage):
    stack, _, _, last = scheduler
    url = stack.endpoints["airflow"]
    with browser.open_page() as page:
        browser.log_in(page, f"{url}/dags/hourscore_outage", "admin", stack.password("admin"))
        page.click("a[href$='/dags/hourscore_outage/plugin/hourscore']")
        tab = page.wait_for_selector("iframe[title=Hours]").content_frame()
        tab.wait_for_function("window.Chart && Chart.getChart('runtime') && true")
        states = browser.cells(tab)
        assert [states[hours.label(last - n * HOUR)] for n in range(4)] == ["on time", "late", "late", "on time"]
        assert browser.series(tab, "rows")["scored"] == [100, 100, 101, 112, 103]
        runtimes = browser.series(tab, "runtime")
        assert (runtimes["score"][-1], runtimes["budget"][-1]) == (outage.history()[-1].steps["score"], 3600)
        assert [row[:3] for row in browser.table(tab, "versions")] == [
            ["2", "passed", "revoked"],
            ["1", "passed", "serving"],
        ]

        assert not browser.is_dark(tab)
        page.emulate_media(color_scheme="dark")
        wait_until(lambda: browser.is_dark(tab), 20)

        tab.click(f"[data-hour='{hours.label(last - 2 * HOUR)}']")
        page.wait_for_selector("iframe[title=Hours]", state="detached")
        assert requests.utils.unquote(page.url).startswith(
            f"{url}/dags/hourscore_outage/runs/catch_up__{hours.label(last - 2 * HOUR)}"
        )
        page.get_by_text("Task Instances").first.wait_for()
        assert [each for each in page.requested if not each.startswith((url, "data:", "blob:"))] == []


def test_the_page_needs_a_login_and_the_right_to_read_its_dag(scheduler):
    stack = scheduler[0]
    url, guest = f"{stack.endpoints['airflow']}/hourscore", stack.login("guest")

    def status(route, headers):
        return requests.get(f"{url}/{route}", headers=headers).status_code

    for route in ("", "outage", "outage?days=2", "?dag_id=hourscore_outage", "unknown", "docs", "openapi.json"):
        assert status(route, {}) == 401, route
    assert (status("risk", guest), status("?dag_id=hourscore_risk", guest)) == (200, 200)
    for route in ("outage", "?dag_id=hourscore_outage", "outage?dag_id=hourscore_risk", "unknown"):
        assert status(route, guest) == 403, route
    assert stack.session.get(f"{url}/unknown").status_code == 404
    assert "Unknown key 'input.pth'" in stack.session.get(f"{url}/broken").text


def test_a_broken_pipeline_file_fails_its_own_dag_alone(scheduler):
    stack = scheduler[0]
    run = stack.scheduled("broken")
    assert stack.result(run) == "failed"
    assert "Unknown key 'input.pth'" in stack.log(run, "read_pipeline_file")
    assert stack.api("importErrors")["total_entries"] == 0


def test_the_stack_needs_a_login_listens_on_loopback_and_logs_no_secret(scheduler):
    stack = scheduler[0]
    assert requests.get(f"{stack.endpoints['airflow']}/api/v2/dags").status_code == 401
    sockets = [each for process in stack.family.members() for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    passwords = stack.folder / "airflow" / "passwords.json"
    assert passwords.stat().st_mode & 0o077 == 0
    password = passwords.read_text().split('"')[3]
    assert not any(password in Path(log).read_text() for log in (stack.folder / "logs").iterdir())


def test_a_backfill_of_three_days_is_created_while_the_scheduler_writes_to_the_database(scheduler):
    stack, _, _, last = scheduler
    resize_backlog_pool(stack, 0)
    backfill = create_backfill(stack, "risk", last - timedelta(days=10), hour_count=72)
    assert stack.api(f"backfills/{backfill['id']}/dag_runs")["total_entries"] == 72

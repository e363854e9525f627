"""`hourscore up` as a process, and its Airflow through the REST API."""

import contextlib
import json
import os
import signal
import subprocess
import time
from datetime import datetime

import requests

from hourscore.stack.processes import Family
from tests.project import HOURSCORE, at, wait_until


def poll(condition, timeout=400):
    """Asks only twice a second, as each question takes the processor from Airflow."""
    return wait_until(lambda: condition() or time.sleep(0.4), timeout)


class Stack:
    def __init__(self, folder, family):
        self.folder, self.family = folder, family
        self.endpoints = json.loads((folder / "endpoints.json").read_text())
        self.session = requests.Session()
        self.session.trust_env = False
        # The server closes an idle connection after 5 s, which races with a request that reuses it.
        self.session.headers["Connection"] = "close"
        if self.endpoints["airflow"]:
            self.session.headers.update(self.login("admin"))

    def password(self, user):
        return json.loads((self.folder / "airflow" / "passwords.json").read_text())[user]

    def login(self, user):
        """The headers of that user's requests."""
        login = {"username": user, "password": self.password(user)}
        token = self.session.post(f"{self.endpoints['airflow']}/auth/token", json=login).json()["access_token"]
        return {"Authorization": f"Bearer {token}"}

    def api(self, path, body=None, method=None):
        method = method or ("GET" if body is None else "POST")
        reply = self.session.request(method, f"{self.endpoints['airflow']}/api/v2/{path}", json=body)
        assert reply.ok, reply.text
        return reply.json()

    def runs(self, name):
        wait_until(lambda: f"hourscore_{name}" in [dag["dag_id"] for dag in self.api("dags")["dags"]])
        return self.api(f"dags/hourscore_{name}/dagRuns")["dag_runs"]

    def trigger(self, name, hour=None, **body):
        self.runs(name)
        conf = {} if hour is None else {"hour": at(hour).isoformat()}
        return self.api(f"dags/hourscore_{name}/dagRuns", {"logical_date": None, "conf": conf} | body)

    def scheduled(self, name):
        return wait_until(lambda: [run for run in self.runs(name) if run["run_type"] == "scheduled"])[0]

    @staticmethod
    def path(run):
        return f"dags/{run['dag_id']}/dagRuns/{requests.utils.quote(run['dag_run_id'])}"

    def result(self, run):
        """The run's final state."""
        return poll(lambda: (state := self.api(self.path(run))["state"]) in ("success", "failed") and state)

    def tasks(self, run):
        return {
            task["task_id"]: task["state"] for task in self.api(f"{self.path(run)}/taskInstances")["task_instances"]
        }

    def deadlines(self, run):
        """When Airflow's deadline alerts of that run are due."""
        found = self.session.get(f"{self.endpoints['airflow']}/ui/{self.path(run)}/deadlines").json()["deadlines"]
        return [datetime.fromisoformat(each["deadline_time"]) for each in found]

    def events(self, name):
        """What the pipeline's consumers have been told, oldest first."""
        found = self.api(f"assets/events?source_dag_id=hourscore_{name}&order_by=timestamp")["asset_events"]
        return [event["extra"] for event in found]

    def log(self, run, task):
        folder = self.folder / "airflow" / "logs" / f"dag_id={run['dag_id']}" / f"run_id={run['dag_run_id']}"
        return "".join(file.read_text() for file in folder.glob(f"task_id={task}/**/*.log"))


@contextlib.contextmanager
def up(folder, *flags, env=None):
    """On leaving, presses Ctrl-C and checks that no process is left."""
    family = Family()
    process = subprocess.Popen([HOURSCORE, "up", folder, *flags], env=family.marked(os.environ | (env or {})))
    try:
        wait_until(lambda: process.poll() is not None or (folder / "endpoints.json").exists(), 400)
        assert process.poll() is None, "the stack did not start"
        yield Stack(folder, family)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), family.members()) == (0, set())
    finally:
        family.end()

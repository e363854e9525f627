"""docker-compose.yml: valid by Compose's own schema, and its commands run here natively, with no containers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from hourscore import hours
from hourscore.examples import risk
from hourscore.examples.data import read_output, write_hour
from hourscore.ledger import Ledger
from hourscore.pipeline import load_pipeline
from hourscore.stack.processes import Services, free_port
from tests.stack import Stack

ROOT = Path(__file__).parents[1]


def compose_services(**variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    text = subprocess.check_output([*program, "--profile", "tests", "config"], cwd=ROOT, env=os.environ | variables)
    return yaml.safe_load(text)["services"]


def test_images_are_pinned_services_are_checked_and_only_loopback_is_published():
    services = compose_services()
    assert {service["image"] for service in services.values() if "image" in service} == {"postgres:15.8-bookworm"}
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"demo", "tests"}
    (port,) = (port for service in services.values() for port in service.get("ports", []))
    assert "127.0.0.1" in str(port)
    keys = {key for service in services.values() for key in service.get("environment", {})}
    assert {key for key in keys if "PASSWORD" in key or "SECRET" in key} == {"POSTGRES_PASSWORD_FILE"}


@pytest.fixture
def data():
    """PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def prepare_postgres(data, environment):
    """What the image's entry point does. Returns the words to put before its command."""
    (data / "postgres").mkdir(mode=0o700)
    prefix = ["env", f"PGDATA={data}/postgres"]
    if os.geteuid() == 0:
        shutil.chown(data / "postgres", "postgres")
        prefix = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--clear-groups", *prefix]
    login = ["-U", environment["POSTGRES_USER"], "--pwfile", environment["POSTGRES_PASSWORD_FILE"]]
    options = ["-c", f"unix_socket_directories={data}/postgres"]
    subprocess.run([*prefix, "initdb", "--no-sync", *login, environment["POSTGRES_INITDB_ARGS"]], cwd=data, check=True)
    create = f"CREATE DATABASE {environment['POSTGRES_USER']}"
    subprocess.run([*prefix, "postgres", "--single", "postgres"], input=create, text=True, cwd=data, check=True)
    return prefix, options


@pytest.mark.long
def test_the_stacks_own_commands_run_the_demo_and_the_dag_on_postgresql_hdfs_and_standalone_spark(data, monkeypatch):
    ports = {name: str(free_port()) for name in ("AIRFLOW_PORT", "POSTGRES_PORT", "SPARK_PORT", "SPARK_WORKER_PORT")}
    text = json.dumps(compose_services(AIRFLOW_BIND="127.0.0.1", DEMO_ROWS="2000", **ports))
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    services = json.loads(
        text.replace("/data/cache", cache).replace("/data", str(data)).replace("/app", str(ROOT)).replace("$$", "$")
    )
    folders = [Path(sys.executable).parent, *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:], os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("HADOOP_CONF_DIR", str(data / "hdfs/hadoop/conf"))

    with Services(data / "logs") as running:
        for name in ("network", "postgres", "hdfs", "spark-master", "spark-worker", "demo", "airflow"):
            service = services[name]
            command, environment = service["command"], service.get("environment", {})
            if name == "demo":
                demo = subprocess.run(command, env=os.environ | environment, timeout=600)
                assert demo.returncode == 0, (data / "airflow/logs/airflow-command.log").read_text()[-5000:]
                continue
            if name == "postgres":
                prefix, options = prepare_postgres(data, environment)
                command = [*prefix, *command, *options]
            running.start(name, command, environment)
            check = service["healthcheck"]["test"][1:]
            running.wait_until(lambda check=check: not subprocess.run(check, capture_output=True).returncode, name, 300)

        pipeline = load_pipeline(data / "airflow/pipelines/risk.toml")
        assert (pipeline.model.path[:10], pipeline.output.path[:7]) == ("webhdfs://", "hdfs://")
        demo = Ledger(pipeline.state.path).history()
        assert sorted({(each.hour, each.model_version) for each in demo if each.status == "published"})[-1][1] == 2

        hour = demo[0].hour - hours.HOUR
        write_hour(pipeline.input_folder(hour), risk.make_rows, 0, 500)
        stack = Stack(data / "airflow", None)
        assert stack.result(stack.trigger("risk", hour)) == "success"
        assert read_output(pipeline.output_folder(hour)).num_rows == 500
        assert not list(data.glob("airflow/airflow/*.db")), "Airflow is on PostgreSQL"
        assert list(data.glob("spark/app-*")), "the executors ran on the worker"
        members = {
            process
            for name in ("postgres", "spark-master", "spark-worker", "airflow")
            for process in running.processes(name)
        }
        sockets = [each for process in members for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}

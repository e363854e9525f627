"""Airflow for one machine: its settings, its components and its login."""

import importlib.util
import json
import os
import secrets
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from hourscore.stack.processes import Family, Services, free_port
from lakestore import HourscoreError

USER = "admin"
COMPONENTS = {
    "api-server": ["api-server"],
    # Their log servers would listen on every interface. The API server reads the logs from the shared folder.
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
}
_START_TIMEOUT_S = 180


def dags_folder() -> Path:
    """The wheel's copy of the DAG file, or the checkout's own."""
    root = Path(__file__).parents[2]
    return root / "hourscore_dags" if (root / "hourscore_dags").is_dir() else root / "dags"


@dataclass(frozen=True)
class Airflow:
    folder: Path
    url: str
    env: dict[str, str]

    @property
    def password_file(self) -> Path:
        return Path(self.env["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"])

    def run(self, *arguments: str) -> None:
        """One `airflow` command, with its output in `logs/airflow-command.log`."""
        log, family = self.folder / "logs" / "airflow-command.log", Family()
        log.parent.mkdir(exist_ok=True)
        try:
            with log.open("ab") as output:
                env = family.marked(os.environ | self.env)
                done = subprocess.run(_airflow(*arguments), env=env, stdout=output, stderr=output)
        finally:
            family.end()
        if done.returncode:
            raise HourscoreError(f"`airflow {' '.join(arguments[:2])}` failed. Its output is in {log}.")

    def start(self, services: Services) -> None:
        for name, arguments in COMPONENTS.items():
            services.start(name, _airflow(*arguments), self.env)
        services.wait_until(self._is_healthy, "Airflow's api-server, scheduler and dag-processor", _START_TIMEOUT_S)

    def _is_healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/api/v2/monitor/health", timeout=5) as reply:
            health = json.load(reply)
        return all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))


def prepare_airflow(folder: Path) -> Airflow:
    """Sets Airflow up in `folder/airflow`, to serve `folder/pipelines`. The environment's AIRFLOW__ settings win."""
    if importlib.util.find_spec("airflow") is None:
        raise HourscoreError("Airflow is not installed. Install hourscore with its airflow extra, or its demo extra.")
    home = folder / "airflow"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "pipelines").mkdir(exist_ok=True)
    port = os.environ.get("AIRFLOW__API__PORT") or str(free_port())
    url = f"http://127.0.0.1:{port}"
    keys = _secrets(home / "keys.json", "jwt", "session")
    _secrets(home / "passwords.json", USER)
    settings = {
        "CORE__DAGS_FOLDER": str(dags_folder()),
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "CORE__PARALLELISM": "4",
        "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "API__HOST": "127.0.0.1",
        "API__PORT": port,
        "API__BASE_URL": url,
        "API__SECRET_KEY": keys["session"],
        "API_AUTH__JWT_SECRET": keys["jwt"],
        "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "15",
    }
    has_own_database = any(name.startswith("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN") for name in os.environ)
    if not has_own_database:
        connect_args = "hourscore.stack.sqlite.CONNECT_ARGS"
        settings["DATABASE__SQL_ALCHEMY_CONNECT_ARGS"] = connect_args
        settings["DATABASE__SQL_ALCHEMY_CONNECT_ARGS_ASYNC"] = connect_args
    env = {f"AIRFLOW__{key}": os.environ.get(f"AIRFLOW__{key}", value) for key, value in settings.items()}
    env |= {"AIRFLOW_HOME": str(home), "HOURSCORE_PIPELINES": str(folder / "pipelines")}
    airflow = Airflow(folder, url, env)
    airflow.run("db", "migrate")
    return airflow


def _airflow(*arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "airflow", *arguments]


def _secrets(file: Path, *names: str) -> dict[str, str]:
    """Made once, for the owner's eyes only."""
    if not file.exists():
        file.touch(mode=0o600)
        file.write_text(json.dumps({name: secrets.token_urlsafe(48) for name in names}))
    return json.loads(file.read_text())

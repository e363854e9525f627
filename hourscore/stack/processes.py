"""Long-running child processes, and a way to end them that misses no descendant."""

import contextlib
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from lakestore import HourscoreError

MARK = "HOURSCORE_PROCESS_MARKS"
_POLL_S = 0.05
_LOG_TAIL_BYTES = 3000
_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port that nothing holds, and that no earlier call returned (its server may not have bound it yet)."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


class Family:
    """The processes started with `marked(env)`, and all their descendants.

    YARN containers and Spark's Python daemon leave their process group, and an orphan loses its parent, but all
    inherit the environment. Marks accumulate, so a family includes the families started inside it.
    """

    def __init__(self) -> None:
        self._mark = uuid.uuid4().hex

    def marked(self, env: Mapping[str, str]) -> dict[str, str]:
        inherited = env.get(MARK) or os.environ.get(MARK, "")
        return {**env, MARK: f"{inherited} {self._mark}".strip()}

    def members(self) -> set[psutil.Process]:
        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if self._mark in process.environ().get(MARK, ""):
                    # A child that cleared its environment or retitled itself is still known by its parent.
                    found |= {process, *process.children(recursive=True)}
        return found

    def end(self, grace_s: float = 5) -> None:
        """SIGTERM, then SIGKILL for whatever outlives `grace_s`. Returns once none is left."""
        members = self.members()
        try:
            if grace_s > 0:
                _signal(members, psutil.Process.terminate, grace_s)
        finally:
            # Again and again, because a member may fork between the search and the signal.
            while members := set(filter(_is_alive, members | self.members())):
                if not _signal(members, psutil.Process.kill, timeout_s=10):
                    stuck = sorted(process.pid for process in members if _is_alive(process))
                    raise HourscoreError(f"Processes {stuck} outlived SIGKILL. Check for a hung disk or mount.")


def _signal(processes: set[psutil.Process], send: Callable[[psutil.Process], None], timeout_s: float) -> bool:
    """Whether all have ended in time. `psutil.wait_procs` would reap our own children and lose their exit codes."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send(process)
    deadline = time.monotonic() + timeout_s
    while any(map(_is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A main thread reads as a zombie while the other threads still hold the process's ports and locks.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


@dataclass
class _Service:
    argv: Sequence[str]
    env: Mapping[str, str]
    family: Family
    process: subprocess.Popen[bytes]
    wanted: bool = True


class Services:
    """Named processes, each logging to `<log_dir>/<name>.log`. Leaving the context ends them and all they started."""

    def __init__(self, log_dir: Path) -> None:
        self.log_dir = log_dir
        self._services: dict[str, _Service] = {}

    def __enter__(self) -> Self:
        self.log_dir.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        # Last started, first stopped. The stack carries on past a second Ctrl-C.
        with contextlib.ExitStack() as stack:
            for name in self._services:
                stack.callback(self.stop, name)

    def start(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """`env` is laid over this process's environment."""
        if name in self._services:
            self.stop(name)
        family = Family()
        with self.log(name).open("ab") as log:
            try:
                # A session of its own keeps the terminal's Ctrl-C from stopping the services out of order.
                process = subprocess.Popen(
                    argv,
                    env=family.marked({**os.environ, **env}),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise HourscoreError(f"{name} could not start: {error}. Check that {argv[0]} is installed.") from error
        self._services[name] = _Service(argv, env, family, process)

    def stop(self, name: str, grace_s: float = 5) -> None:
        """Ends a service and its descendants, gracefully if they allow."""
        service = self._services[name]
        service.wanted = False
        try:
            service.family.end(grace_s)
        finally:
            # Only a service that dropped its own mark is still there.
            service.process.kill()
            service.process.wait()

    def kill(self, name: str) -> None:
        """SIGKILL for a service and its descendants, as if their machine had failed."""
        self.stop(name, grace_s=0)

    def restart(self, name: str) -> None:
        """Starts a service again as before, whether it is running, stopped or killed."""
        service = self._services[name]
        self.start(name, service.argv, service.env)

    def is_running(self, name: str) -> bool:
        return name in self._services and self._services[name].process.poll() is None

    def pid(self, name: str) -> int:
        return self._services[name].process.pid

    def processes(self, name: str) -> set[psutil.Process]:
        """A service and its descendants."""
        return self._services[name].family.members()

    def log(self, name: str) -> Path:
        return self.log_dir / f"{name}.log"

    def check(self) -> None:
        """Raises if a service has ended without being told to."""
        for name, service in self._services.items():
            if service.wanted and (code := service.process.poll()) is not None:
                raise HourscoreError(f"{name} ended with exit code {code}. {self._tail(name)}")

    def wait_until(self, ready: Callable[[], bool], what: str, timeout_s: float) -> None:
        """An `OSError` from `ready` means not yet. `what` completes "waiting for ..."."""
        deadline = time.monotonic() + timeout_s
        while True:
            self.check()
            with contextlib.suppress(OSError):
                if ready():
                    return
            if time.monotonic() > deadline:
                named = [name for name in self._services if name.lower() in what.lower()] or list(self._services)
                tails = "\n".join(map(self._tail, named))
                raise HourscoreError(f"Gave up waiting for {what} after {timeout_s:g} s. {tails}")
            time.sleep(4 * _POLL_S)

    def _tail(self, name: str) -> str:
        with self.log(name).open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
            return f"The end of {self.log(name)}:\n{log.read().decode(errors='replace').rstrip()}"

"""Apache Hadoop's own daemons, on this machine's loopback interface."""

import contextlib
import getpass
import http.client
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hourscore.jvm import java, spark_jars
from hourscore.stack.hadoop_jars import hadoop_jars
from hourscore.stack.hadoop_settings import LOOPBACK, Layout, own_settings, write_configuration
from hourscore.stack.processes import Services
from lakestore import HourscoreError
from spark_jobs.submission import LIGHT_JVM

_START_TIMEOUT_S = 180
_MAIN_CLASSES = {
    "namenode": "hdfs.server.namenode.NameNode",
    "datanode": "hdfs.server.datanode.DataNode",
    "resourcemanager": "yarn.server.resourcemanager.ResourceManager",
    "nodemanager": "yarn.server.nodemanager.NodeManager",
    "dfs": "fs.FsShell",
    "dfsadmin": "hdfs.tools.DFSAdmin",
    "haadmin": "hdfs.tools.DFSHAAdmin",
}


@dataclass(frozen=True)
class Hadoop:
    """A running cluster. Its daemons are `namenode1`, `namenode2`, `datanode1`..., `resourcemanager`, `nodemanager`."""

    layout: Layout
    services: Services
    hdfs: str
    webhdfs: str
    yarn: str | None

    @property
    def conf_dir(self) -> Path:
        return self.layout.conf_dir

    @property
    def env(self) -> dict[str, str]:
        return {"HADOOP_CONF_DIR": str(self.conf_dir), "SPARK_LOCAL_IP": LOOPBACK}

    @property
    def spark_conf(self) -> dict[str, str]:
        """Settings that start a Spark application quickly on this YARN, whose containers share our disk."""
        return {
            "spark.yarn.jars": f"local:{spark_jars(os.environ)}/*",
            "spark.yarn.report.interval": "200ms",
            "spark.yarn.scheduler.initial-allocation.interval": "50ms",
            **{f"spark.{jvm}.extraJavaOptions": " ".join(LIGHT_JVM) for jvm in ("yarn.am", "driver", "executor")},
            "spark.executor.instances": "1",
            "spark.executor.cores": "2",
        }

    def command(self, tool: str, *arguments: str) -> list[str]:
        """The command line of `dfs`, `dfsadmin` or `haadmin`, as in `hdfs dfs -put`."""
        return [*_jvm(self.layout, tool, "WARN"), *arguments]

    def run(self, tool: str, *arguments: str) -> str:
        return _run(f"hdfs {tool} {' '.join(arguments)}", self.command(tool, *arguments))

    def active_namenode(self) -> str | None:
        return next((name for name in self.layout.namenodes if self._state(name) == "active"), None)

    def fail_over(self) -> None:
        """Makes the standby NameNode the active one. Nothing does so on its own, as there is no ZooKeeper."""
        self.services.wait_until(lambda: self._standby() is not None, "a standby namenode", _START_TIMEOUT_S)
        target = self._standby()
        (other,) = set(self.layout.namenodes) - {target}
        self.run("haadmin", "-failover", other, str(target))

    def wait_until_ready(self) -> None:
        """For after a restart too: a NameNode is active and out of safe mode, and the running workers have joined."""
        wait, running = self.services.wait_until, self.services.is_running
        for name in filter(running, self.layout.namenodes):
            wait(partial(self._has_datanodes, name), f"{name} to hear from every datanode", _START_TIMEOUT_S)
        if self.layout.ha and not self.active_namenode():
            self.fail_over()
        wait(self._is_writable, "a namenode to leave safe mode", _START_TIMEOUT_S)
        if self.yarn:
            wait(self._has_nodemanager, "the nodemanager to join the resourcemanager", _START_TIMEOUT_S)

    def _standby(self) -> str | None:
        """One that can take over: after a restart, it first waits in safe mode for the DataNodes' blocks."""
        standing_by = (name for name in self.layout.namenodes if self._state(name) == "standby")
        return next(filter(self._has_left_safe_mode, standing_by), None)

    def _has_left_safe_mode(self, namenode: str) -> bool:
        return self._bean(namenode, "NameNodeInfo").get("Safemode") == ""

    def _state(self, namenode: str) -> str | None:
        return self._bean(namenode, "NameNodeStatus").get("State")

    def _has_datanodes(self, namenode: str) -> bool:
        live = json.loads(self._bean(namenode, "NameNodeInfo").get("LiveNodes", "{}"))
        # A DataNode registers first, and can take blocks only after the heartbeat that tells its capacity.
        usable = {node["xferaddr"] for node in live.values() if node["capacity"] and node["lastContact"] < 3}
        running = filter(self.services.is_running, self.layout.datanodes)
        return self._state(namenode) in ("active", "standby") and usable >= {
            self.layout.address(name, "data") for name in running
        }

    def _is_writable(self) -> bool:
        active = self.active_namenode()
        return active is not None and self._has_left_safe_mode(active)

    def _has_nodemanager(self) -> bool:
        metrics = _get(self.layout.address("resourcemanager", "webapp"), "/ws/v1/cluster/metrics")
        return metrics.get("clusterMetrics", {}).get("totalMB", 0) > 0

    def _bean(self, namenode: str, name: str) -> dict[str, Any]:
        reply = _get(self.layout.address(namenode, "http"), f"/jmx?qry=Hadoop:service=NameNode,name={name}")
        return next(iter(reply.get("beans", [])), {})


def start_hadoop(
    folder: Path,
    services: Services,
    *,
    yarn: bool,
    ha: bool = False,
    datanodes: int = 2,
    hdfs_site: Mapping[str, str] | None = None,
) -> Hadoop:
    """Returns once the cluster can be used. Data and ports are kept in `folder` for the next start."""
    layout = Layout(folder.resolve(), ha, datanodes)
    write_configuration(layout, hdfs_site or {})
    hadoop = Hadoop(
        layout,
        services,
        hdfs=f"hdfs://{layout.authority('rpc')}",
        webhdfs=f"webhdfs://{layout.authority('http')}",
        yarn=f"http://{layout.address('resourcemanager', 'webapp')}" if yarn else None,
    )
    # Containers find Java by JAVA_HOME alone.
    env = {
        **hadoop.env,
        "JAVA_HOME": str(Path(java(os.environ)).resolve().parents[1]),
        "HADOOP_USER_NAME": getpass.getuser(),
    }
    _format(layout)
    for name in [*layout.namenodes, *layout.datanodes, *(["resourcemanager", "nodemanager"] if yarn else [])]:
        services.start(name, _daemon(layout, name), env)
    hadoop.wait_until_ready()
    return hadoop


def _format(layout: Layout) -> None:
    first, *others = (layout.folder / name for name in layout.namenodes)
    if not (first / "current").exists():
        _run("Formatting HDFS", [*_daemon(layout, first.name), "-format", "-nonInteractive"])
    for other in others:
        if not other.exists():
            shutil.copytree(first, other)


def _daemon(layout: Layout, name: str) -> list[str]:
    kind = name.rstrip("0123456789")
    own = own_settings(layout, name) if kind != name else {}
    return [*_jvm(layout, kind, "INFO"), *(f"-D{key}={value}" for key, value in own.items())]


def _jvm(layout: Layout, kind: str, log_level: str) -> list[str]:
    return [
        java(os.environ),
        *LIGHT_JVM,
        "-Xms64m",
        "-Xmx512m",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-Djava.net.preferIPv4Stack=true",
        # Without Hadoop's native library, the NodeManager starts one chmod per file of an archive.
        *(["-Djdk.lang.Process.launchMechanism=vfork"] if sys.platform == "linux" else []),
        f"-Dhadoop.home.dir={layout.folder}",
        f"-Dhadoop.log.level={log_level}",
        f"-Djava.io.tmpdir={layout.folder / 'tmp'}",
        "-cp",
        os.pathsep.join(map(str, [layout.conf_dir, layout.resources, hadoop_jars() / "*"])),
        f"org.apache.hadoop.{_MAIN_CLASSES[kind]}",
    ]


def _run(what: str, argv: list[str]) -> str:
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_START_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise HourscoreError(f"{what} did not end in {_START_TIMEOUT_S} s. Check that HDFS is running.") from None
    if result.returncode:
        raise HourscoreError(f"{what} failed:\n{(result.stdout + result.stderr)[-3000:]}")
    return result.stdout


def _get(address: str, path: str) -> dict[str, Any]:
    """Empty while the daemon is down or starting."""
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=5)) as connection:
            connection.request("GET", path, headers={"Accept": "application/json"})
            return json.load(connection.getresponse())
    except OSError, ValueError, http.client.HTTPException:
        return {}

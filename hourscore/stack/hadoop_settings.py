"""The configuration folder of a one-machine Hadoop cluster: loopback only, and quick to start and to recover."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from hourscore.stack.processes import MARK, free_port
from lakestore import HourscoreError

LOOPBACK = "127.0.0.1"
NAME_SERVICE = "hourscore"

_LOGGING = """\
log4j.rootLogger=${hadoop.log.level},console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
log4j.logger.org.apache.hadoop.hdfs.server.datanode.DataNode.clienttrace=WARN
log4j.logger.org.apache.hadoop.hdfs.StateChange=WARN
"""


@dataclass(frozen=True)
class Layout:
    """Which daemons a folder holds, and where they listen. A daemon's name is also its name in `Services`."""

    folder: Path
    ha: bool
    datanode_count: int

    @property
    def conf_dir(self) -> Path:
        return self.folder / "conf"

    @property
    def resources(self) -> Path:
        """On the daemons' class path but not on Spark's."""
        return self.folder / "resources"

    @property
    def namenodes(self) -> list[str]:
        return ["namenode1", "namenode2"] if self.ha else ["namenode1"]

    @property
    def datanodes(self) -> list[str]:
        return [f"datanode{number + 1}" for number in range(self.datanode_count)]

    def address(self, daemon: str, purpose: str) -> str:
        """Chosen once per folder, because URIs in pipeline files and stored state must outlive a restart."""
        record = self.folder / "ports.json"
        ports = json.loads(record.read_text()) if record.exists() else {}
        key = f"{daemon}.{purpose}"
        if key not in ports:
            while (port := free_port()) in ports.values():
                pass
            ports[key] = port
            draft = record.with_suffix(".new")
            draft.write_text(json.dumps(ports, indent=2))
            draft.replace(record)
        return f"{LOOPBACK}:{ports[key]}"

    def authority(self, purpose: str) -> str:
        return NAME_SERVICE if self.ha else self.address("namenode1", purpose)


def write_configuration(layout: Layout, overrides: Mapping[str, str]) -> None:
    if (layout.folder / "namenode1/current").exists() and (layout.folder / "edits").exists() != layout.ha:
        raise HourscoreError(f"The HDFS in {layout.folder} has another number of NameNodes. Use a new folder.")
    # The Maven jars lack HDFS's web pages, and its servers, which WebHDFS needs, do not start without the folders.
    pages = [layout.resources / "webapps" / name for name in ("hdfs", "datanode")]
    for folder in (layout.conf_dir, layout.folder / "tmp", *pages):
        folder.mkdir(parents=True, exist_ok=True)
    (layout.resources / "log4j.properties").write_text(_LOGGING)
    write_site_file(layout.conf_dir / "core-site.xml", _core(layout))
    write_site_file(layout.conf_dir / "hdfs-site.xml", {**_hdfs(layout), **overrides})
    write_site_file(layout.conf_dir / "yarn-site.xml", _yarn(layout))
    write_site_file(layout.conf_dir / "capacity-scheduler.xml", _SCHEDULER)


def write_site_file(path: Path, settings: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def own_settings(layout: Layout, daemon: str) -> dict[str, str]:
    """What differs between two daemons of one kind, and so cannot be in the shared files."""
    data = (layout.folder / daemon).as_uri()
    if daemon in layout.namenodes:
        return {"dfs.namenode.name.dir": data, **({"dfs.ha.namenode.id": daemon} if layout.ha else {})}
    return {
        "dfs.datanode.data.dir": str(layout.folder / daemon),
        "dfs.datanode.address": layout.address(daemon, "data"),
        **{f"dfs.datanode.{purpose}.address": layout.address(daemon, purpose) for purpose in ("ipc", "http", "https")},
    }


def _core(layout: Layout) -> dict[str, object]:
    return {
        "fs.defaultFS": f"hdfs://{layout.authority('rpc')}",
        "hadoop.tmp.dir": layout.folder / "tmp",
        "ipc.client.connect.retry.interval": 200,
        # Also the size of the packets that a DataNode sends. Each costs the reader a call.
        "io.file.buffer.size": 1 << 20,
    }


def _hdfs(layout: Layout) -> dict[str, object]:
    settings: dict[str, object] = {
        "dfs.replication": min(2, layout.datanode_count),
        "dfs.datanode.hostname": LOOPBACK,
        "dfs.namenode.datanode.registration.ip-hostname-check": "false",
        "dfs.namenode.safemode.extension": 0,
        # Otherwise a close that overtakes the DataNode's report sleeps for half a second.
        # This takes effect only with two replicas, which is why two DataNodes are the default.
        "dfs.namenode.file.close.num-committed-allowed": 1,
        # A silent DataNode is avoided after 3 s, and dead after 11 s.
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.heartbeat.recheck-interval": 500,
        "dfs.namenode.stale.datanode.interval": 3000,
        "dfs.namenode.avoid.read.stale.datanode": "true",
        "dfs.namenode.avoid.write.stale.datanode": "true",
        "dfs.namenode.redundancy.considerLoad": "false",
        # There is no spare DataNode to put in a lost one's place.
        "dfs.client.block.write.replace-datanode-on-failure.policy": "NEVER",
        "dfs.client.failover.sleep.max.millis": 2000,
        "dfs.datanode.scan.period.hours": -1,
    }
    for namenode in layout.namenodes:
        suffix = f".{NAME_SERVICE}.{namenode}" if layout.ha else ""
        for purpose in ("rpc", "http", "https"):
            settings[f"dfs.namenode.{purpose}-address{suffix}"] = layout.address(namenode, purpose)
    if layout.ha:
        settings |= {
            "dfs.nameservices": NAME_SERVICE,
            f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(layout.namenodes),
            f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
            "dfs.namenode.shared.edits.dir": (layout.folder / "edits").as_uri(),
            "dfs.ha.tail-edits.period": 1,
            # On one machine, a NameNode that refuses connections is dead and needs no fencing.
            "dfs.ha.fencing.methods": "shell(true)",
        }
    return settings


def _yarn(layout: Layout) -> dict[str, object]:
    listeners = {
        "resourcemanager": ("", "scheduler.", "resource-tracker.", "admin.", "webapp."),
        "nodemanager": ("", "localizer.", "webapp."),
    }
    return {
        **{
            f"yarn.{daemon}.{purpose}address": layout.address(daemon, purpose.rstrip(".") or "rpc")
            for daemon, purposes in listeners.items()
            for purpose in purposes
        },
        "yarn.resourcemanager.hostname": LOOPBACK,
        "yarn.nodemanager.hostname": LOOPBACK,
        "yarn.nodemanager.local-dirs": layout.folder / "nodemanager",
        "yarn.nodemanager.log-dirs": layout.folder / "containers",
        # Containers start from an empty environment. The mark is how `Services` finds them.
        "yarn.nodemanager.env-whitelist": f"JAVA_HOME,HADOOP_CONF_DIR,PATH,LANG,TZ,SPARK_LOCAL_IP,{MARK}",
        "yarn.nodemanager.resource.memory-mb": 16384,
        "yarn.nodemanager.resource.cpu-vcores": 64,
        "yarn.scheduler.maximum-allocation-mb": 16384,
        "yarn.scheduler.maximum-allocation-vcores": 64,
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.nodemanager.container-monitor.enabled": "false",
        "yarn.nodemanager.pmem-check-enabled": "false",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        "yarn.nodemanager.localizer.cache.target-size-mb": 8192,
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
    }


_SCHEDULER = {
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
    "yarn.scheduler.capacity.node-locality-delay": -1,
}

"""Spark on the real YARN, with the packed environment."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pytest

import lakestore
from hourscore.jvm import spark_jars
from hourscore.packing import pack_environment
from hourscore.stack.hadoop import Hadoop
from hourscore.stack.hadoop_settings import write_site_file
from hourscore.stack.processes import Services, free_port
from hourscore.yarn import kill_tagged
from lakestore import HourscoreError

JOB = """
import json, sys, time
import pyspark
import lakestore

def describe(_):
    lakestore.write_bytes(arguments[1], json.dumps([driver, sys.executable, lakestore.__file__]).encode())
    time.sleep(float(arguments[2]))

arguments, driver = sys.argv, sys.executable
with pyspark.SparkContext() as spark:
    spark.parallelize([0], 1).foreach(describe)
"""

SELF_INSPECTION = """
import bz2, ctypes, importlib.util, json, lzma, sqlite3, ssl, sys, zoneinfo
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(args[1]))
import ai_edge_litert.interpreter, hdfs, hdfs_native, pyarrow.parquet, tensorflow
import hourscore, lakestore.documents, model_registry, spark_jobs
assert tensorflow.reduce_sum([1, 2]) == 3
print(json.dumps({
    "path": sys.path,
    "mapped": sorted({line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if " /" in line}),
    "compiled": [name for name in map(str, compiled) if name.endswith(".py")],
    "airflow": importlib.util.find_spec("airflow") is not None,
}))
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The packed environment, unpacked with other file times."""
    folder = tmp_path_factory.mktemp("packed").resolve()
    archive, root = folder / "environment.tar.gz", folder / "some where"
    pack_environment(archive)
    root.mkdir()
    subprocess.run(["tar", "--touch", "-xf", archive, "-C", root], check=True)
    archive.unlink()
    yield root
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def archive(root: Path, hadoop: Hadoop) -> str:
    """The part of it that the job imports, on HDFS. This NodeManager takes over a minute to unpack the whole."""
    needed = [f"packages/{name}" for name in ("lakestore", "hdfs_native", "typing_extensions.py")]
    location = f"{hadoop.hdfs}/environment.tar"
    lakestore.write_bytes(location, subprocess.check_output(["tar", "-c", "bin", "lib", *needed], cwd=root))
    return location


@pytest.mark.long
def test_the_packed_python_loads_only_its_own_files_and_glibc(root: Path) -> None:
    seen = json.loads(subprocess.check_output([root / "bin/python", "-P", "-c", SELF_INSPECTION], env={}, cwd=root))
    assert [entry for entry in seen["path"] if not entry.startswith(str(root))] == []
    foreign = [path for path in seen["mapped"] if not path.startswith(str(root))]
    glibc = r".*/(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv)\.so\.\d|locale/.*|gconv/.*)"
    assert [path for path in foreign if not re.fullmatch(glibc, path)] == []
    assert (seen["compiled"], seen["airflow"]) == ([], False)
    assert not list(root.rglob("*.jar"))


def submit(services: Services, hadoop: Hadoop, name: str, conf: dict[str, str], *arguments: str) -> None:
    script = services.log_dir / "job.py"
    script.write_text(JOB)
    conf = {**hadoop.spark_conf, "spark.master": "yarn", "spark.yarn.maxAppAttempts": "1", **conf}
    launcher = spark_jars(os.environ).with_name("bin") / "spark-submit"
    argv = [str(launcher), *(f"--conf={key}={value}" for key, value in conf.items()), str(script), *arguments]
    services.start(name, argv, {"SPARK_HOME": str(launcher.parents[1])})


def applications(hadoop: Hadoop, tag: str) -> list[dict[str, Any]]:
    with urllib.request.urlopen(f"{hadoop.yarn}/ws/v1/cluster/apps?applicationTags={tag}") as response:
        return (json.load(response)["apps"] or {}).get("app", [])


@pytest.mark.long
@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_spark_runs_in_the_packed_environment(hadoop: Hadoop, archive: str, tmp_path: Path, mode: str) -> None:
    result = f"{hadoop.hdfs}/{mode}.json"
    conf = {
        "spark.submit.deployMode": mode,
        "spark.yarn.tags": mode,
        "spark.yarn.dist.archives": f"{archive}#environment",
        "spark.pyspark.python": "./environment/bin/python",
        **({"spark.pyspark.driver.python": sys.executable} if mode == "client" else {}),
    }
    with Services(tmp_path) as services:
        submit(services, hadoop, "spark", conf, result, "0")
        services.wait_until(lambda: lakestore.exists(result), "spark", 300)
        hadoop.services.wait_until(lambda: not services.is_running("spark"), "the end of the job", 60)
    driver, executor, library = json.loads(lakestore.read_bytes(result))
    node = str(hadoop.layout.folder / "nodemanager")
    assert [path.startswith(node) for path in (driver, executor, library)] == [mode == "cluster", True, True]
    assert [application["finalStatus"] for application in applications(hadoop, mode)] == ["SUCCEEDED"]


@pytest.mark.timed
def test_an_orphaned_application_listens_on_loopback_and_ends_by_its_tag(hadoop: Hadoop, tmp_path: Path) -> None:
    conf = {"spark.submit.deployMode": "cluster", "spark.yarn.tags": "Risk-T10", "spark.pyspark.python": sys.executable}
    with Services(tmp_path) as services:
        submit(services, hadoop, "spark", conf, started := f"{hadoop.hdfs}/started", "600")
        services.wait_until(lambda: lakestore.exists(started), "spark", 120)
        services.kill("spark")

    names = [*hadoop.layout.namenodes, *hadoop.layout.datanodes, "resourcemanager", "nodemanager"]
    daemons = [psutil.Process(hadoop.services.pid(name)) for name in names]
    containers = hadoop.services.processes("nodemanager") - set(daemons)
    assert any("pyspark.daemon" in process.cmdline() for process in containers)
    listeners = [
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for process in [*daemons, *containers]
        for connection in process.net_connections()
        if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE) and not connection.raddr
    ]
    assert len(listeners) > 20
    assert [address for address in listeners if not address.is_loopback] == []

    assert kill_tagged("Risk-T1", hadoop.env) == []
    (application,) = applications(hadoop, "risk-t10")
    assert application["state"] == "RUNNING"
    began = time.monotonic()
    assert kill_tagged("Risk-T10", hadoop.env) == [application["id"]]
    assert applications(hadoop, "risk-t10")[0]["state"] == "KILLED"
    hadoop.services.wait_until(lambda: len(hadoop.services.processes("nodemanager")) == 1, "the containers' end", 15)
    assert time.monotonic() - began < 15


def test_killing_fails_clearly_without_a_tag_or_a_resourcemanager(tmp_path: Path) -> None:
    write_site_file(tmp_path / "yarn-site.xml", {"yarn.resourcemanager.address": f"127.0.0.1:{free_port()}"})
    env = {"HADOOP_CONF_DIR": str(tmp_path)}
    with pytest.raises(HourscoreError, match="not a YARN tag"):
        kill_tagged("", env)
    with pytest.raises(HourscoreError, match="did not answer in time"):
        kill_tagged("tag", env, timeout_s=2)

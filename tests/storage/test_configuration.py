from collections.abc import Callable
from pathlib import Path

import pytest

import lakestore
from hourscore.stack.hadoop import Hadoop
from hourscore.stack.hadoop_settings import write_site_file
from lakestore.hadoop_conf import HadoopConf


def test_hadoops_own_shell_sees_the_same_files(hadoop: Hadoop, tmp_path: Path) -> None:
    (tmp_path / "theirs").write_text("from put")
    hadoop.run("dfs", "-put", str(tmp_path / "theirs"), "/theirs")
    for scheme in ("hdfs", "webhdfs"):
        assert lakestore.read_bytes(f"{scheme}:///theirs") == b"from put"
        lakestore.write_bytes(f"{scheme}:///{scheme} 1%41+é", scheme.encode())
    assert hadoop.run("dfs", "-cat", "/*1%41+*") == "hdfswebhdfs"


def test_includes_variables_and_default_ports_are_honoured(tmp_path: Path) -> None:
    write_site_file(tmp_path / "hosts.xml", {"first": "nn1.invalid", "fs.defaultFS": "hdfs://prod"})
    (tmp_path / "core-site.xml").write_text(
        '<configuration xmlns:xi="http://www.w3.org/2001/XInclude"><xi:include href="hosts.xml"/></configuration>'
    )
    addresses = {"dfs.namenode.rpc-address.prod.a": "${first}:1", "dfs.namenode.rpc-address.prod.b": "nn2.invalid:2"}
    write_site_file(tmp_path / "hdfs-site.xml", {"dfs.ha.namenodes.prod": "a, b", **addresses})
    conf = HadoopConf.read(str(tmp_path))
    assert conf.namenodes("hdfs", conf.authority("hdfs", "")) == ["nn1.invalid:1", "nn2.invalid:2"]
    assert conf.namenodes("swebhdfs", "other.invalid") == ["other.invalid:9871"]
    with pytest.raises(OSError, match=r"no dfs\.namenode\.http-address\.prod\.a"):
        conf.namenodes("webhdfs", "prod")


def test_a_uri_without_a_host_needs_a_default(configure: Callable[..., None]) -> None:
    configure({})
    with pytest.raises(OSError, match="names no cluster"):
        lakestore.exists("hdfs:///file")

from pathlib import Path

import psutil
import pytest

import lakestore
from hourscore.stack.hadoop import start_hadoop
from hourscore.stack.processes import Services


def test_data_and_addresses_survive_a_restart(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    folder = tmp_path / "a cluster"
    with Services(folder / "logs") as services:
        first = start_hadoop(folder, services, yarn=False)
        monkeypatch.setenv("HADOOP_CONF_DIR", str(first.conf_dir))
        lakestore.write_bytes(f"{first.hdfs}/kept", b"contents")
        pids = [services.pid("namenode1"), services.pid("datanode1")]
    assert not any(map(psutil.pid_exists, pids))

    with Services(folder / "logs") as services:
        with pytest.raises(lakestore.HourscoreError, match="another number of NameNodes"):
            start_hadoop(folder, services, yarn=False, ha=True)
        second = start_hadoop(folder, services, yarn=False)
        assert (second.hdfs, second.webhdfs, second.yarn) == (first.hdfs, first.webhdfs, None)
        for uri in (second.hdfs, second.webhdfs, "hdfs://", "webhdfs://"):
            assert lakestore.read_bytes(f"{uri}/kept") == b"contents"

import uuid
from collections.abc import Callable
from pathlib import Path

import pytest

import lakestore
from hourscore.stack.hadoop import Hadoop
from hourscore.stack.hadoop_settings import write_site_file
from lakestore.hadoop_conf import HadoopConf


@pytest.fixture(params=["file", "hdfs", "webhdfs", "swebhdfs"])
def root(request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    """An empty folder on each back end."""
    if request.param == "file":
        return str(tmp_path)
    hadoop: Hadoop = request.getfixturevalue("hadoop")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(hadoop.conf_dir / "certificate.pem"))
    location = f"{request.param}://{lakestore.split(hadoop.hdfs)[1]}/tests/{uuid.uuid4().hex}"
    lakestore.make_dirs(location)
    return location


@pytest.fixture
def configure(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., None]:
    """Points HADOOP_CONF_DIR at a new folder with these settings, on top of a cluster's if one is given."""

    def write(settings: dict[str, object], cluster: Hadoop | None = None) -> None:
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        base = HadoopConf.read(str(cluster.conf_dir)).settings if cluster else {}
        write_site_file(folder / "hdfs-site.xml", {**base, **settings})
        monkeypatch.setenv("HADOOP_CONF_DIR", str(folder))

    return write

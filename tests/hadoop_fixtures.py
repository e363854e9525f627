"""One real cluster for the whole session: two NameNodes, two DataNodes, YARN, and TLS beside plain HTTP."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from hourscore.jvm import java
from hourscore.stack.hadoop import Hadoop, start_hadoop
from hourscore.stack.hadoop_settings import write_site_file
from hourscore.stack.processes import Services


@pytest.fixture(scope="session")
def hadoop(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Hadoop]:
    """Sets `hadoop.env` in this process. Its certificate is `conf_dir / "certificate.pem"`.

    A test that stops a daemon restarts it, and calls `wait_until_ready`.
    """
    folder = tmp_path_factory.mktemp("hadoop")
    _make_certificate(folder / "conf")
    with Services(folder / "logs") as services, pytest.MonkeyPatch.context() as patch:
        tls = {"dfs.http.policy": "HTTP_AND_HTTPS"}
        cluster = start_hadoop(folder, services, yarn=True, ha=True, datanodes=2, hdfs_site=tls)
        for name, value in cluster.env.items():
            patch.setenv(name, value)
        yield cluster


def _make_certificate(conf_dir: Path) -> None:
    conf_dir.mkdir()
    keystore, password = conf_dir / "keystore.p12", secrets.token_hex()
    keytool = [Path(java(os.environ)).resolve().with_name("keytool"), "-keystore", keystore, "-storepass", password]
    for arguments in (
        ["-genkeypair", "-keyalg", "RSA", "-dname", "CN=localhost", "-ext", "SAN=dns:localhost,ip:127.0.0.1"],
        ["-exportcert", "-rfc", "-file", conf_dir / "certificate.pem"],
    ):
        subprocess.run([*keytool, *arguments], check=True, capture_output=True)
    store = {"location": keystore, "type": "pkcs12", "password": password, "keypassword": password}
    write_site_file(conf_dir / "ssl-server.xml", {f"ssl.server.keystore.{key}": value for key, value in store.items()})

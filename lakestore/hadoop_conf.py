"""What the files in HADOOP_CONF_DIR say about a cluster."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementInclude, ElementTree

_PURPOSES = {"hdfs": "rpc", "webhdfs": "http", "swebhdfs": "https"}
_DEFAULT_PORTS = {"hdfs": 8020, "webhdfs": 9870, "swebhdfs": 9871}
_VARIABLE = re.compile(r"\$\{([^}$\s]+)\}")


@dataclass(frozen=True)
class HadoopConf:
    settings: dict[str, str]

    @classmethod
    def read(cls, folder: str | None) -> HadoopConf:
        settings: dict[str, str] = {}
        for name in ("core-site.xml", "hdfs-site.xml"):
            if folder and (path := Path(folder, name)).exists():
                settings |= _read_site_file(path)
        return cls({name: _expand(value, settings) for name, value in settings.items()})

    @property
    def timeout_s(self) -> float:
        """How long a server may stay silent."""
        return self._seconds("hourscore.hdfs.timeout.seconds", 20)

    @property
    def retry_s(self) -> float:
        """How long an operation is tried again after its first failure."""
        return self._seconds("hourscore.hdfs.retry.seconds", 60)

    @property
    def kerberos(self) -> bool:
        return self.settings.get("hadoop.security.authentication", "simple").lower() == "kerberos"

    def permission(self, mode: int) -> int:
        umask = self.settings.get("fs.permissions.umask-mode", "022")
        if not re.fullmatch("[0-7]{1,4}", umask):
            raise OSError(f"fs.permissions.umask-mode is {umask!r}. Write it in octal, such as 022.")
        return mode & ~int(umask, 8)

    def authority(self, scheme: str, authority: str) -> str:
        """`authority`, or what fs.defaultFS implies for a URI that has none."""
        if authority:
            return authority
        default = urlsplit(self.settings.get("fs.defaultFS", ""))
        if default.scheme == scheme or (default.scheme == "hdfs" and self._ids(default.netloc)):
            return default.netloc
        if default.scheme == "hdfs" and (address := self.settings.get(f"dfs.namenode.{_PURPOSES[scheme]}-address")):
            return address.replace("0.0.0.0", default.hostname or "")
        raise OSError(f"{scheme}:/// names no cluster. Add a host, or set HADOOP_CONF_DIR so that fs.defaultFS does.")

    def namenodes(self, scheme: str, authority: str) -> list[str]:
        """`host:port` of each NameNode behind a name service or a host."""
        key = f"dfs.namenode.{_PURPOSES[scheme]}-address.{authority}"
        if keys := [f"{key}.{namenode}" for namenode in self._ids(authority)]:
            if missing := [key for key in keys if key not in self.settings]:
                raise OSError(f"The name service {authority} has no {missing[0]}. Add it to hdfs-site.xml.")
            return [self.settings[key] for key in keys]
        address = self.settings.get(key, authority)
        return [address if re.search(r":\d+$", address) else f"{address}:{_DEFAULT_PORTS[scheme]}"]

    def _ids(self, name_service: str) -> list[str]:
        return self.settings.get(f"dfs.ha.namenodes.{name_service}", "").replace(",", " ").split()

    def _seconds(self, name: str, default: float) -> float:
        text = self.settings.get(name, str(default))
        if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
            raise OSError(f"{name} is {text!r}. Set it to a positive number in hdfs-site.xml.")
        return float(text)


def _read_site_file(path: Path) -> dict[str, str]:
    try:
        root = ElementTree.parse(path).getroot()
        ElementInclude.include(root, base_url=str(path))
    except (SyntaxError, OSError) as error:
        raise OSError(f"{path} cannot be read: {error}. Correct it, or change HADOOP_CONF_DIR.") from error
    pairs = ((entry.findtext("name"), entry.findtext("value")) for entry in root.iter("property"))
    return {name.strip(): value.strip() for name, value in pairs if name and value}


def _expand(value: str, settings: dict[str, str]) -> str:
    """Hadoop's `${other.key}` and `${env.NAME}`, to the same depth."""

    def look_up(match: re.Match[str]) -> str:
        name = match[1]
        return os.environ.get(name[4:], match[0]) if name.startswith("env.") else settings.get(name, match[0])

    for _ in range(20):
        if "${" not in value:
            break
        value = _VARIABLE.sub(look_up, value)
    return value

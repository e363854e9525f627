"""Locations: an absolute local path, or a URI. They are never percent-encoded, so any folder name is itself."""

import posixpath
import re
from pathlib import Path

REMOTE_SCHEMES = ("hdfs", "webhdfs", "swebhdfs")
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", re.DOTALL)


def split(location: str) -> tuple[str, str, str]:
    """Scheme, authority and path."""
    if match := _URI.fullmatch(location):
        return match[1].lower(), match[2], match[3] or "/"
    return "file", "", location


def resolve(location: str, base: Path) -> str:
    """The one spelling of what a user typed, with a plain path taken from `base`."""
    scheme, authority, path = split(location)
    if scheme == "file" and authority in ("", "localhost"):
        return posixpath.normpath(base / Path(path).expanduser())
    if scheme not in REMOTE_SCHEMES:
        raise ValueError("a path must be plain, file:///, hdfs://, webhdfs:// or swebhdfs://")
    if "@" in authority:
        raise ValueError("a path must not hold a user or password; set HADOOP_USER_NAME or use Kerberos")
    return f"{scheme}://{authority}{posixpath.normpath('/' + path.lstrip('/'))}"


def join(location: str, *names: str) -> str:
    return "/".join([location.removesuffix("/"), *names])


def parent(location: str) -> str:
    path = split(location)[2]
    return location.removesuffix(path) + posixpath.dirname(path)


def basename(location: str) -> str:
    return location.rpartition("/")[2]


def contains(outer: str, inner: str) -> bool:
    return join(inner, "").startswith(join(outer, ""))


def is_being_copied(name: str) -> bool:
    """`hdfs dfs -put` writes each file under such a name first."""
    return name.endswith("._COPYING_")

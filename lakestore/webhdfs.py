"""A NameNode's REST interface, through the `hdfs` package."""

import contextlib
import errno
import logging
import os
import posixpath
import uuid
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import hdfs
import requests

from lakestore.hadoop_conf import HadoopConf
from lakestore.namenode import SMALL_FILE_BYTES, NoSpaceError, Ranges, UnavailableError, from_java
from lakestore.store import Entry

_CHUNK_BYTES = 1 << 18
logging.getLogger("hdfs.client").setLevel(logging.WARNING)


class WebNameNode:
    """Calls the client's one-request methods: its public ones cannot ask for rename2 or refuse to make parents."""

    def __init__(self, address: str, conf: HadoopConf, *, tls: bool) -> None:
        self.address = address
        self._conf = conf
        self._has_verified_rename = False
        url = f"{'https' if tls else 'http'}://{address}"
        if conf.kerberos:
            try:
                from hdfs.ext.kerberos import KerberosClient
            except ImportError as error:
                raise OSError("WebHDFS with Kerberos needs a package: pip install requests-kerberos") from error
            self._client = KerberosClient(url, timeout=conf.timeout_s)
        else:
            self._client = hdfs.InsecureClient(url, user=os.environ.get("HADOOP_USER_NAME"), timeout=conf.timeout_s)
        # The client would take a name such as #LATEST for a pattern.
        self._client.resolve = posixpath.normpath

    def stat(self, path: str) -> Entry:
        with self._errors(path):
            return _entry(posixpath.basename(path), self._client._get_file_status(path).json()["FileStatus"])

    def list_dir(self, path: str) -> list[Entry]:
        with self._errors(path):
            statuses = self._client._list_status(path).json()["FileStatuses"]["FileStatus"]
        return [_entry(status["pathSuffix"], status) for status in statuses]

    def open(self, path: str, size: int | None) -> bytes | Ranges:
        if size is None or size <= SMALL_FILE_BYTES:
            with self._errors(path), self._client._open(path, length=SMALL_FILE_BYTES + 1) as response:
                head: bytes = response.content
            if len(head) <= SMALL_FILE_BYTES:
                return head
        entry = self.stat(path)
        return Ranges(entry, partial(self._fill, path, entry))

    def _fill(self, path: str, entry: Entry, offset: int, buffer: memoryview) -> None:
        filled = 0
        with self._errors(path), self._client._open(path, offset=offset, length=len(buffer)) as response:
            for chunk in response.iter_content(_CHUNK_BYTES):
                buffer[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
        # Every request finds the file by its name anew, and the name may now be another file's.
        if filled < len(buffer) or self.stat(path) != entry:
            raise UnavailableError("the read was cut short, or the file changed")

    def create(self, path: str, contents: IO[bytes]) -> None:
        self._verify_rename_support(path)
        try:
            with self._errors(path):
                redirect = self._client._create(path, overwrite="false", createparent="false", **self._mode(0o666))
        except UnavailableError as error:
            # The message is the same whether the DataNodes are full or none is running.
            if "Failed to find datanode" in str(error) and self._has_live_datanodes():
                raise NoSpaceError(str(error)) from None
            raise
        with self._errors(path):
            chunks = iter(partial(contents.read, _CHUNK_BYTES), b"")
            if not (response := self._client._request("PUT", redirect.headers["location"], data=chunks)):
                raise hdfs.client._to_error(response)

    def _has_live_datanodes(self) -> bool:
        """False also if the server lacks GETSTATUS."""
        with self._errors("/"):
            response = self._client._request("GET", f"{self._client.url}/webhdfs/v1/", params={"op": "GETSTATUS"})
            return response.ok and response.json()["FsStatus"]["capacity"] > 0

    def make_dirs(self, path: str) -> None:
        with self._errors(path):
            is_created = self._client._mkdirs(path, **self._mode(0o777)).json()["boolean"]
        if not is_created:
            raise OSError(errno.EIO, "MKDIRS returned false", path)

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        self._verify_rename_support(source)
        self._send_rename(source, target, "OVERWRITE" if overwrite else "NONE")

    def _verify_rename_support(self, path: str) -> None:
        """Before the first write, rename a nonexistent sibling of `path`, which changes nothing on any server."""
        if self._has_verified_rename:
            return
        probe = posixpath.join(posixpath.dirname(path), f".probe.{uuid.uuid4().hex}")
        try:
            self._send_rename(probe, f"{probe}.target", "NONE")
        except FileNotFoundError:
            pass
        except OSError as error:
            if error.filename:
                error.filename = path
            raise
        self._has_verified_rename = True

    def _send_rename(self, source: str, target: str, options: str) -> None:
        """rename2 returns an empty body or an exception. Only the plain rename returns a boolean."""
        with self._errors(source):
            response = self._client._rename(source, destination=target, renameoptions=options)
        if response.content.strip():
            self._has_verified_rename = False
            message = (
                f"{self.address} ignores renameoptions, as HttpFS does, so it cannot rename or replace atomically. "
                "Use it only for reading, and write through hdfs:// or a NameNode's own webhdfs:// address"
            )
            raise OSError(errno.ENOTSUP, message, source)

    def remove(self, path: str, recursive: bool) -> bool:
        with self._errors(path):
            return self._client._delete(path, recursive=recursive).json()["boolean"]

    def _mode(self, mode: int) -> dict[str, str]:
        return {"permission": f"{self._conf.permission(mode):o}"}

    @contextlib.contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except hdfs.HdfsError as error:
            if str(error.message).startswith("Authentication failure"):
                raise from_java("SecurityException", "Authentication failed", path) from None
            raise from_java(error.exception or "", str(error.message)[:1000], path) from None
        except requests.Timeout:
            raise UnavailableError(f"no answer in {self._conf.timeout_s:g} s") from None
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                message = f"The certificate is not trusted ({_root_cause(error)}). Name its CA in REQUESTS_CA_BUNDLE"
                raise OSError(errno.EPROTO, message, path) from None
            raise UnavailableError(_root_cause(error)) from None


def _root_cause(error: BaseException) -> str:
    """The socket's own words, from beneath the HTTP libraries' wrappers."""
    while type(error).__module__.startswith(("requests", "urllib3")) and (
        cause := error.__cause__ or error.__context__
    ):
        error = cause
    return str(error)


def _entry(name: str, status: dict[str, Any]) -> Entry:
    return Entry(name, status["length"], status["modificationTime"] * 1_000_000, status["type"] == "DIRECTORY")

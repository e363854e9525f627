"""HDFS as a `Store`, by either protocol: failover, retries, and operations that are safe to send twice."""

import contextlib
import errno
import io
import logging
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Sequence
from typing import IO, cast

from lakestore.hadoop_conf import HadoopConf
from lakestore.namenode import NameNode, NoSpaceError, Ranges, UnavailableError
from lakestore.remote_files import RangeReader, Upload
from lakestore.store import Entry

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.01
_PAUSE_WORTH_A_WARNING_S = 64 * _FIRST_PAUSE_S
_LONGEST_PAUSE_S = 2


def connect(scheme: str, authority: str, conf_dir: str | None) -> RemoteStore:
    conf = HadoopConf.read(conf_dir)
    authority = conf.authority(scheme, authority)
    addresses = conf.namenodes(scheme, authority)
    namenodes: list[NameNode]
    if scheme == "hdfs":
        from lakestore.rpc import RpcNameNode

        namenodes = [RpcNameNode(authority, address, conf) for address in addresses]
    else:
        from lakestore.webhdfs import WebNameNode

        namenodes = [WebNameNode(address, conf, tls=scheme == "swebhdfs") for address in addresses]
    return RemoteStore(f"{scheme}://{authority}", namenodes, conf.retry_s)


class RemoteStore:
    def __init__(self, uri: str, namenodes: Sequence[NameNode], retry_s: float) -> None:
        self._uri = uri
        self._namenodes = namenodes
        self._retry_s = retry_s
        self._active = 0

    def stat(self, path: str) -> Entry:
        return self._retry(path, lambda namenode: namenode.stat(path))

    def list_dir(self, path: str) -> list[Entry]:
        entries = self._retry(path, lambda namenode: namenode.list_dir(path))
        if entries and not entries[0].name:
            raise self._error(errno.ENOTDIR, path)
        return entries

    def open_read(self, path: str, size: int | None) -> IO[bytes]:
        first = self._retry(path, lambda namenode: namenode.open(path, size))
        if isinstance(first, bytes):
            return io.BytesIO(first)
        entry = first.entry
        current: Ranges | None = first

        def fill(namenode: NameNode, offset: int, buffer: memoryview) -> None:
            nonlocal current
            # After a failure the file is opened again, as its blocks may have moved.
            ranges, current = current or namenode.open(path, entry.size), None
            if isinstance(ranges, bytes) or ranges.entry != entry:
                raise OSError(errno.ESTALE, "The file changed while it was read. Read it again", path)
            ranges.fill(offset, buffer)
            current = ranges

        reader = RangeReader(entry.size, lambda *args: self._retry(path, lambda namenode: fill(namenode, *args)))
        return cast(IO[bytes], reader)

    def open_write(self, path: str) -> IO[bytes]:
        """Nothing is sent until the file is closed, so a missing parent or a taken name is reported then."""
        return cast(IO[bytes], Upload(lambda contents: self._upload(path, contents)))

    def _upload(self, path: str, contents: IO[bytes]) -> None:
        """Each attempt has a name of its own, so it can neither mistake a rival's file for its own nor meet a lease."""
        drafts = []

        def send(namenode: NameNode) -> None:
            drafts.append(posixpath.join(posixpath.dirname(path), f".upload.{uuid.uuid4().hex}"))
            contents.seek(0)
            try:
                namenode.create(drafts[-1], contents)
            except OSError as error:
                if error.filename:
                    error.filename = path
                raise

        try:
            self._retry(path, send)
            self.rename(drafts[-1], path, overwrite=False)
            drafts.pop()
        finally:
            with contextlib.suppress(OSError):
                for draft in drafts:
                    self._namenodes[self._active].remove(draft, False)

    def make_dirs(self, path: str) -> None:
        self._retry(path, lambda namenode: namenode.make_dirs(path))

    def rename(self, source: str, target: str, *, overwrite: bool) -> None:
        moving = self.stat(source)
        sent = 0

        def send(namenode: NameNode) -> None:
            nonlocal sent
            sent += 1
            # For a folder, "overwrite" replaces only an empty one, as POSIX does.
            namenode.rename(source, target, overwrite or moving.is_dir)

        try:
            self._retry(source, send)
        except (FileNotFoundError, FileExistsError) as error:
            # A reply may have been lost, and then the refusal can be the first request's own doing.
            if sent == 1 or self._holds(source, moving):
                raise
            if not self._holds(target, moving):
                raise OSError(
                    f"{self._uri} did not confirm the renaming of {source} to {target}, and both have changed since. "
                    "Run again."
                ) from error

    def _holds(self, path: str, entry: Entry) -> bool:
        """A rename keeps the size and the time of what it moves."""
        try:
            return self.stat(path)._replace(name=entry.name) == entry
        except FileNotFoundError:
            return False

    def remove(self, path: str, *, recursive: bool) -> None:
        # The result is false for a missing path too. Another client may create the path before `stat`, hence two tries.
        for _ in range(2):
            if self._retry(path, lambda namenode: namenode.remove(path, recursive)):
                return
            self.stat(path)
        raise OSError(errno.EIO, "DELETE returned false, and the path still exists", self._uri + path)

    def _error(self, code: int, path: str) -> OSError:
        return OSError(code, os.strerror(code), self._uri + path)

    def _retry[T](self, path: str, attempt: Callable[[NameNode], T]) -> T:
        failures: dict[str, UnavailableError] = {}
        give_up_at = None
        pause_s = _FIRST_PAUSE_S
        while True:
            first = self._active
            for step in range(len(self._namenodes)):
                index = (first + step) % len(self._namenodes)
                try:
                    result = attempt(self._namenodes[index])
                except UnavailableError as error:
                    failures[self._namenodes[index].address] = error
                    give_up_at = give_up_at or time.monotonic() + self._retry_s
                except OSError as error:
                    self._active = index
                    if error.filename:
                        error.filename = self._uri + error.filename
                    raise
                else:
                    self._active = index
                    return result
            causes = "; ".join(f"{address}: {error}" for address, error in failures.items())
            if give_up_at is None or time.monotonic() + pause_s > give_up_at:
                if any(isinstance(error, NoSpaceError) for error in failures.values()):
                    message = f"HDFS has no space for the write ({causes}). Check `hdfs dfsadmin -report`"
                    raise OSError(errno.ENOSPC, message, self._uri + path)
                raise OSError(
                    f"{self._uri}{path} is still unavailable after {self._retry_s:g} s of retries ({causes}). "
                    "Check that HDFS is running, and the address or HADOOP_CONF_DIR."
                )
            if pause_s == _PAUSE_WORTH_A_WARNING_S:
                log.warning("Retrying %s%s (%s)", self._uri, path, causes)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

"""A NameNode's own protocol, through hdfs-native, which needs no JVM."""

import errno
import os
import posixpath
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import IO

import hdfs_native

from lakestore.hadoop_conf import HadoopConf
from lakestore.namenode import SMALL_FILE_BYTES, Ranges, UnavailableError, from_java
from lakestore.store import Entry

_WRITE_BYTES = 4 << 20
_JAVA_ERROR = re.compile(r'(?:Fatal)?RPCError\("([^"]*)", "(.*?)(?:"\))?$')
_POOL_EXPIRY_S = 3.1
_last_read = (0, 0.0)


class RpcNameNode:
    def __init__(self, authority: str, address: str, conf: HadoopConf) -> None:
        self.address = address
        self._conf = conf
        # Delegation tokens are filed under a name service's name, so it is kept, but with only this NameNode in it.
        name_service = authority if conf.settings.get(f"dfs.ha.namenodes.{authority}") else None
        self._connect = partial(
            hdfs_native.Client,
            f"hdfs://{name_service or address}",
            {
                **conf.settings,
                f"dfs.ha.namenodes.{name_service}": "only",
                f"dfs.namenode.rpc-address.{name_service}.only": address,
                f"dfs.client.failover.proxy.provider.{name_service}": (
                    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
                ),
                "dfs.client.failover.max.attempts": "0",
                # Short enough to try other replicas before the call as a whole counts as silent.
                "dfs.client.socket-timeout": str(int(conf.timeout_s * 1000 / 3)),
            },
        )
        self._client: hdfs_native.Client | None = None

    def stat(self, path: str) -> Entry:
        return _entry(posixpath.basename(path), self._call(path, lambda client: client.get_file_info(path)))

    def list_dir(self, path: str) -> list[Entry]:
        entries: list[Entry] = []
        start = len(path.rstrip("/")) + 1

        def collect(client: hdfs_native.Client) -> None:
            entries.extend(_entry(status.path[start:], status) for status in client.list_status(path))

        self._call(path, collect, progress=entries.__len__)
        return entries

    def open(self, path: str, size: int | None) -> bytes | Ranges:
        reader = self._call(path, lambda client: client.read(path))
        fill = partial(self._fill, path, reader)
        if reader.size != size or reader.size > SMALL_FILE_BYTES:
            # hdfs-native leaves out a last block that no DataNode has reported yet, even of a closed file.
            if (entry := self.stat(path)).size != reader.size:
                raise UnavailableError("the file is being replaced, or its last block is not complete")
            if entry.size > SMALL_FILE_BYTES:
                return Ranges(entry, fill)
        if contents := bytearray(reader.size):
            fill(0, memoryview(contents))
        return bytes(contents)

    def _fill(self, path: str, reader: hdfs_native.FileReader, offset: int, buffer: memoryview) -> None:
        """Packet by packet: `read_range` copies everything twice into fresh memory, for more than twice the CPU."""
        filled = 0

        def copy(client: hdfs_native.Client) -> None:
            nonlocal filled
            for packet in reader.read_range_stream(offset, len(target)):
                target[filled : filled + len(packet)] = packet
                filled += len(packet)

        _outwait_inherited_connections()
        try:
            # Releasing the view keeps a call that was given up from writing into the buffer later.
            with buffer[:] as target:
                self._call(path, copy, progress=lambda: filled)
        finally:
            _note_read()
        if filled < len(buffer):
            raise UnavailableError("the read was cut short")

    def create(self, path: str, contents: IO[bytes]) -> None:
        options = hdfs_native.WriteOptions(permission=self._conf.permission(0o666), create_parent=False)
        # The raw writer, because its wrapper would go to the network, without a timeout, when it is collected.
        writer = self._call(path, lambda client: client.inner.create(path, options))

        def write(chunk: bytes, client: hdfs_native.Client) -> None:
            writer.write(chunk)

        while chunk := contents.read(_WRITE_BYTES):
            self._call(path, partial(write, chunk))
        self._call(path, lambda client: writer.close())

    def make_dirs(self, path: str) -> None:
        self._call(path, lambda client: client.mkdirs(path, self._conf.permission(0o777), create_parent=True))

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        self._call(source, lambda client: client.rename(source, target, overwrite))

    def remove(self, path: str, recursive: bool) -> bool:
        return self._call(path, lambda client: client.delete(path, recursive))

    def _call[T](
        self, path: str, work: Callable[[hdfs_native.Client], T], progress: Callable[[], int] = lambda: 0
    ) -> T:
        """hdfs-native would wait for a silent NameNode for ever, so it waits in a thread that can be left behind."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                client = self._client = self._client or self._connect()
                outcome.set_result(work(client))
            except BaseException as error:  # A Rust panic is no `Exception`.
                outcome.set_exception(_translate(error, path))

        thread = threading.Thread(target=run, name="hdfs", daemon=True)
        seen = progress()
        thread.start()
        while True:
            thread.join(self._conf.timeout_s)
            if outcome.done():
                return outcome.result()
            if seen == (seen := progress()):
                self._client = None
                raise UnavailableError(f"no answer in {self._conf.timeout_s:g} s")


def _translate(error: BaseException, path: str) -> OSError:
    text = str(error)
    if java := _JAVA_ERROR.match(text):
        return from_java(java[1], java[2].replace("\\n", "\n"), path)
    if isinstance(error, FileNotFoundError):
        return from_java("FileNotFoundException", os.strerror(errno.ENOENT) if text == path else text, path)
    if isinstance(error, FileExistsError):
        return from_java("FileAlreadyExistsException", text, path)
    if re.match("SASLError|GSSAPIError|NoSASLMechanism", text):
        return from_java("SecurityException", text, path)
    if isinstance(error, NotImplementedError) or re.match("InvalidArgument|UrlParseError|XmlParse|Unsupported", text):
        return from_java("IllegalArgumentException", text, path)
    if "All DataNodes failed" in text:
        nodes = re.findall(r'ip_addr: \\?"([^"\\]*).*?xfer_port: (\d+)', text)
        return UnavailableError(f"no DataNode served a block; tried {', '.join(map(':'.join, nodes)) or 'none'}")
    return UnavailableError(text[:300])


def _note_read() -> None:
    global _last_read
    _last_read = (os.getpid(), time.monotonic())


def _outwait_inherited_connections() -> None:
    """hdfs-native pools DataNode connections per process. A forked child must not share its parent's sockets."""
    pid, when = _last_read
    if pid not in (0, os.getpid()):
        time.sleep(max(0, when + _POOL_EXPIRY_S - time.monotonic()))


def _entry(name: str, status: hdfs_native.FileStatus) -> Entry:
    return Entry(name, status.length, status.modification_time * 1_000_000, status.isdir)

"""File objects over requests that can be repeated."""

import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, Any

from lakestore.file_writer import FileWriter

_SPOOL_BYTES = 64 << 20


class RangeReader(io.RawIOBase):
    """Unbuffered: each read is one request for exactly its bytes."""

    def __init__(self, size: int, fill: Callable[[int, memoryview], None]) -> None:
        self._size = size
        self._fill = fill
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(f"Cannot seek to {position}, before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        if count := self._available(len(view)):
            self._fill(self._position, view[:count])
            self._position += count
        return count

    def read(self, size: int | None = -1) -> bytes:
        buffer = bytearray(self._available(size))
        self.readinto(buffer)
        return bytes(buffer)

    def readall(self) -> bytes:
        return self.read()

    def read_buffer(self, size: int | None = -1) -> Any:
        """pyarrow prefers this to `read`. Its pool reuses memory, which saves a copy and a page fault per 4 KB."""
        import pyarrow as pa

        buffer = pa.allocate_buffer(self._available(size))
        self.readinto(buffer)
        return buffer

    def _available(self, wanted: int | None) -> int:
        left = max(0, self._size - self._position)
        return left if wanted is None or wanted < 0 else min(wanted, left)


class Upload(FileWriter):
    """Holds what is written, in memory or a temporary file, so that `send` can start again after any fault."""

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        super().__init__(tempfile.SpooledTemporaryFile(_SPOOL_BYTES), _get_spool_directory())  # noqa: SIM115
        self._send = send

    def _commit(self) -> None:
        self._send(self._file)


def _get_spool_directory() -> str:
    """`gettempdir` fails if every candidate is full, but a small upload needs none of them."""
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        return os.environ.get("TMPDIR", "/tmp")

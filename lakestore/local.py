"""The local disk."""

import contextlib
import errno
import os
import shutil
import stat
from typing import IO, cast

from lakestore.file_writer import FileWriter
from lakestore.store import Entry


class LocalStore:
    def stat(self, path: str) -> Entry:
        status = os.stat(path)
        return Entry(os.path.basename(path), status.st_size, status.st_mtime_ns, stat.S_ISDIR(status.st_mode))

    def list_dir(self, path: str) -> list[Entry]:
        entries = []
        for name in os.listdir(path):
            child = os.path.join(path, name)
            try:
                entries.append(self.stat(child))
            except FileNotFoundError:
                # Removed since the listing, or a dangling link, which must stay visible so that reading it fails.
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(child)
                    entries.append(Entry(name, status.st_size, status.st_mtime_ns, False))
        return entries

    def open_read(self, path: str, size: int | None) -> IO[bytes]:
        return open(path, "rb")

    def open_write(self, path: str) -> IO[bytes]:
        return cast(IO[bytes], _DurableWriter(path))

    def make_dirs(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, source: str, target: str, *, overwrite: bool) -> None:
        if overwrite:
            os.replace(source, target)
        elif os.path.isdir(source):
            try:
                os.rename(source, target)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR):
                    raise FileExistsError(target) from error
                raise
        else:
            # POSIX rename replaces a file silently; a hard link is the exclusive way to take a name.
            os.link(source, target)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(source)

    def remove(self, path: str, *, recursive: bool) -> None:
        if not os.path.isdir(path):
            os.unlink(path)
        elif recursive:
            shutil.rmtree(path)
        else:
            os.rmdir(path)


class _DurableWriter(FileWriter):
    def __init__(self, path: str) -> None:
        super().__init__(open(path, "xb"), path)  # noqa: SIM115

    def _commit(self) -> None:
        with self._record_error():
            os.fsync(self._file.fileno())
            self._file.close()

    def _roll_back(self) -> None:
        os.unlink(self._local_path)

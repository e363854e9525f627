"""What a back end must provide. Paths are absolute, with no scheme or host."""

from typing import IO, NamedTuple, Protocol


class Entry(NamedTuple):
    name: str
    size: int
    modified_ns: int
    is_dir: bool


class Store(Protocol):
    """Failures are `OSError`s, and a missing path or parent is a `FileNotFoundError`.

    Only `make_dirs` creates folders. Fencing depends on that: once a folder is renamed away, nobody can write in it.
    """

    def stat(self, path: str) -> Entry: ...

    def list_dir(self, path: str) -> list[Entry]: ...

    def open_read(self, path: str, size: int | None) -> IO[bytes]:
        """A seekable file that pyarrow can read. A known `size` may save a request."""

    def open_write(self, path: str) -> IO[bytes]:
        """A new file, durable once it is closed. After an error, or an exception in its `with` block, none is left.

        Lack of space or quota is an `OSError` with errno ENOSPC or EDQUOT and a `filename`.
        """

    def make_dirs(self, path: str) -> None: ...

    def rename(self, source: str, target: str, *, overwrite: bool) -> None:
        """Atomic. Without `overwrite`, a target that exists (an empty folder aside) is a `FileExistsError`."""

    def remove(self, path: str, *, recursive: bool) -> None: ...

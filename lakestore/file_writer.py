"""The base class of the file objects that `open_write` returns."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any


class FileWriter(io.RawIOBase):
    """Writes to a local file. `close` commits it; a write error or an exception in a `with` block discards it.

    After a write error, each later write and `close` raise that same error, so no secondary error masks it.
    """

    def __init__(self, file: IO[bytes], local_path: str) -> None:
        """`local_path` becomes the `filename` of a write error."""
        self._file = file
        self._local_path = local_path
        self._error: OSError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._record_error():
            return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        if self.closed:
            return
        try:
            with self._record_error():
                self._file.flush()
            self._commit()
        except BaseException:
            self._discard()
            raise
        self._release()

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        if exception_type is None:
            self.close()
        else:
            self._discard()

    def __del__(self) -> None:
        # The constructor of a subclass may have failed before it opened the file.
        if hasattr(self, "_file"):
            self._discard()

    def _commit(self) -> None:
        """Make the flushed contents durable at the destination."""
        raise NotImplementedError

    def _roll_back(self) -> None:
        """Remove the incomplete destination, if there is one."""

    @contextlib.contextmanager
    def _record_error(self) -> Iterator[None]:
        if self._error:
            raise self._error
        try:
            yield
        except OSError as error:
            error.filename = self._local_path
            self._error = error
            raise

    def _discard(self) -> None:
        if not self.closed:
            with contextlib.suppress(OSError):
                self._roll_back()
            self._release()

    def _release(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        super().close()

"""What a protocol must provide to reach one NameNode, and what Hadoop's exceptions mean in Python."""

import errno
import re
from collections.abc import Callable
from typing import IO, NamedTuple, Protocol

from lakestore.store import Entry

# Up to this size, a file is fetched in one request. Parquet's footer and columns would each take their own.
SMALL_FILE_BYTES = 1 << 20


class UnavailableError(OSError):
    """A failure that may pass. The request may or may not have been carried out."""


class NoSpaceError(UnavailableError):
    """HDFS has no space. It is retried, because DataNodes that are busy, starting or stale cause the same message."""


class Ranges(NamedTuple):
    """An open file. `fill(offset, buffer)` fills the whole buffer, with bytes of the file that `entry` describes."""

    entry: Entry
    fill: Callable[[int, memoryview], None]


class NameNode(Protocol):
    """Each call is one attempt, and ends in bounded time. Only `make_dirs` creates folders."""

    address: str

    def stat(self, path: str) -> Entry: ...

    def list_dir(self, path: str) -> list[Entry]:
        """A file lists as one entry with an empty name."""

    def open(self, path: str, size: int | None) -> bytes | Ranges:
        """A small file comes whole."""

    def create(self, path: str, contents: IO[bytes]) -> None: ...

    def make_dirs(self, path: str) -> None: ...

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        """Hadoop's rename2."""

    def remove(self, path: str, recursive: bool) -> bool:
        """False if there was nothing to remove."""


_ERRNOS = {
    "FileNotFoundException": errno.ENOENT,
    "FileAlreadyExistsException": errno.EEXIST,
    "AlreadyBeingCreatedException": errno.EEXIST,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "PathIsNotEmptyDirectoryException": errno.ENOTEMPTY,
    "AccessControlException": errno.EACCES,
    "AuthorizationException": errno.EACCES,
    "SecurityException": errno.EACCES,
    "DSQuotaExceededException": errno.EDQUOT,
    "NSQuotaExceededException": errno.EDQUOT,
    "QuotaByStorageTypeExceededException": errno.EDQUOT,
    "InvalidPathException": errno.EINVAL,
    "IllegalArgumentException": errno.EINVAL,
    "PathComponentTooLongException": errno.ENAMETOOLONG,
    "MaxDirectoryItemsExceededException": errno.EMLINK,
}
# Where Hadoop's class says too little, its message has to do.
_ERRNOS_BY_MESSAGE = {
    r"(?i)rename destination (directory is not empty|.* already exists)": errno.EEXIST,
    r"Source .* and destination .* must both be directories": errno.EEXIST,
    r"Path is not a file": errno.EISDIR,
    r".*\(is not a directory\)": errno.ENOTDIR,
    r"Rename destination .* under source |The source .* are the same|Invalid (path|file|directory) name": errno.EINVAL,
}
_NO_SPACE_PATTERN = (
    # The count of excluded nodes that follows includes those that the NameNode itself rejected as full.
    r"could only be (written|replicated) to 0 .*There are [1-9]\d* datanode\(s\) running"
    r"|No space left on device|Out of space|Resources are low on NN"
)
_REMEDIES = {
    errno.EACCES: " Check the permissions, and HADOOP_USER_NAME or the Kerberos ticket",
    errno.EDQUOT: " Free some space or raise the quota",
}


def from_java(exception: str, message: str, path: str) -> OSError:
    """Whatever is not known to be final is worth another try: standby, safe mode, lost leases and DataNodes."""
    is_out_of_space = re.search(_NO_SPACE_PATTERN, message)
    message = message.strip().partition("\n")[0].rstrip(".")
    code = next((code for pattern, code in _ERRNOS_BY_MESSAGE.items() if re.match(pattern, message)), None)
    if code := code or _ERRNOS.get(re.split(r"[.$]", exception)[-1]):
        return OSError(code, f"{message}.{_REMEDIES[code]}" if code in _REMEDIES else message, path)
    return (NoSpaceError if is_out_of_space else UnavailableError)(message or exception)

"""Sealed copies on a worker's own disk. Neither TensorFlow nor LiteRT can read HDFS."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path

from lakestore import HourscoreError
from model_registry.sealing import Seal, unseal

UNUSED_S = 7 * 86400
MOST_COPIES = 8
IN_USE_S = 6 * 3600
"""A copy that was loaded this recently stays even beyond MOST_COPIES, as its job may still be running."""


def local_copy(state: str, checksum: str) -> Path:
    """The workers of one machine share a copy. It is checked on each load, as temporary folders get cleaned."""
    root = _root()
    folder = root / checksum
    with open(root / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir() or _checksum(folder) != checksum:
            shutil.rmtree(folder, ignore_errors=True)
            unseal(state, checksum, str(folder))
        folder.touch()
        _remove_unused(root)
    return folder


def _remove_unused(root: Path) -> None:
    ages = sorted((time.time() - copy.stat().st_mtime, copy) for copy in root.glob("[0-9a-f]*"))
    for rank, (age_s, copy) in enumerate(ages):
        if age_s > (UNUSED_S if rank < MOST_COPIES else IN_USE_S):
            shutil.rmtree(copy)


def _root() -> Path:
    root = Path(tempfile.gettempdir(), f"hourscore-models-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise HourscoreError(f"Other users can reach the model cache {root}. Remove it, or set TMPDIR elsewhere.")
    return root


def _checksum(folder: Path) -> str:
    files = {}
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                files[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return Seal(files=files).checksum

"""File operations by location, the same on every back end."""

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Iterator
from typing import IO

from lakestore.local import LocalStore
from lakestore.locations import REMOTE_SCHEMES, basename, join, parent, split
from lakestore.store import Entry, Store


@functools.cache
def _connect(scheme: str, authority: str, pid: int, conf_dir: str | None, user: str | None) -> Store:
    """One client per process: Spark and Airflow fork, and a client's threads do not survive that."""
    if scheme not in REMOTE_SCHEMES:
        return LocalStore()
    from lakestore import remote

    return remote.connect(scheme, authority, conf_dir)


def _locate(location: str) -> tuple[Store, str]:
    scheme, authority, path = split(location)
    conf_dir, user = os.environ.get("HADOOP_CONF_DIR"), os.environ.get("HADOOP_USER_NAME")
    return _connect(scheme, authority, os.getpid(), conf_dir, user), path


def stat(location: str) -> Entry | None:
    store, path = _locate(location)
    try:
        return store.stat(path)
    except FileNotFoundError:
        return None


def exists(location: str) -> bool:
    return stat(location) is not None


def list_dir(location: str) -> list[Entry]:
    """Sorted by name. A missing folder is empty."""
    store, path = _locate(location)
    try:
        return sorted(store.list_dir(path))
    except FileNotFoundError:
        return []


def walk(location: str, skip: Callable[[str], bool] = lambda name: False) -> Iterator[Entry]:
    """Every file and folder below, named by its relative path, for one request per folder."""
    for entry in list_dir(location):
        if skip(entry.name):
            continue
        yield entry
        if entry.is_dir:
            for child in walk(join(location, entry.name), skip):
                yield child._replace(name=f"{entry.name}/{child.name}")


def open_read(location: str, size: int | None = None) -> IO[bytes]:
    store, path = _locate(location)
    return store.open_read(path, size)


def open_write(location: str) -> IO[bytes]:
    store, path = _locate(location)
    return store.open_write(path)


def read_bytes(location: str) -> bytes:
    with open_read(location) as file:
        return file.read()


def write_bytes(location: str, data: bytes) -> None:
    """Creates or replaces a file; readers see the old contents or the new."""
    store, path = _locate(location)
    with _draft(location, data) as draft:
        store.rename(split(draft)[2], path, overwrite=True)


def create_if_absent(location: str, data: bytes) -> bool:
    """Of any number of rivals exactly one wins, and the file never exists without its contents."""
    with _draft(location, data) as draft:
        if rename_if_absent(draft, location):
            return True
        remove(draft)
        return False


@contextlib.contextmanager
def _draft(location: str, data: bytes) -> Iterator[str]:
    draft = join(parent(location), f".{basename(location)}.{uuid.uuid4().hex}")
    try:
        with open_write(draft) as file:
            file.write(data)
        yield draft
    except OSError as error:
        if str(error.filename).endswith(basename(draft)):
            error.filename = location
        with contextlib.suppress(OSError):
            remove(draft)
        raise


def rename_if_absent(source: str, target: str) -> bool:
    """False if the target exists. HDFS's plain rename would move the source *into* it and report success."""
    store, path = _locate(source)
    try:
        store.rename(path, split(target)[2], overwrite=False)
    except FileExistsError:
        return False
    return True


def make_dirs(location: str) -> None:
    store, path = _locate(location)
    store.make_dirs(path)


def remove(location: str, *, recursive: bool = True) -> None:
    """A missing path is fine. Without `recursive`, a folder that holds anything is an `OSError`."""
    store, path = _locate(location)
    with contextlib.suppress(FileNotFoundError):
        store.remove(path, recursive=recursive)

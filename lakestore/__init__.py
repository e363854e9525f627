"""Files on local disk or HDFS, named by URI, with the two exclusive operations that the layers above rest on."""

from lakestore.errors import HourscoreError, UsageError
from lakestore.files import (
    create_if_absent,
    exists,
    list_dir,
    make_dirs,
    open_read,
    open_write,
    read_bytes,
    remove,
    rename_if_absent,
    stat,
    walk,
    write_bytes,
)
from lakestore.locations import basename, contains, is_being_copied, join, parent, resolve, split
from lakestore.store import Entry

__all__ = [
    "Entry",
    "HourscoreError",
    "UsageError",
    "basename",
    "contains",
    "create_if_absent",
    "exists",
    "is_being_copied",
    "join",
    "list_dir",
    "make_dirs",
    "open_read",
    "open_write",
    "parent",
    "read_bytes",
    "remove",
    "rename_if_absent",
    "resolve",
    "split",
    "stat",
    "walk",
    "write_bytes",
]

"""Recognizes table formats whose log decides which files are current. Listing their files would score deleted rows."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import lakestore
from lakestore import HourscoreError, join
from lakestore.locations import REMOTE_SCHEMES

DELTA, HUDI, ICEBERG = "a Delta table", "a Hudi table", "an Iceberg table"
PAIMON, HIVE_ACID, STREAMING_SINK = "a Paimon table", "a transactional Hive table", "a Spark streaming sink"

_ROOT_MARKERS = {"_delta_log": DELTA, ".hoodie": HUDI, "_spark_metadata": STREAMING_SINK, "schema/schema-0": PAIMON}
_ENTRY_PATTERNS = {
    **{re.escape(marker): table_format for marker, table_format in _ROOT_MARKERS.items()},
    r"\.hoodie_partition_metadata(\.\w+)?": HUDI,
    r"metadata/[^/]+\.metadata\.json(\.gz)?": ICEBERG,
    r"(delete_)?delta_\d{7,}_\d{7,}(_\w+)?|base_\d{7,}(_v\d+)?|_orc_acid_version": HIVE_ACID,
}
_ANY_ENTRY = re.compile(f"(?:^|/)(?:{'|'.join(_ENTRY_PATTERNS)})$")
_PROVIDERS = {"delta": DELTA, "hudi": HUDI, "hoodie": HUDI, "iceberg": ICEBERG, "paimon": PAIMON}


class TableFormatError(HourscoreError):
    def __init__(self, source: str, table_format: str, evidence: str) -> None:
        connector = "its root directory" if table_format == STREAMING_SINK else "it through its own Spark connector"
        super().__init__(
            f"{source} belongs to {table_format} ({evidence}). Its files may hold deleted or uncommitted rows, so "
            "hourscore does not read them directly. Export the hour to a plain directory, or set input.sql alone "
            f"to a query that reads {connector}."
        )
        self.table_format = table_format


def check_plain_directories(directories: Iterable[str]) -> None:
    """Raise `TableFormatError` if a directory, or one of its ancestors, is the root of a table format."""
    visited = set()
    for directory in directories:
        scheme = lakestore.split(directory)[0]
        if scheme not in ("file", *REMOTE_SCHEMES):
            continue
        for ancestor in (directory, os.path.realpath(directory)) if scheme == "file" else (directory,):
            while ancestor not in visited:
                visited.add(ancestor)
                # An ancestor that cannot be examined is a file, or outside of the user's data.
                with contextlib.suppress(PermissionError, NotADirectoryError):
                    _check_root(directory, ancestor)
                ancestor = lakestore.parent(ancestor)


def _check_root(directory: str, ancestor: str) -> None:
    """Probe by name, because an ancestor may have too many entries to list."""
    for marker, table_format in _ROOT_MARKERS.items():
        if lakestore.exists(join(ancestor, marker)):
            raise TableFormatError(directory, table_format, f"{join(ancestor, marker)} exists")
    if (metadata := lakestore.stat(join(ancestor, "metadata"))) and metadata.is_dir:
        for entry in lakestore.list_dir(join(ancestor, "metadata")):
            check_plain_entry(directory, ancestor, f"metadata/{entry.name}")


def check_plain_entry(source: str, directory: str, name: str) -> None:
    """Raise `TableFormatError` if `name`, relative to `directory`, is a file or directory of a table format."""
    if _ANY_ENTRY.search(name):
        for pattern, table_format in _ENTRY_PATTERNS.items():
            if re.search(f"(?:^|/)(?:{pattern})$", name):
                raise TableFormatError(source, table_format, f"{join(directory, name)} exists")


def check_plain_table(table: str, details: Mapping[str, Any]) -> None:
    """Raise `TableFormatError` if the metastore's `details` (DESCRIBE AS JSON) name a table format."""
    properties = details.get("table_properties") or {}
    values = [details.get(key) for key in ("provider", "serde_library", "input_format")]
    values += [properties.get(key) for key in ("storage_handler", "spark.sql.sources.provider")]
    for value in filter(None, values):
        for word, table_format in _PROVIDERS.items():
            if word in str(value).lower():
                raise TableFormatError(table, table_format, f"the metastore says {value!r}")
    if "metadata_location" in properties:
        raise TableFormatError(table, ICEBERG, "the metastore has its metadata_location")
    if str(properties.get("transactional")).lower() == "true":
        raise TableFormatError(table, HIVE_ACID, "the metastore says transactional=true")

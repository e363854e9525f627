"""Shortens the start of a Python process that Spark launches. It must run before anything imports pyspark."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_UNUSED = ("pandas",)
"""Only DataFrames need it. pyspark and pyarrow import it just to see whether it is installed."""
_PACKED = ("pyspark/python/lib/pyspark.zip", "pyspark/python/lib/py4j-*.zip", "pyspark/jars/spark-core_*.jar")


class _WithoutUnused(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if fullname in _UNUSED else super().find_spec(fullname, path, target)


def trim_startup() -> None:
    sys.meta_path[sys.meta_path.index(PathFinder)] = _WithoutUnused
    # Spark's zips have no bytecode, and each task reads their listings again. A pip install has the files unpacked.
    for entry in list(sys.path):
        if any(map(Path(entry).match, _PACKED)) and Path(entry.rpartition("/pyspark/")[0]) in map(Path, sys.path):
            sys.path.remove(entry)
            sys.path_importer_cache.pop(entry, None)


def allow_pandas() -> None:
    sys.meta_path[:] = [PathFinder if finder is _WithoutUnused else finder for finder in sys.meta_path]

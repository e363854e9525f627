"""Finding columns by name. As in Spark, letter case matters only where two names differ by nothing else."""

import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from model_registry.model import Misfit

if TYPE_CHECKING:
    import pyarrow as pa


def find_columns(wanted: Iterable[str], available: Sequence[str], where: str) -> dict[str, str]:
    """Each wanted name's spelling among `available`."""
    spellings: dict[str, list[str]] = {}
    for name in available:
        spellings.setdefault(name.casefold(), []).append(name)
    found = {}
    for name in wanted:
        similar = spellings.get(name.casefold(), [])
        matches = [match for match in similar if match == name] or similar
        if len(matches) > 1:
            raise Misfit(f"{where} has {len(matches)} columns called {name!r}. Give each its own name.")
        if not matches:
            raise Misfit(f"{where} has no column {name!r}.{nearest(name, available)}")
        found[name] = matches[0]
    return found


def select_columns(batch: pa.RecordBatch, wanted: Iterable[str], where: str = "The hour") -> pa.RecordBatch:
    """Those columns, under the wanted spelling."""
    found = find_columns(wanted, batch.schema.names, where)
    return batch.select(list(found.values())).rename_columns(list(found))


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to append to an error, or nothing."""
    matches = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0.5)
    return f" Nearest: {matches[0]!r}." if matches else ""

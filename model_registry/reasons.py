"""Counting why rows were rejected."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

OUT_OF_MEMORY = "the row does not fit in memory"
"""The one cause that depends on the executor instead of the row. A rerun scores such rows again."""


def has_out_of_memory_rows(causes: Iterable[str]) -> bool:
    """Match by suffix, because format 1 manifests spell the cause with each prompt's token count."""
    return any(cause.endswith("fit in memory") for cause in causes)


def count_causes(reasons: pa.StringArray) -> Counter[str]:
    """What follows a reason's colon is the row's own detail, which stays out of the counts and so of the ledger."""
    import pyarrow.compute as pc

    counts = pc.value_counts(pc.replace_substring_regex(reasons.drop_null(), "(?s): .*", ""))
    return Counter({count["values"]: count["counts"] for count in counts.to_pylist()})

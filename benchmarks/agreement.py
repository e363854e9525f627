"""Checks that a contender scored every row once, and as the others did."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import lakestore
from benchmarks.harness import Failed
from benchmarks.models import Model

Scores = NDArray[np.float32]
"""Row by value, in the keys' order."""


def read_table(folder: str, columns: list[str]) -> pa.Table:
    tables = []
    for entry in lakestore.list_dir(folder):
        if entry.name.endswith(".parquet") and not entry.name.startswith((".", "_")):
            with lakestore.open_read(lakestore.join(folder, entry.name), entry.size) as file:
                tables.append(pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False))
    return pa.concat_tables(tables)


def read_scores(folder: str, model: Model, keys: NDArray[np.int64]) -> Scores:
    table = read_table(folder, [model.key, model.output])
    found = table[model.key].cast(pa.int64()).to_numpy()  # A column that is kept from CSV is text.
    order = np.argsort(found, kind="stable")
    if not np.array_equal(found[order], keys):
        raise Failed(f"Its {len(found):,} rows are not the {len(keys):,} that it was given.")
    values = table[model.output].combine_chunks()
    values = values.flatten() if hasattr(values.type, "value_type") else values
    return values.to_numpy(zero_copy_only=False).reshape(len(keys), model.width)[order]


def largest_difference(these: Scores, those: Scores, max_error: float | None = None) -> float:
    """Over the first rows, as far as both go. Unless `max_error` is given, only float32 rounding may differ."""
    rows = min(len(these), len(those))
    differences = np.abs(these[:rows] - those[:rows])
    if not (differences <= (max_error or 1e-5 + 1e-5 * np.abs(those[:rows]))).all():
        raise Failed(f"Its scores differ from the first contender's by up to {differences.max():.1e}.")
    return float(differences.max())

"""What became of each row of a batch."""

import numpy as np
import pyarrow as pa

from model_registry.savedmodel.values import Array


class Rejections:
    """Each row's first reason, and the missing values that did not reject theirs."""

    def __init__(self, rows: int) -> None:
        self._codes = np.zeros(rows, np.int32)
        self._reasons: list[str | None] = [None]
        self._filled: dict[str, Array] = {}

    def add(self, rows: Array, reason: str) -> None:
        """`rows` are positions in the batch."""
        rows = rows[self._codes[rows] == 0]
        if len(rows):
            self._codes[rows] = len(self._reasons)
            self._reasons.append(reason)

    def note_fills(self, rows: Array, column: str) -> None:
        """`rows` has a position for each missing value."""
        self._filled[column] = rows

    def accepted(self) -> Array:
        return np.flatnonzero(self._codes == 0)

    def fills(self) -> dict[str, int]:
        counts = {column: int((self._codes[rows] == 0).sum()) for column, rows in self._filled.items()}
        return {column: count for column, count in counts.items() if count}

    def to_arrow(self) -> pa.StringArray:
        if len(self._reasons) == 1:
            return pa.nulls(len(self._codes), pa.string())
        return pa.array(self._reasons, pa.string()).take(self._codes)

"""How a DataFrame's columns cross from the JVM to a Python worker.

Spark weighs each column of a batch again after every row, so numbers of one type cross sooner as one array.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import DoubleType, FloatType, IntegralType

from lakestore import HourscoreError
from spark_jobs.reading.through_spark import column, find_arrow_type


@dataclass(frozen=True)
class Bridge:
    spellings: Mapping[str, str]
    """The DataFrame's name for each wanted column."""
    lanes: Sequence[Sequence[str]]
    """The wanted columns that cross together."""

    @classmethod
    def of(cls, frame: DataFrame, spellings: Mapping[str, str]) -> Self:
        schema, lanes = frame.schema, dict[object, list[str]]()
        for name, spelt in spellings.items():
            kind = schema[spelt].dataType
            if find_arrow_type(kind) is None:
                raise HourscoreError(
                    f"Column {spelt!r} ({kind.simpleString()}) cannot pass from Spark to a Python worker. "
                    "Cast it to a string, or do not keep it."
                )
            is_number = isinstance(kind, FloatType | DoubleType | IntegralType)
            lanes.setdefault(type(kind) if is_number else name, []).append(name)
        return cls(spellings, list(lanes.values()))

    def columns(self) -> Iterator[Column]:
        """Named by position, because mapInArrow cannot take a name with a dot in it."""
        for index, names in enumerate(self.lanes):
            own = [column(self.spellings[name]) for name in names]
            yield (functions.array(*own) if len(own) > 1 else own[0]).alias(f"c{index}")

    def receive(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays: dict[str, pa.Array] = {}
        for index, names in enumerate(self.lanes):
            arrays |= zip(names, unpack(batch[index], len(names)) if len(names) > 1 else [batch[index]], strict=True)
        return pa.record_batch({name: arrays[name] for name in self.spellings})


def unpack(rows: pa.Array, width: int) -> list[pa.Array]:
    """Lists of that many values each, as that many columns."""
    count = len(rows)
    lines = rows.flatten().take(np.add.outer(np.arange(width), np.arange(count) * width).ravel())
    return [lines.slice(index * count, count) for index in range(width)]

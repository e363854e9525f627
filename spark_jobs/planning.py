"""Cuts an hour's files into splits, from one listing and no request per file."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lakestore.documents import Document, Value
from spark_jobs.spec import InputFile

MAX_SPLIT_BYTES = 1 << 30
LONGEST_SPLIT_S = 180
"""About the most work that a crash loses."""
SHORTEST_SPLIT_S = 0.25
SHORTEST_EXTRA_SPLIT_S = 2
"""Once every slot has a split. Each costs a task and two files, which take a tenth of a second on HDFS."""
SPLITS_PER_SLOT = 4
OPEN_COST_BYTES = 256 << 10
DECODE_BYTES_PER_S = 300e6


class Piece(NamedTuple):
    """A byte range of a file."""

    name: str
    size: int
    start: int
    end: int


class Split(Value):
    index: int
    pieces: tuple[Piece, ...]
    share_bytes: float
    """A row group is shared between splits where it is a multiple of this,"""
    max_shares: int
    """but between no more than this many, as each decodes the rows before its own."""


class Plan(Document):
    splits: tuple[Split, ...]


def plan_splits(
    files: Sequence[InputFile], *, slots: int, model_s_per_byte: float, partitions: int | None = None
) -> Plan:
    data_bytes = sum(file.size for file in files)
    weight = data_bytes + OPEN_COST_BYTES * max(len(files) - 1, 0)
    seconds = weight / DECODE_BYTES_PER_S + data_bytes * model_s_per_byte
    count = partitions or _choose_count(data_bytes, seconds, slots)
    max_shares = partitions or max(slots, int(model_s_per_byte * DECODE_BYTES_PER_S / 10))
    # Opening a file weighs the same as bytes would, but only beside the time that decoding takes.
    open_cost = int(OPEN_COST_BYTES / (1 + model_s_per_byte * DECODE_BYTES_PER_S))
    total = data_bytes + open_cost * len(files)
    pieces: list[list[Piece]] = [[] for _ in range(count)]
    position = 0
    for file in files:
        span = file.size + open_cost
        first, last = position * count // total, ((position + span) * count - 1) // total
        cuts = [(index * total // count - position) * file.size // span for index in range(first + 1, last + 1)]
        for index, start, end in zip(range(first, last + 1), [0, *cuts], [*cuts, file.size], strict=True):
            if start < end:
                pieces[index].append(Piece(file.name, file.size, start, end))
        position += span
    share_bytes = max(data_bytes / count, 1)
    return Plan(
        splits=tuple(
            Split(index=index, pieces=tuple(own), share_bytes=share_bytes, max_shares=max_shares)
            for index, own in enumerate(pieces)
        )
    )


def _choose_count(data_bytes: int, seconds: float, slots: int) -> int:
    sharing = min(slots, seconds / SHORTEST_SPLIT_S)
    balancing = min(slots * SPLITS_PER_SLOT if slots > 1 else 1, seconds / SHORTEST_EXTRA_SPLIT_S)
    count = math.ceil(max(1, data_bytes / MAX_SPLIT_BYTES, seconds / LONGEST_SPLIT_S, sharing, balancing))
    return count if count <= slots else math.ceil(count / slots) * slots


def row_at(position: int, size: int, groups: Sequence[tuple[int, int]], split: Split) -> int:
    """The row at which a cut at that byte falls, given each row group's rows and bytes.

    It only rises with `position`, so neighbouring splits meet exactly. A row group goes whole to the split that
    holds its midpoint, as in Spark, unless it is large enough to share.
    """
    total = sum(max(group_bytes, 1) for _, group_bytes in groups)
    row, offset = 0, position * total / size
    for rows, group_bytes in groups:
        group_bytes = max(group_bytes, 1)
        if position < size and offset < group_bytes:
            shares = min(max(round(group_bytes / total * size / split.share_bytes), 1), split.max_shares)
            return row + rows * round(offset / group_bytes * shares) // shares
        row, offset = row + rows, offset - group_bytes
    return row

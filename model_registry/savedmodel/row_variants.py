"""Synthetic variants of a sampled row, so that batch independence can be checked on a sample of any size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from model_registry.savedmodel.binding import Feed
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.runtime import tf
from model_registry.savedmodel.tensors import Tensors
from model_registry.savedmodel.values import Array

MAX_TABLE_COUNT = 16

Mutation = Mapping[str, Callable[[Any], Any]]
"""How to change a tensor, by its dtype's kind in NumPy. Tensors of other kinds stay as they are."""


def _scale_randomly(values: Array) -> Array:
    return values * np.random.default_rng(0).uniform(0.5, 1, values.shape)


ORDINARY_MUTATIONS: tuple[Mutation, ...] = (
    {"f": _scale_randomly, "i": lambda x: x + 1, "b": np.logical_not, "O": lambda x: x + b" " + x},
    {"f": lambda x: x + 1, "i": lambda x: x - 1, "O": lambda x: x + b"1"},
    {"f": lambda x: 2 * x + 0.25, "i": lambda x: x // 2, "O": lambda _: b"1"},
    {"f": lambda _: 0, "i": lambda _: 0, "O": lambda _: b""},
    {"f": lambda _: 0.5, "i": lambda _: 1, "O": lambda _: b"a b c"},
    {"f": lambda _: -1, "i": lambda _: -1},
)
EXTREME_MUTATIONS: tuple[Mutation, ...] = (
    {"f": lambda x: 1000 * (abs(x) + 1), "O": lambda x: (x + b" a ") * 8},
    {"f": lambda x: -1000 * (abs(x) + 1)},
)
"""Integers have none, as a graph may use one as the size of a tensor."""


def list_table_mutations(graph: Graph, session: Any) -> list[Mutation]:
    """Return mutations to keys of the graph's lookup tables, since all other values map to one id."""
    tables = [node for node in graph.scoring_nodes if node.op == "HashTableV2" and node.scope is graph.top]
    mutations: list[Mutation] = []
    for table in tables[:MAX_TABLE_COUNT]:
        key_dtype, value_dtype = (table.proto.attr[name].type for name in ("key_dtype", "value_dtype"))
        handle = session.graph.get_tensor_by_name(f"{table.name}:0")
        with session.graph.as_default():
            export = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype)
        keys = session.run(export.keys)
        mutations += [{keys.dtype.kind: _return_constant(key)} for key in (keys.min(), keys.max())] if keys.size else []
    return mutations


def _return_constant(value: object) -> Callable[[Any], Any]:
    return lambda _: value


def build_missing_row(row: Tensors, feeds: Sequence[Feed]) -> Tensors:
    """Return `row` with NaN in each float column that `allow_missing` names."""
    missing_row = dict(row)
    for feed in feeds:
        allowed = [column in feed.missing and feed.missing[column] is None for column in feed.columns]
        if "float" in feed.dtype and any(allowed):
            mask = np.repeat(allowed, feed.widths or row[feed.name].size).reshape(row[feed.name].shape)
            missing_row[feed.name] = np.where(mask, np.nan, row[feed.name])
    return missing_row


def iter_variants(
    row: Tensors, mutations: Sequence[Mutation], is_scored: Callable[[Tensors], bool]
) -> Iterator[Tensors]:
    """Yield `row` under each mutation, applied to as many tensors as leaves a row that the model scores."""
    for mutation in mutations:
        changes = {name: _mutate(tensor, mutation) for name, tensor in row.items() if _get_kind(tensor) in mutation}
        variant = _apply_changes(row, list(changes.items()), is_scored)
        if variant is not row:
            yield variant


def _get_kind(tensor: Array) -> str:
    return tensor.dtype.kind.replace("u", "i")


def _mutate(tensor: Array, mutation: Mutation) -> Array:
    kind, values = _get_kind(tensor), np.ma.getdata(tensor)
    # In float64 and int64, a mutation does not overflow before the result is clipped or wrapped to the dtype.
    changed = mutation[kind](values.astype({"f": np.float64, "i": np.int64}.get(kind, values.dtype)))
    if kind == "f":
        changed = np.clip(changed, np.finfo(tensor.dtype).min, np.finfo(tensor.dtype).max)
    return np.broadcast_to(np.array(changed, object if kind == "O" else None), tensor.shape).astype(tensor.dtype)


def _apply_changes(row: Tensors, changes: list[tuple[str, Array]], is_scored: Callable[[Tensors], bool]) -> Tensors:
    """Bisect `changes`, and leave out those on which the model raises or gives no finite score."""
    if changes and is_scored(variant := row | dict(changes)):
        return variant
    if len(changes) <= 1:
        return row
    middle = len(changes) // 2
    return _apply_changes(_apply_changes(row, changes[:middle], is_scored), changes[middle:], is_scored)

"""Binds a model's inputs to the columns of the hour's sample."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from model_registry.columns import find_columns, nearest, select_columns
from model_registry.model import Misfit, Refused
from model_registry.savedmodel.binding import MAX_ROW_VALUES, Feed, Tensor
from model_registry.savedmodel.values import convert, flatten, is_list
from model_registry.savedmodel.vectors import is_vector, vector_sizes
from model_registry.settings import Filler, Recipe


def bind_inputs(
    tensors: Sequence[Tensor], recipe: Recipe, sample: pa.RecordBatch, examples: Mapping[str, str] = {}
) -> tuple[tuple[Feed, ...], pa.RecordBatch]:
    """The feeds, and the sample's columns under the names that they use. `examples` has each feature's input."""
    names, available = [tensor.name for tensor in tensors], sample.schema.names
    _check_width(sum(abs(math.prod(tensor.shape or ())) for tensor in tensors))
    found: dict[str, str] = {}
    feeds = []
    for tensor in tensors:
        columns, example = recipe.inputs.get(tensor.name, (tensor.name,)), examples.get(tensor.name)
        try:
            found |= find_columns(columns, available, "the hour")
        except Misfit as error:
            stray = [name for name in recipe.inputs if name not in names]
            hint = f" [model.inputs] names {stray[0]!r}, which is no input.{nearest(stray[0], names)}" if stray else ""
            hint += f" Or map {example!r} to a column of serialized tf.Example." if example else ""
            raise Misfit(
                f"It needs input {tensor.name!r} ({tensor.dtype}), but {error} Map it under [model.inputs].{hint}"
            ) from None
        shape, widths = _layout(tensor, [sample.column(found[name]) for name in columns])
        feed = Feed(name=tensor.name, dtype=tensor.dtype, shape=shape, columns=columns, widths=widths, example=example)
        feeds.append(feed.model_copy(update={"missing": _missing(feed, recipe)}))
    _check_width(sum(feed.width for feed in feeds))
    return tuple(feeds), select_columns(sample, found)


def unused_rules(feeds: Sequence[Feed], recipe: Recipe) -> list[str]:
    """The names in `fill` and `allow_missing` that decide nothing. Another version may well read those columns."""
    columns = [column for feed in feeds for column in feed.missing]
    return [rule for rule in (*recipe.fill, *recipe.allow_missing) if not any(_matches(rule, name) for name in columns)]


def _check_width(values: int) -> None:
    if values > MAX_ROW_VALUES:
        raise Refused(f"It takes {values:,} values per row, and the limit is {MAX_ROW_VALUES:,}.")


def _layout(tensor: Tensor, arrays: Sequence[pa.Array]) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    one_list = len(arrays) == 1 and is_list(arrays[0].type)
    one_vector = len(arrays) == 1 and is_vector(arrays[0].type)
    shape = tensor.shape
    if shape is None:
        shape = (-1,) if one_list or one_vector or len(arrays) > 1 else ()
    if shape.count(-1) > 1:
        raise Refused(f"Input {tensor.name!r} has shape {shape} per row. Export it with at most one free dimension.")
    size = abs(math.prod(shape))
    if -1 not in shape and (one_list or one_vector):
        return shape, (size,)
    if one_list:
        return shape, None
    widths = tuple(_usual_width(array) for array in arrays)
    if sum(widths) % size if -1 in shape else sum(widths) != size:
        raise Misfit(
            f"Input {tensor.name!r} takes {size} values per row, but its {len(arrays)} column(s) hold "
            f"{sum(widths)}. List the right columns under [model.inputs]."
        )
    return shape, widths


def _usual_width(array: pa.Array) -> int:
    if not is_list(array.type) and not is_vector(array.type):
        return 1
    lengths = vector_sizes(array) if is_vector(array.type) else flatten(array)[1]
    widths, counts = np.unique(lengths[lengths > 0], return_counts=True)
    return int(widths[counts.argmax()]) if len(widths) else 0


def _missing(feed: Feed, recipe: Recipe) -> dict[str, Filler | None]:
    """A column's own rule wins, then the longest wildcard that suits its type, and `fill` wins a tie."""
    rules: list[tuple[str, Filler | None]] = [*recipe.fill.items(), *((rule, None) for rule in recipe.allow_missing)]
    rules.sort(key=lambda rule: (-len(rule[0]), rule[1] is None, rule[0]))
    suiting = [(rule, value) for rule, value in rules if _suits(value, feed)]
    chosen = {}
    for column in feed.columns:
        own = [value for rule, value in rules if rule.casefold() == column.casefold()]
        if own and not _suits(own[0], feed):
            raise Misfit(
                f"Column {column!r} is fed as {feed.dtype}, which cannot hold "
                f"{'a missing value' if own[0] is None else repr(own[0])}. Give it one that fits under [model.fill]."
            )
        if values := own or [value for rule, value in suiting if _matches(rule, column)]:
            chosen[column] = values[0]
    return chosen


def _matches(rule: str, column: str) -> bool:
    return rule.casefold() == column.casefold() or fnmatchcase(column.casefold(), rule.casefold())


def _suits(value: Filler | None, feed: Feed) -> bool:
    if value is None:
        return feed.example is not None or feed.dtype == "string" or "float" in feed.dtype
    if isinstance(value, str) or feed.dtype == "string":
        return isinstance(value, str) and feed.dtype == "string"
    return not any(mask.any() for _, mask in convert(pa.array([value]), feed.dtype, "")[1])

"""A batch's columns as a signature's tensors, without the rows that cannot be fed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from model_registry.numerals import as_numerals
from model_registry.savedmodel.binding import MAX_ROW_VALUES, Feed
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.values import MISSING, NULL, Array, Problems, convert, flatten, is_list, is_plain
from model_registry.savedmodel.vectors import expand, is_vector

Tensors = dict[str, Array]


def to_tensors(batch: pa.RecordBatch, feeds: Sequence[Feed], rejections: Rejections) -> Iterator[tuple[Array, Tensors]]:
    """Positions and tensors of the accepted rows: one group, or one for each length of sequence, as none is padded."""
    dense = {feed.name: _matrix(batch, feed, rejections) for feed in feeds if feed.widths}
    sequences = {feed.name: _sequence(batch, feed, rejections) for feed in feeds if not feed.widths}
    accepted = rejections.accepted()
    if not len(accepted):
        return
    for rows, flat in _by_length(accepted, dense, sequences) if sequences else [_close_gaps(accepted, dense)]:
        yield rows, {feed.name: flat[feed.name].reshape(len(rows), *feed.shape) for feed in feeds}


def _close_gaps(accepted: Array, dense: Tensors) -> tuple[Array, Tensors]:
    """Moves the last rows into the places of rejected ones, so that a few bad rows do not cost a copy of the rest."""
    count = len(accepted)
    if accepted[-1] < count:
        return accepted, {name: matrix[:count] for name, matrix in dense.items()}
    last = accepted[accepted >= count]
    gaps = np.ones(count, bool)
    gaps[accepted[: -len(last)]] = False
    rows = np.arange(count)
    rows[gaps] = last
    closed = {}
    for name, matrix in dense.items():
        # One that cannot be written is a view of the batch's own memory.
        closed[name] = matrix[:count] if matrix.flags.writeable else matrix[:count].copy()
        closed[name][np.flatnonzero(gaps)] = matrix[last]
    return rows, closed


def _by_length(
    accepted: Array, dense: Tensors, sequences: dict[str, tuple[Array, Array, Array]]
) -> Iterator[tuple[Array, Tensors]]:
    lengths = np.stack([lengths[accepted] for _, _, lengths in sequences.values()])
    order = np.lexsort(lengths)
    for rows in np.split(accepted[order], np.flatnonzero(np.diff(lengths[:, order]).any(axis=0)) + 1):
        flat = {name: matrix[rows] for name, matrix in dense.items()}
        for name, (values, starts, counts) in sequences.items():
            flat[name] = values[starts[rows, np.newaxis] + np.arange(counts[rows[0]])]
        yield rows, flat


def _matrix(batch: pa.RecordBatch, feed: Feed, rejections: Rejections) -> Array:
    """One row per input row. Scalar columns are laid side by side; the engine transposes a cache-sized piece."""
    assert feed.widths
    if len(feed.columns) == 1:
        return _block(batch, feed.columns[0], feed.width, feed, rejections).T
    # Lines that are a power of two apart evict each other from the CPU's cache, and transpose five times slower.
    dtype = np.dtype(object if feed.dtype == "string" else feed.dtype)
    lines = np.empty((feed.width, batch.num_rows | 16), dtype)[:, : batch.num_rows]
    if feed.example and None in feed.missing.values():
        lines = np.ma.masked_array(lines, False)
    ends = np.cumsum(feed.widths)
    pending: Sequence[int] | Array = range(len(feed.columns))
    if dtype.kind == "f" and set(feed.widths) == {1}:
        pending = _copy_plain(batch.select(feed.columns), lines)
    for index in pending:
        width = feed.widths[index]
        lines[ends[index] - width : ends[index]] = _block(batch, feed.columns[index], width, feed, rejections)
    return lines.T


def _copy_plain(columns: pa.RecordBatch, lines: Array) -> Array:
    """Copies the columns of plain numbers with no nulls, and returns those that need a closer look."""
    copied = np.zeros(len(lines), bool)
    with np.errstate(over="ignore"):
        for index, column in enumerate(columns.columns):
            if is_plain(column.type) and not column.null_count:
                lines[index], copied[index] = column.to_numpy(), True
    return np.flatnonzero(~(copied & np.isfinite(lines).all(axis=1)))


def _block(batch: pa.RecordBatch, name: str, width: int, feed: Feed, rejections: Rejections) -> Array:
    """A column as `width` by rows."""
    values, lengths = _column(batch, name, width, feed, rejections)
    if lengths is None and width == 1:
        return values[np.newaxis]
    if lengths is None:
        lengths = np.ones(batch.num_rows, np.int64)
    fitting = lengths == width
    if fitting.all():
        return values.reshape(batch.num_rows, width).T
    rejections.add(np.flatnonzero(~fitting), f"column {name!r} does not hold {width} values")
    block = np.zeros_like(values, shape=(batch.num_rows, width))
    block[fitting] = values[np.repeat(fitting, lengths)].reshape(fitting.sum(), width)
    return block.T


def _sequence(batch: pa.RecordBatch, feed: Feed, rejections: Rejections) -> tuple[Array, Array, Array]:
    """The values, and where each row's start and how many they are."""
    name, step = feed.columns[0], feed.width
    values, lengths = _column(batch, name, None, feed, rejections)
    if lengths is None:
        lengths = np.ones(batch.num_rows, np.int64)
    rejections.add(np.flatnonzero(lengths % step), f"column {name!r} does not hold a multiple of {step} values")
    rejections.add(np.flatnonzero(lengths > MAX_ROW_VALUES), f"column {name!r} holds over {MAX_ROW_VALUES:,} values")
    return values, np.cumsum(lengths) - lengths, lengths


def _column(
    batch: pa.RecordBatch, name: str, width: int | None, feed: Feed, rejections: Rejections
) -> tuple[Array, Array | None]:
    """A column's values and, for a column of lists or vectors, how many each row has."""
    array, lengths, nulls = batch.column(name), None, np.empty(0, np.int64)
    if feed.dtype != "string":
        array = as_numerals(batch.field(name), array)
    if is_list(array.type) or (width and is_vector(array.type)):
        if array.null_count:
            nulls = np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))
        array, lengths = expand(array, width) if width and is_vector(array.type) else flatten(array)
        if name not in feed.missing:
            rejections.add(nulls, f"column {name!r} {NULL}")
        elif len(nulls) and width:
            array, lengths = _spell_out(array, lengths, nulls, width)
    values, problems = convert(array, feed.dtype, name)
    if name in feed.missing:
        values, missing = _fill(values, problems, feed, name)
        # A null sequence is an empty one, and counts as one missing value.
        rejections.note_fills(np.concatenate([_rows(missing, lengths), nulls[: 0 if width else None]]), name)
        problems = [(phrase, mask & ~missing) for phrase, mask in problems]
    for phrase, mask in problems:
        rejections.add(_rows(mask, lengths), f"column {name!r} {phrase}")
    return values, lengths


def _spell_out(leaves: pa.Array, lengths: Array, nulls: Array, width: int) -> tuple[pa.Array, Array]:
    """Turns each null row into `width` null values."""
    spelled = lengths.copy()
    spelled[nulls] = width
    added = np.repeat(spelled != lengths, spelled)
    return leaves.take(pa.array(np.cumsum(~added) - 1, mask=added)), spelled


def _fill(values: Array, problems: Problems, feed: Feed, name: str) -> tuple[Array, Array]:
    missing = np.zeros(len(values), bool)
    for phrase, mask in problems:
        if phrase in MISSING:
            missing |= mask
    filler = feed.missing[name]
    if filler is None and feed.example:
        return np.ma.masked_array(values, missing), missing
    if missing.any():
        values = values.copy()
        if feed.dtype == "string":
            values[missing] = np.array([str(filler or "").encode()], object)
        else:
            values[missing] = np.nan if filler is None else filler
    return values, missing


def _rows(mask: Array, lengths: Array | None) -> Array:
    """The row of each marked value."""
    marked = np.flatnonzero(mask)
    return marked if lengths is None or not len(marked) else np.searchsorted(np.cumsum(lengths), marked, side="right")

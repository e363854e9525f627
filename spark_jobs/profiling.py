"""Summarizes a split's scores and features on a sample of its rows."""

import contextlib

import numpy as np
import pyarrow as pa

from model_registry import numerals
from model_registry.model import Misfit
from model_registry.profile import Summary
from model_registry.savedmodel.values import MISSING, Array, convert, is_plain

QUANTILES = 101
ENOUGH_ROWS = 1024


class Sampler:
    """Keeps rows at even steps, and doubles the step whenever that gives twice its aim."""

    def __init__(self, rows: int, *, rest: int = 0) -> None:
        """Taking rows costs time per column, so past its first rows it skips `rest` times as many as it looks at."""
        self._aim, self._rest, self._step, self._seen, self._resting = rows, rest, 1, 0, 0
        self._taken: list[tuple[pa.RecordBatch, Array]] = []

    def add(self, batch: pa.RecordBatch) -> None:
        if self._resting > 0:
            self._resting -= batch.num_rows
            return
        while self._seen + batch.num_rows > 2 * self._aim * self._step:
            self._step *= 2
        picks = np.arange(-self._seen % self._step, batch.num_rows, self._step)
        if len(picks):
            self._taken.append((batch.take(picks), picks + self._seen))
        self._seen += batch.num_rows
        self._resting = self._rest * batch.num_rows * (self._seen >= ENOUGH_ROWS)

    def summaries(self, *, quantiles: bool) -> dict[str, Summary]:
        if not (batches := self._joined()):
            return {}
        names = batches[0].schema.names
        types = zip(*(batch.schema.types for batch in batches), strict=True)
        plain = [name for name, kinds in zip(names, types, strict=True) if all(map(is_plain, kinds))]
        found = {}
        if plain:
            parts = [batch.select(plain).to_tensor(null_to_nan=True, row_major=False).to_numpy() for batch in batches]
            found = dict(zip(plain, _summaries(np.concatenate(parts, dtype=float).T, quantiles), strict=True))
        for name in set(names) - set(plain):
            values = np.concatenate([_numbers(batch.field(name), batch[name]) for batch in batches])
            (found[name],) = _summaries(values[np.newaxis], quantiles)
        return {name: found[name] for name in names}

    def _joined(self) -> list[pa.RecordBatch]:
        """The rows at the last step, in one batch for each schema. Metadata counts: it holds a file's decimal mark."""
        joined, rest = [], self._taken
        while rest:
            same = [batch.schema.equals(rest[0][0].schema, check_metadata=True) for batch, _ in rest]
            batches, positions = zip(*(each for each, is_same in zip(rest, same, strict=True) if is_same), strict=True)
            joined.append(pa.concat_batches(batches).take(np.flatnonzero(np.concatenate(positions) % self._step == 0)))
            rest = [each for each, is_same in zip(rest, same, strict=True) if not is_same]
        return joined


def _numbers(field: pa.Field, column: pa.Array) -> Array:
    """NaN stands for a missing value, and infinity for one that is no number."""
    while hasattr(column.type, "value_field"):
        column = column.flatten()
    # Structs, and text that mostly does not spell numbers, have only a share of missing values.
    with contextlib.suppress(pa.ArrowException, Misfit):
        values, problems = convert(numerals.as_numerals(field, column), "float64", field.name)
        for phrase, mask in sorted(problems, key=lambda problem: problem[0] in MISSING):
            values = np.where(mask, np.nan if phrase in MISSING else np.inf, values)
        if np.isfinite(values).sum() >= np.isinf(values).sum():
            return values
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, np.inf)


def _summaries(lines: Array, quantiles: bool) -> list[Summary]:
    """One for each line of values."""
    usable = np.abs(lines) < 1e150
    counts = usable.sum(axis=1)
    means = lines.sum(axis=1, where=usable) / np.maximum(counts, 1)
    stds = np.sqrt((np.where(usable, lines - means[:, np.newaxis], 0) ** 2).sum(axis=1) / np.maximum(counts, 1))
    missing = np.isnan(lines).sum(axis=1) / max(lines.shape[1], 1)
    summaries = []
    for index, (mean, std, share) in enumerate(zip(means.tolist(), stds.tolist(), missing.tolist(), strict=True)):
        if not counts[index]:
            summaries.append(Summary(missing=share))
            continue
        deciles = np.quantile(lines[index, usable[index]], np.linspace(0, 1, QUANTILES)).tolist() if quantiles else ()
        summaries.append(Summary(mean=mean, std=std, missing=share, deciles=tuple(deciles)))
    return summaries

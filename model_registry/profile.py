"""What an hour's scores and features looked like, in a few numbers each."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence

from lakestore.documents import Value


class Summary(Value):
    """Of one column, on a sample."""

    mean: float | None = None
    """None, like `std`, where there were no numbers."""
    std: float | None = None
    missing: float = 0
    """The share of values that were null or NaN."""
    deciles: tuple[float, ...] = ()
    """Of a score: eleven values, from the least to the greatest. A split has more, to be merged."""


class Comparison(Value):
    """A version beside the serving one, on the same rows."""

    version: int
    rows: int
    mean_shift: float
    """The mean absolute difference between their scores. For labels and text, the share that differs."""
    largest_shift: float


def merge_summaries(groups: Sequence[tuple[int, Mapping[str, Summary]]]) -> dict[str, Summary]:
    """Each column's summary over all the groups, given each group's rows."""
    columns: dict[str, list[tuple[int, Summary]]] = {}
    for rows, summaries in groups:
        for name, summary in summaries.items() if rows else ():
            columns.setdefault(name, []).append((rows, summary))
    return {name: _merge(parts) for name, parts in columns.items()}


def distance(summary: Summary, baseline: Summary) -> float | None:
    """How far the mean and the spread have moved together, in the baseline's standard deviations."""
    if summary.mean is None or summary.std is None or baseline.mean is None or baseline.std is None:
        return None
    moved = math.hypot(summary.mean - baseline.mean, summary.std - baseline.std)
    # A column that used to be constant is measured by its own spread, or else its size.
    scale = baseline.std or summary.std or max(abs(baseline.mean), abs(summary.mean)) or 1
    return round(moved / scale, 3)


def _merge(parts: Sequence[tuple[int, Summary]]) -> Summary:
    missing = _short(sum(rows * each.missing for rows, each in parts) / sum(rows for rows, _ in parts))
    moments = [(rows * (1 - each.missing), each.mean, each.std or 0) for rows, each in parts if each.mean is not None]
    if not (total := sum(weight for weight, _, _ in moments)):
        return Summary(missing=missing)
    mean = sum(weight / total * own for weight, own, _ in moments)
    variance = sum(weight / total * (std**2 + (own - mean) ** 2) for weight, own, std in moments)
    points = sorted((value, rows / len(each.deciles)) for rows, each in parts for value in each.deciles)
    reached = list(itertools.accumulate(weight for _, weight in points))
    places = (bisect.bisect_left(reached, reached[-1] * (tenth / 10)) for tenth in range(11) if points)
    std = math.sqrt(variance)
    return Summary(
        mean=_short(mean, 12 if std < abs(mean) / 1000 else 6),
        std=_short(std) if std > abs(mean) * 1e-12 else 0,
        missing=missing,
        deciles=tuple(_short(points[place][0]) for place in places),
    )


def _short(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")

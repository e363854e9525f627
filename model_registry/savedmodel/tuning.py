"""Finds an engine's best batch size."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.engine import Engine
from model_registry.savedmodel.scorer import Scorer

BATCH_SIZES = (16, 64, 256, 1024, 4096)
LONG_CALL_S = 0.02
"""Once a call takes this long, a larger batch is tried only while the last step up gained clearly."""
CLEAR_GAIN = 1.15
LONGEST_CALL_S = 1.0
TIMING_S = 0.03
"""About how long one timing runs. Scoring reads as many rows at a time, which spreads the cost of each column."""


class Tuned(NamedTuple):
    batch_rows: int
    rows_per_s: float


def tune(engine: Engine, binding: Binding, rows: pa.RecordBatch) -> Tuned:
    sizes = sorted({min(size, binding.most_rows) for size in BATCH_SIZES})
    tried: list[Tuned] = []
    for size in [binding.fixed_batch] if binding.fixed_batch else sizes:
        scorer = Scorer(engine, binding, size)
        calls = int(TIMING_S / _seconds(scorer, _repeated(rows, size)))
        batch = _repeated(rows, size * max(1, min(calls, 16, binding.most_rows // size)))
        rate = batch.num_rows / min(_seconds(scorer, batch) for _ in range(3))
        gained = not tried or rate > CLEAR_GAIN * tried[-1].rows_per_s
        tried.append(Tuned(size, rate))
        if size / rate > (LONGEST_CALL_S if gained else LONG_CALL_S):
            break
    return max(tried, key=lambda each: each.rows_per_s)


def _repeated(rows: pa.RecordBatch, count: int) -> pa.RecordBatch:
    return rows.take(np.arange(count) % rows.num_rows)


def _seconds(scorer: Scorer, batch: pa.RecordBatch) -> float:
    """CPU time where that is less, so that a busy spell of the machine picks no engine and refuses no version."""
    started, started_cpu = time.perf_counter(), time.process_time()
    scorer.score(batch)
    return min(time.perf_counter() - started, time.process_time() - started_cpu)

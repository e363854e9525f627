"""Aligns a model's outputs with its input rows."""

import numpy as np
import pyarrow as pa

from model_registry.model import ScoredBatch


def restore_rejected_rows(scored: ScoredBatch) -> pa.RecordBatch:
    """Return a row of outputs for each input row. A rejected row's outputs are null."""
    if scored.outputs.num_rows == len(scored.reasons):
        return scored.outputs
    is_rejected = scored.reasons.is_valid().to_numpy(zero_copy_only=False)
    return scored.outputs.take(pa.array(np.cumsum(~is_rejected) - 1, mask=is_rejected))

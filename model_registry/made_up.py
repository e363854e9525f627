"""Rows that fit a model's inputs, for vetting it where there are no real ones."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa

from lakestore import UsageError
from model_registry import kinds
from model_registry.settings import Recipe

ROWS = 256
FREE_LENGTH = 8


def made_up_rows(folder: Path, recipe: Recipe) -> pa.RecordBatch:
    if kinds.kind_of(folder) == "language":
        raise UsageError("A language model is vetted on real prompts. Pass sample=, a DataFrame with some.")
    from model_registry.savedmodel.describing import describe

    described = describe(folder, recipe.signature, recipe.tags)
    random, columns = np.random.default_rng(0), {}
    mapping = recipe.inputs | described.own_inputs
    for tensor in [*described.inputs, *(tensor for tensor in described.optional_inputs if tensor.name in mapping)]:
        names = mapping.get(tensor.name, (tensor.name,))
        width = math.prod(FREE_LENGTH if size < 0 else size for size in tensor.shape or ()) if len(names) == 1 else 1
        for name in names:
            values = (
                random.standard_normal(ROWS * width)
                if "float" in tensor.dtype
                else random.integers(2, size=ROWS * width)
            )
            column = pa.array(values.astype(str) if tensor.dtype == "string" else values)
            columns[name] = column if width == 1 else pa.FixedSizeListArray.from_arrays(column, width)
    return pa.record_batch(columns)

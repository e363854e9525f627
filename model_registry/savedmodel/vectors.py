"""Spark ML vectors, dense and sparse, as Spark stores them: a struct of type, size, indices and values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from model_registry.savedmodel.values import Array, flatten

_SPARSE = 0


def is_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"type", "size", "indices", "values"}


def vector_sizes(array: pa.StructArray) -> Array:
    sparse = pc.equal(pc.struct_field(array, "type"), _SPARSE)
    sizes = pc.if_else(sparse, pc.struct_field(array, "size"), pc.list_value_length(pc.struct_field(array, "values")))
    return sizes.fill_null(0).to_numpy().astype(np.int64)


def expand(array: pa.StructArray, width: int) -> tuple[pa.Array, Array]:
    """Every value, and how many each row has. A vector of another size, or with impossible indices, has none."""
    sparse = pc.equal(pc.struct_field(array, "type"), _SPARSE).fill_null(False).to_numpy(zero_copy_only=False)
    values, counts = flatten(pc.struct_field(array, "values"))
    if not sparse.any():
        return values, counts
    indices, index_counts = flatten(pc.struct_field(array, "indices"))
    fitting = (vector_sizes(array) == width) & (index_counts == counts * sparse)
    rows = np.repeat(np.arange(len(array)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    places[(sparse & fitting)[rows]] = indices.fill_null(-1).to_numpy()[np.repeat(fitting, index_counts)]
    fitting[rows[(places < 0) | (places >= width)]] = False
    fitting[rows[1:][(rows[1:] == rows[:-1]) & (np.diff(places) <= 0)]] = False
    dense, kept = np.zeros((int(fitting.sum()), width)), fitting[rows]
    dense[(np.cumsum(fitting) - 1)[rows[kept]], places[kept]] = values.to_numpy(zero_copy_only=False)[kept]
    return pa.array(dense.reshape(-1)), fitting * width

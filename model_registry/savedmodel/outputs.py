"""Binds a model's outputs to the output's columns."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from model_registry.columns import nearest
from model_registry.model import Misfit
from model_registry.savedmodel.binding import Output, Tensor
from model_registry.settings import Recipe


def as_lists(tensors: Sequence[Tensor]) -> tuple[Output, ...]:
    """The form that holds any result, in which vetting learns what the signature leaves open."""
    return tuple(Output(name=each.name, dtype=each.dtype.replace("string", "binary"), scalar=False) for each in tensors)


def bind_outputs(
    tensors: Sequence[Tensor], recipe: Recipe, lists: pa.RecordBatch, *, sequences: bool
) -> tuple[Output, ...]:
    """`lists` are the sample's results."""
    names = [tensor.name for tensor in tensors]
    for section, keys in (("rename", recipe.rename), ("argmax", recipe.argmax)):
        if stray := [name for name in keys if name not in names]:
            raise Misfit(
                f"[model.{section}] names {stray[0]!r}, but its outputs are {names}.{nearest(stray[0], names)}"
            )
    outputs = []
    for tensor, column in zip(tensors, lists.columns, strict=True):
        free = sequences and (tensor.shape is None or -1 in tensor.shape)
        scalar = not free and pc.all(pc.equal(column.value_lengths(), 1)).as_py()
        dtype = "binary" if tensor.dtype == "string" and not _is_utf8(column.flatten()) else tensor.dtype
        name, label = recipe.rename.get(tensor.name, tensor.name), recipe.argmax.get(tensor.name)
        if label != name:
            outputs.append(Output(name=name, dtype=dtype, scalar=scalar, source=tensor.name))
        if label:
            if scalar or tensor.dtype == "string" or sum(size != 1 for size in tensor.shape or ()) > 1:
                raise Misfit(f"[model.argmax] needs one vector of numbers per row, which {tensor.name!r} is not.")
            outputs.append(Output(name=label, dtype="int64", scalar=True, source=tensor.name, argmax=True))
    folded = [output.name.casefold() for output in outputs]
    if twice := [output.name for output in outputs if folded.count(output.name.casefold()) > 1]:
        raise Misfit(f"Two of its output columns would be called {twice[0]!r}. Change one under [model.rename].")
    return tuple(outputs)


def _is_utf8(values: pa.Array) -> bool:
    try:
        values.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True

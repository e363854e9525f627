"""Applies a function to the leaves of a nested Arrow array."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from pyarrow import types

LeafFunction = Callable[[pa.Array, pa.Field], pa.Array]


def iter_fields(field: pa.Field) -> Iterator[pa.Field]:
    """Yield `field` and all of its descendants, depth first."""
    yield field
    data_type = getattr(field.type, "storage_type", field.type)
    for index in range(data_type.num_fields):
        yield from iter_fields(data_type.field(index))


def transform_leaves(array: pa.Array, field: pa.Field, function: LeafFunction) -> pa.Array:
    """Call `function` on each leaf in schema order. Return `array` itself if `function` replaces none."""
    data_type = array.type
    if isinstance(array, pa.ExtensionArray) and types.is_nested(data_type.storage_type):
        storage = array.storage
        transformed = transform_leaves(storage, field, function)
        return array if transformed is storage else transformed
    if types.is_struct(data_type):
        children = [array.field(index) for index in range(data_type.num_fields)]
        new_children = [transform_leaves(*pair, function) for pair in zip(children, data_type, strict=True)]
        if all(new is old for new, old in zip(new_children, children, strict=True)):
            return array
        fields = [child_field.with_type(child.type) for child_field, child in zip(data_type, new_children, strict=True)]
        return pa.StructArray.from_arrays(new_children, fields=fields, mask=array.is_null())
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):  # A map is a ListArray.
        values = array.values
        new_values = transform_leaves(values, data_type.field(0), function)
        if new_values is values:
            return array
        list_type = replace_children(data_type, [data_type.field(0).with_type(new_values.type)])
        buffers = array.buffers()[: data_type.num_buffers]
        return pa.Array.from_buffers(list_type, len(array), buffers, offset=array.offset, children=[new_values])
    return function(array, field)


def transform_field(field: pa.Field, function: LeafFunction) -> pa.Field:
    """Return `field` with the type that `transform_leaves` produces."""
    return field.with_type(transform_leaves(pa.nulls(0, field.type), field, function).type)


def replace_children(data_type: pa.DataType, children: Sequence[pa.Field]) -> pa.DataType:
    """Return a struct, map or list type with other child fields. A list view becomes a list."""
    if types.is_struct(data_type):
        return pa.struct(children)
    (child,) = children
    if types.is_map(data_type):
        return pa.map_(*child.type, keys_sorted=data_type.keys_sorted)
    if types.is_fixed_size_list(data_type):
        return pa.list_(child, data_type.list_size)
    return pa.large_list(child) if types.is_large_list(data_type) else pa.list_(child)

"""Converts the Arrow types that Spark cannot read from Parquet, where no value changes. The others are refused."""

import uuid
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from lakestore import HourscoreError
from spark_jobs.reading.nested import iter_fields, transform_field, transform_leaves

MAX_DECIMAL_PRECISION = 38
_MIN_REDUCED_SCALE = 18
_SIGNED_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}


class OutputTypeError(HourscoreError):
    def __init__(self, field: pa.Field, problem: str, remedy: str) -> None:
        super().__init__(
            f"Spark could not read column {field.name!r} ({field.type}) in the output: {problem}. "
            f"Remove it from input.keep, or {remedy} upstream."
        )
        self.column = field.name


class OutputConverter:
    """For batches of one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        for field in schema:
            _check_structure(field)
        if duplicate := _find_duplicate(schema.names):
            raise OutputTypeError(schema.field(schema.names.index(duplicate)), "its name is not unique", "rename it")
        self.schema = pa.schema([transform_field(field, _convert_leaf) for field in schema])
        self._indices = [index for index, field in enumerate(schema) if field != self.schema.field(index)]

    def convert_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for index in self._indices:
            field = batch.field(index)
            try:
                converted = transform_leaves(batch.column(index), field, _convert_leaf)
            except pa.ArrowInvalid as error:
                problem = f"a value would change as {self.schema.field(index).type} ({error})"
                raise OutputTypeError(field, problem, "round it or cast it to a string") from error
            batch = batch.set_column(index, self.schema.field(index), converted)
        return batch


def get_inferred_schema(schema: pa.Schema) -> pa.Schema:
    """Replace the types that pyspark cannot describe with those that Spark infers from a part."""
    return pa.schema([transform_field(field, _convert_leaf_as_inferred) for field in schema])


def _convert_leaf_as_inferred(values: pa.Array, field: pa.Field) -> pa.Array:
    values = getattr(values, "storage", values)
    if types.is_duration(values.type) and values.type.unit != "us":
        return values.cast(pa.int64())  # Spark would take the values for microseconds.
    return values.cast(_SIGNED_TYPES.get(values.type, values.type))


def _check_structure(field: pa.Field) -> None:
    for child in iter_fields(field):
        data_type = child.type
        is_empty_struct = types.is_struct(data_type) and not data_type.num_fields
        if is_empty_struct or types.is_union(data_type) or types.is_interval(data_type):
            raise OutputTypeError(field, f"Parquet has no type for {data_type}", "cast it to a string")
        if types.is_struct(data_type) and (duplicate := _find_duplicate(data_type.names)):
            raise OutputTypeError(field, f"the name of its field {duplicate!r} is not unique", "rename that field")


def _find_duplicate(names: Iterable[str]) -> str | None:
    """Spark ignores letter case."""
    names = list(names)
    counts = Counter(name.lower() for name in names)
    return next((name for name in names if counts[name.lower()] > 1), None)


def _convert_leaf(values: pa.Array, field: pa.Field) -> pa.Array:
    """Raise `ArrowInvalid` if a value would change."""
    data_type = values.type
    if isinstance(values, pa.UuidArray):
        return _format_uuids(values.storage)
    if isinstance(values, pa.ExtensionArray | pa.DictionaryArray):
        plain = values.storage if isinstance(values, pa.ExtensionArray) else values.dictionary_decode()
        converted = transform_leaves(plain, field, _convert_leaf)
        return values if converted is plain else converted
    if types.is_timestamp(data_type) and data_type.unit == "ns":
        return values.cast(pa.timestamp("us", data_type.tz))
    if types.is_float16(data_type):
        return values.cast(pa.float32())
    if types.is_time(data_type):
        return values.cast(pa.string())
    if types.is_decimal(data_type) and data_type.precision > MAX_DECIMAL_PRECISION:
        integer_digits = data_type.precision - data_type.scale
        scale = min(data_type.scale, max(MAX_DECIMAL_PRECISION - integer_digits, _MIN_REDUCED_SCALE))
        return values.cast(pa.decimal128(MAX_DECIMAL_PRECISION, scale))
    return values


def _format_uuids(values: pa.Array) -> pa.Array:
    return pa.array([value and str(uuid.UUID(bytes=value)) for value in values.to_pylist()], pa.string())

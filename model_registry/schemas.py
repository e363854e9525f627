"""Arrow schemas as text, and the one schema that holds several."""

import base64
import itertools
from collections.abc import Iterable, Sequence

import pyarrow as pa

from lakestore import HourscoreError


def encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.remove_metadata().serialize()).decode()


def decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def widest(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them. One that is text here and a number there, as JSON allows, is text."""
    fields: dict[str, list[pa.Field]] = {}
    for field in itertools.chain.from_iterable(dict.fromkeys(schemas)):
        fields.setdefault(field.name, []).append(field)
    return pa.schema(map(_widest_field, fields.values()))


def _widest_field(fields: Sequence[pa.Field]) -> pa.Field:
    if any(field.type == pa.string() for field in fields):
        fields = [field for field in fields if field.type not in (pa.bool_(), pa.int64(), pa.float64())]
    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise HourscoreError(f"The files disagree about a column's type, so write it with one type. {error}") from error

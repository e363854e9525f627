"""Reads a Parquet footer, and patches each column that pyarrow cannot map, for which it would refuse the file."""

import base64
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from spark_jobs.reading import wire_formats as wire
from spark_jobs.reading.nested import replace_children
from spark_jobs.reading.wire_formats import ThriftStruct

_TAIL_BYTES = 64 << 10
_SIGNATURE_BYTES = 28
_MAGIC = b"PAR1"
_ARROW_SCHEMA_KEY = b"ARROW:schema"
_PLAIN_TYPES_BY_ID = {
    pa.large_string().id: pa.string(),
    pa.string_view().id: pa.string(),
    pa.binary_view().id: pa.binary(),
}
_PARSE_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)

# Field ids of FileMetaData, SchemaElement, RowGroup and ColumnChunk, and enum values, from parquet.thrift.
_VERSION, _SCHEMA, _ROW_COUNT, _ROW_GROUPS = 1, 2, 3, 4
_TYPE, _TYPE_LENGTH, _REPETITION, _NAME, _CHILD_COUNT, _CONVERTED_TYPE, _LOGICAL_TYPE = 1, 2, 3, 4, 5, 6, 10
_ROW_GROUP_CHUNKS, _CHUNK_CRYPTO_METADATA = 1, 8
_REQUIRED, _OPTIONAL = wire.encode_thrift_int(0), wire.encode_thrift_int(1)
_MAP, _MAP_KEY_VALUE, _LIST = map(wire.encode_thrift_int, (1, 2, 3))


class Footer(NamedTuple):
    metadata: pq.FileMetaData
    map_types: Mapping[str, pa.DataType] = {}
    """The real type of each column whose maps `metadata` declares as lists of structs."""
    unreadable: Mapping[str, str] = {}
    """The cause for each column that must not be decoded."""


def read_footer(file: pa.OSFile | IO[bytes]) -> Footer:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL_BYTES, 0))
    tail = file.read(_TAIL_BYTES)
    footer_size = int.from_bytes(tail[-8:-4], "little") + 8
    if len(tail) < footer_size <= size and tail.endswith(_MAGIC):
        file.seek(size - footer_size)
        tail = file.read(footer_size)
    encoded = tail[-footer_size:-8]
    try:
        metadata = pq.read_metadata(pa.BufferReader(tail))
        # A signature follows the footer of a file that has encrypted columns.
        if metadata.serialized_size == len(encoded) - _SIGNATURE_BYTES:
            return _patch_footer(encoded)
        return Footer(_simplify_stored_types(metadata, encoded))
    except _PARSE_ERRORS:
        with contextlib.suppress(*_PARSE_ERRORS, LookupError, RecursionError):
            if tail.endswith(_MAGIC):
                return _patch_footer(encoded)
        raise


def _parse_metadata(encoded: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(encoded + len(encoded).to_bytes(4, "little") + _MAGIC))


def _simplify_stored_types(metadata: pq.FileMetaData, encoded: bytes) -> pq.FileMetaData:
    """Remove from the stored Arrow schema the layouts that only Arrow distinguishes.

    As a dictionary, each batch would hold a copy of its row group's distinct values. Arrow cannot filter a view.
    """
    stored = (metadata.metadata or {}).get(_ARROW_SCHEMA_KEY)
    if not stored:
        return metadata
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    fields = [_simplify_field(field) for field in schema]
    if fields == list(schema):
        return metadata
    replacement = base64.b64encode(pa.schema(fields).serialize())
    old_field, new_field = wire.encode_thrift_binary(stored), wire.encode_thrift_binary(replacement)
    return _parse_metadata(encoded.replace(old_field.data, new_field.data))


def _simplify_field(field: pa.Field) -> pa.Field:
    data_type = field.type.value_type if types.is_dictionary(field.type) else field.type
    if children := [_simplify_field(data_type.field(index)) for index in range(data_type.num_fields)]:
        return field.with_type(replace_children(data_type, children))
    return field.with_type(_PLAIN_TYPES_BY_ID.get(data_type.id, data_type))


def _patch_footer(encoded: bytes) -> Footer:
    """Keep the number and order of the leaves, so that the row groups stay valid."""
    file_metadata, _ = wire.decode_thrift_struct(encoded)
    root, *elements = wire.decode_thrift_structs(file_metadata[_SCHEMA])
    for element in elements:
        element[_NAME] = wire.encode_thrift_binary(_get_name(element).encode())
    schema, map_types, unreadable = [root], {}, {}
    for column in _split_columns(elements):
        name = _get_name(column[0])
        try:
            _get_arrow_type(column)
        except _PARSE_ERRORS as error:
            try:
                map_types[name] = _get_arrow_type(_require_map_keys(column))
                column = _declare_maps_as_lists(column)
            except _PARSE_ERRORS:
                unreadable[name] = str(error)
                column = _create_stub(column)
        schema += column
    encoded = wire.encode_thrift_struct(file_metadata | {_SCHEMA: wire.encode_thrift_structs(schema)})
    try:
        metadata = _simplify_stored_types(_parse_metadata(encoded), encoded)
    except _PARSE_ERRORS:
        # The stored Arrow schema only refines Parquet's own types, and Spark ignores it too.
        metadata = _parse_metadata(encoded.replace(_ARROW_SCHEMA_KEY, _ARROW_SCHEMA_KEY.swapcase()))
    encrypted = dict.fromkeys(_iter_encrypted_columns(file_metadata, schema[1:]), "it is encrypted")
    return Footer(metadata, map_types, unreadable | encrypted)


def _iter_encrypted_columns(file_metadata: ThriftStruct, elements: Sequence[ThriftStruct]) -> Iterator[str]:
    """pyarrow aborts the process if the metadata of such a column's chunk is accessed."""
    names = [_get_name(column[0]) for column in _split_columns(elements) for _ in filter(_is_leaf, column)]
    for row_group in wire.decode_thrift_structs(file_metadata[_ROW_GROUPS])[:1]:
        for name, chunk in zip(names, wire.decode_thrift_structs(row_group[_ROW_GROUP_CHUNKS]), strict=False):
            if _CHUNK_CRYPTO_METADATA in chunk:
                yield name


def _get_name(element: ThriftStruct) -> str:
    return wire.decode_thrift_binary(element[_NAME]).decode(errors="replace")


def _is_leaf(element: ThriftStruct) -> bool:
    return _TYPE in element and not _get_child_count(element)


def _get_child_count(element: ThriftStruct) -> int:
    return wire.decode_thrift_int(element[_CHILD_COUNT]) if _CHILD_COUNT in element else 0


def _split_columns(elements: Sequence[ThriftStruct]) -> Iterator[list[ThriftStruct]]:
    """Yield each top-level column's elements. The schema is a tree in preorder."""
    column, missing_count = [], 1
    for element in elements:
        column.append(element)
        missing_count += _get_child_count(element) - 1
        if not missing_count:
            yield column
            column, missing_count = [], 1


def _get_arrow_type(column: Sequence[ThriftStruct]) -> pa.DataType:
    """Parse a footer that has only this column."""
    root = {_NAME: wire.encode_thrift_binary(b"schema"), _CHILD_COUNT: wire.encode_thrift_int(1)}
    file_metadata = {
        _VERSION: wire.encode_thrift_int(1),
        _SCHEMA: wire.encode_thrift_structs([root, *column]),
        _ROW_COUNT: wire.encode_thrift_int(0, wire.THRIFT_I64),
        _ROW_GROUPS: wire.encode_thrift_structs([]),
    }
    return _parse_metadata(wire.encode_thrift_struct(file_metadata)).schema.to_arrow_schema().field(0).type


def _find_maps(column: Sequence[ThriftStruct]) -> list[int]:
    """Return each map's index. Its repeated group and its key follow it. Hive annotates either as MAP_KEY_VALUE."""
    indices: list[int] = []
    for index, element in enumerate(column[:-2]):
        if element.get(_CONVERTED_TYPE) in (_MAP, _MAP_KEY_VALUE) and index - 1 not in indices:
            indices.append(index)
    return indices


def _require_map_keys(column: Sequence[ThriftStruct]) -> list[ThriftStruct]:
    """This gives the right type but the wrong definition levels, so it cannot be used to decode."""
    patched = list(column)
    for index in _find_maps(column):
        patched[index + 2] = column[index + 2] | {_REPETITION: _REQUIRED}
    return patched


def _declare_maps_as_lists(column: Sequence[ThriftStruct]) -> list[ThriftStruct]:
    """A list of (key, value) structs has a map's layout, and allows the optional key that Presto writes."""
    patched = [dict(element) for element in column]
    for index in _find_maps(column):
        for element in patched[index : index + 2]:
            element.pop(_CONVERTED_TYPE, None)
            element.pop(_LOGICAL_TYPE, None)
        patched[index][_CONVERTED_TYPE] = _LIST
    return patched


def _create_stub(column: Sequence[ThriftStruct]) -> list[ThriftStruct]:
    """Return a flat struct of the column's leaves, without annotations."""
    leaves = [
        {field_id: element[field_id] for field_id in (_TYPE, _TYPE_LENGTH, _REPETITION, _NAME) if field_id in element}
        for element in filter(_is_leaf, column)
    ]
    return [
        {_REPETITION: _OPTIONAL, _NAME: column[0][_NAME], _CHILD_COUNT: wire.encode_thrift_int(len(leaves))},
        *leaves,
    ]

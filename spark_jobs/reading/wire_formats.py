"""Splits Thrift compact structs and Protocol Buffers messages into fields, for what pyarrow hides of a footer.

Truncated or malformed data raises `IndexError` or `KeyError`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

THRIFT_I32, THRIFT_I64, THRIFT_BINARY, THRIFT_LIST, THRIFT_STRUCT = 5, 6, 8, 9, 12
_THRIFT_FIXED_SIZES = {1: 0, 2: 0, 3: 1, 7: 8}


class ThriftField(NamedTuple):
    type_id: int
    data: bytes
    """The encoded value."""


ThriftStruct = dict[int, ThriftField]
"""By field id."""


def decode_varint(data: bytes, position: int = 0) -> tuple[int, int]:
    """Return the value and the position after it."""
    value = shift = 0
    while True:
        byte = data[position]
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
        if byte < 0x80:
            return value, position


def iter_varints(data: bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        value, position = decode_varint(data, position)
        yield value


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode_varint(value >> 7)


def decode_protobuf(data: bytes) -> defaultdict[int, list[Any]]:
    """Return the values of each field number: an int for a varint, else the encoded bytes."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = decode_varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, position = decode_varint(data, position)
            fields[number].append(value)
            continue
        size, position = decode_varint(data, position) if wire_type == 2 else ({1: 8, 5: 4}[wire_type], position)
        fields[number].append(data[position : position + size])
        position += size
    return fields


def decode_thrift_int(field: ThriftField) -> int:
    """For a value that is not negative."""
    return decode_varint(field.data)[0] >> 1


def encode_thrift_int(value: int, type_id: int = THRIFT_I32) -> ThriftField:
    """For a value that is not negative."""
    return ThriftField(type_id, encode_varint(value << 1))


def decode_thrift_binary(field: ThriftField) -> bytes:
    return field.data[decode_varint(field.data)[1] :]


def encode_thrift_binary(value: bytes) -> ThriftField:
    return ThriftField(THRIFT_BINARY, encode_varint(len(value)) + value)


def decode_thrift_struct(data: bytes, position: int = 0) -> tuple[ThriftStruct, int]:
    """Return the fields and the position after the struct."""
    fields, field_id = {}, 0
    while header := data[position]:
        delta, type_id = divmod(header, 16)
        if delta:
            field_id, start = field_id + delta, position + 1
        else:
            zigzag_id, start = decode_varint(data, position + 1)
            field_id = zigzag_id >> 1
        position = _skip_thrift_value(data, start, type_id)
        fields[field_id] = ThriftField(type_id, data[start:position])
    return fields, position + 1


def encode_thrift_struct(fields: ThriftStruct) -> bytes:
    encoded = (bytes([field.type_id]) + encode_varint(field_id << 1) + field.data for field_id, field in fields.items())
    return b"".join(encoded) + b"\0"


def decode_thrift_structs(field: ThriftField) -> list[ThriftStruct]:
    count, _, position = _decode_thrift_list_header(field.data, 0)
    structs = []
    for _ in range(count):
        struct, position = decode_thrift_struct(field.data, position)
        structs.append(struct)
    return structs


def encode_thrift_structs(structs: Sequence[ThriftStruct]) -> ThriftField:
    header = bytes([0xF0 | THRIFT_STRUCT]) + encode_varint(len(structs))
    return ThriftField(THRIFT_LIST, header + b"".join(map(encode_thrift_struct, structs)))


def _decode_thrift_list_header(data: bytes, position: int) -> tuple[int, int, int]:
    """Return the element count, the element type id and the position of the first element."""
    count, type_id = divmod(data[position], 16)
    count, position = decode_varint(data, position + 1) if count == 15 else (count, position + 1)
    if count > len(data) - position:
        raise IndexError(f"list of {count} elements exceeds the data")
    return count, type_id, position


def _skip_thrift_value(data: bytes, position: int, type_id: int) -> int:
    if type_id in (4, THRIFT_I32, THRIFT_I64):
        return decode_varint(data, position)[1]
    if type_id == THRIFT_BINARY:
        size, position = decode_varint(data, position)
        return position + size
    if type_id == THRIFT_STRUCT:
        return decode_thrift_struct(data, position)[1]
    if type_id == THRIFT_LIST:
        count, element_type_id, position = _decode_thrift_list_header(data, position)
        for _ in range(count):
            # A boolean takes a byte in a list, and none in a struct.
            position = _skip_thrift_value(data, position, max(element_type_id, 3))
        return position
    return position + _THRIFT_FIXED_SIZES[type_id]

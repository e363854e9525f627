"""The parts of an ORC footer that pyarrow does not expose. Field numbers are those of orc_proto.proto."""

from pyarrow import orc

from spark_jobs.reading.wire_formats import decode_protobuf, iter_varints

_TAIL_FOOTER = 2
_FOOTER_STRIPES, _FOOTER_TYPES, _FOOTER_STATISTICS, _FOOTER_CALENDAR = 3, 4, 7, 11
_STRIPE_ROW_COUNT = 5
_TYPE_KIND, _TYPE_SUBTYPES, _TYPE_FIELD_NAMES = 1, 2, 3
_STATISTICS_VALUE_COUNT = 1
_LENGTH_SUM_FIELDS = ((4, 3), (8, 1))
"""Where ColumnStatistics has the total length of a column's strings, and of its binaries."""
_PROLEPTIC_GREGORIAN = 2
_VALUE_BYTES_BY_KIND = {0: 1, 1: 1, 2: 2, 4: 8, 6: 8, 9: 8, 12: 0, 14: 16, 18: 8}
"""In Arrow. Other kinds take 4 bytes, for a value or for an offset."""


class OrcFooter:
    def __init__(self, file: orc.ORCFile) -> None:
        footer = decode_protobuf(decode_protobuf(file.reader.serialized_file_tail())[_TAIL_FOOTER][0])
        self._types, self._statistics = footer[_FOOTER_TYPES], footer[_FOOTER_STATISTICS]
        root = decode_protobuf(self._types[0])
        self.column_names: list[str] = [name.decode(errors="replace") for name in root[_TYPE_FIELD_NAMES]]
        self._column_ids = dict(zip(self.column_names, self._get_subtypes(0), strict=False))
        self.stripe_row_counts = [sum(decode_protobuf(stripe)[_STRIPE_ROW_COUNT]) for stripe in footer[_FOOTER_STRIPES]]
        self.is_proleptic = _PROLEPTIC_GREGORIAN in footer[_FOOTER_CALENDAR]
        self.has_statistics = len(self._statistics) == len(self._types)

    def estimate_bytes(self, name: str) -> int:
        """Return the decoded size of a top-level column in the whole file, or 0 without statistics."""
        return self._estimate_subtree_bytes(self._column_ids[name]) if self.has_statistics else 0

    def _estimate_subtree_bytes(self, column_id: int) -> int:
        kind = sum(decode_protobuf(self._types[column_id])[_TYPE_KIND])
        statistics = decode_protobuf(self._statistics[column_id])
        size = sum(statistics[_STATISTICS_VALUE_COUNT]) * _VALUE_BYTES_BY_KIND.get(kind, 4)
        for message_number, sum_number in _LENGTH_SUM_FIELDS:
            for message in statistics[message_number]:
                size += sum(decode_protobuf(message)[sum_number]) >> 1  # ZigZag encoding
        return size + sum(map(self._estimate_subtree_bytes, self._get_subtypes(column_id)))

    def _get_subtypes(self, column_id: int) -> list[int]:
        """A repeated field may be packed or not."""
        values = decode_protobuf(self._types[column_id])[_TYPE_SUBTYPES]
        return [subtype for value in values for subtype in ([value] if isinstance(value, int) else iter_varints(value))]

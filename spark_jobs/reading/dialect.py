"""How one CSV file is written, according to its first lines: its separator, its header and its columns' shapes."""

import contextlib
import csv
import enum
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from model_registry import numerals

SEPARATORS = ",;\t|"
HEAD_ROWS = 200
HEADER_WITHIN = 50
SHAPE_VALUES = 25
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
IP_ADDRESS = rf"^{_OCTET}(?:\.{_OCTET}){{3}}$"
"""One such as 192.168.100.200 is also a number with thousands separators."""
MISSING_VALUE = r"(?i:na|n/a|#n/a|nan|null|none|-|\?)"

_MISSING = re.compile(rf"\s*{MISSING_VALUE}?\s*")


class Shape(enum.Enum):
    """What most of a column's values look like. A line that departs from it may not be a row."""

    NUMBER = enum.auto()
    TOKEN = enum.auto()
    """With a digit and no space, such as an id or a date."""
    TEXT = enum.auto()


class Record(NamedTuple):
    cells: list[str]
    start: int
    end: int


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str, ...]
    header_start: int
    header_end: int
    """The byte at which the rows start."""
    is_padded: bool = False
    """Whether spaces surround the separators."""
    is_text_quoted: bool = False
    """Whether the writer quotes all text, in the header and in the rows."""
    titles: Sequence[Record] = ()
    """The records above the header."""
    sample: Sequence[Sequence[str]] = ()
    """Each column's values in the first rows."""

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        return [_detect_shape(values) for values in self.sample]

    @functools.cached_property
    def field_patterns(self) -> list[str]:
        """For each column, a regular expression for a typical value without quoting. RE2 and `re` both accept it."""
        ends = rf"{self.separator}\r\n"
        characters = {Shape.NUMBER: f"[^{ends}a-df-zA-DF-Z]", Shape.TOKEN: f"[^{ends} ]"}
        patterns, has_required = [], False
        for shape, values in zip(self.shapes, self.sample, strict=True):
            if shape is Shape.TEXT:
                patterns.append(f"[^{ends}]*")
            elif has_required or any(map(is_missing, values)):
                patterns.append(rf" *(?:{characters[shape]}*\d{characters[shape]}*|{MISSING_VALUE})? *")
            else:
                # One column, usually the id, must have a value. Otherwise a line of bare separators would match.
                patterns.append(rf" *{characters[shape]}*\d{characters[shape]}* *")
                has_required = True
        return patterns

    @functools.cached_property
    def row_pattern(self) -> str:
        return f"[{self.separator}]".join(self.field_patterns)


def read_dialect(head: bytes, known: Collection[str]) -> Dialect:
    """`head` is the file's first lines. `known` are names that tell the header from a title above it."""
    text, known = head.decode("utf-8-sig"), {name.casefold() for name in known}
    tables = {separator: list(itertools.islice(_iter_records(text, separator), HEAD_ROWS)) for separator in SEPARATORS}
    widths = {separator: Counter(len(row.cells) for row in rows[::-1]) for separator, rows in tables.items()}

    def rank_header(choice: tuple[str, int]) -> tuple[int, bool, int]:
        separator, index = choice
        cells = [cell.strip().casefold() for cell in tables[separator][index].cells]
        usual = widths[separator].most_common(1)[0][0]
        words = {cell for cell in cells if re.search(r"[^\d\s.,;|eE+-]", cell)}
        return len(known.intersection(cells)), len(cells) == usual > 1, len(words)

    choices = [(separator, index) for separator, rows in tables.items() for index in range(len(rows[:HEADER_WITHIN]))]
    if not choices:
        return Dialect(",", (), len(head), len(head))
    separator, index = max(choices, key=rank_header)
    header, *body = tables[separator][index:]
    first_lines = [line.rstrip("\r\n") for line in itertools.islice(io.StringIO(text[header.end :], ""), HEAD_ROWS)]
    # A quote that is never closed in the first row leaves the csv module with no rows.
    rows = [record.cells for record in body] or [line.split(separator) for line in first_lines]
    names = _fit_trailing_separators([name.strip() for name in header.cells], rows)
    header_text = text[header.start : header.end].strip("\r\n")
    is_header_quoted = header_text.startswith('"') and header_text.rstrip(separator).endswith('"')
    quoted_row_count = sum('"' in text[record.start : record.end] for record in body)
    columns = list(zip(*(row for row in rows if len(row) == len(names)), strict=True))
    return Dialect(
        separator,
        names,
        header_start=len(head) - len(text[header.start :].encode()),
        header_end=len(head) - len(text[header.end :].encode()),
        is_padded=_is_padded(header_text, separator) or _are_rows_padded(first_lines, separator),
        is_text_quoted=is_header_quoted and 2 * quoted_row_count >= len(body),
        titles=tables[separator][:index],
        sample=columns or [()] * len(names),
    )


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def _iter_records(text: str, separator: str) -> Iterator[Record]:
    """Yield the records that are not blank."""
    stream, start = io.StringIO(text, newline=""), 0
    # The wrong separator can make one field of the whole text, which is longer than the csv module allows.
    with contextlib.suppress(csv.Error):
        for cells in csv.reader(stream, delimiter=separator, skipinitialspace=True):
            if "".join(cells).strip():
                yield Record(cells, start, stream.tell())
            start = stream.tell()


def _fit_trailing_separators(names: Sequence[str], rows: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Some writers end the rows with a separator but not the header, or the reverse."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
    extra_cells = [*names[width:], *(cell for row in rows if len(row) == width for cell in row[len(names) :])]
    if "".join(extra_cells).strip() or any(len(row) == len(names) and row != names for row in rows):
        return tuple(names)
    return (*names[:width], *[""] * (width - len(names)))


def _are_rows_padded(lines: Sequence[str], separator: str) -> bool:
    """A space before text may belong to it, but not one before a number."""
    lines = [line for line in lines if line.strip()]
    is_padded = all(_is_padded(line, separator) for line in lines)
    return is_padded and any(numerals.is_number(cell) for line in lines for cell in line.split(separator)[1:])


def _is_padded(line: str, separator: str) -> bool:
    cells = line.rstrip(separator).split(separator)
    return len(cells) > 1 and all(
        left.endswith(" ") or right.startswith(" ") or not right for left, right in itertools.pairwise(cells)
    )


def _detect_shape(cells: Sequence[str]) -> Shape:
    values = list(itertools.islice(itertools.filterfalse(is_missing, cells), SHAPE_VALUES))
    if 2 * sum(numerals.is_number(value) and not re.match(IP_ADDRESS, value) for value in values) > len(values):
        return Shape.NUMBER
    if 2 * sum(re.fullmatch(r"[^\s\d]*\d\S*", value.strip()) is not None for value in values) > len(values):
        return Shape.TOKEN
    return Shape.TEXT

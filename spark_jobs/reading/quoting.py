"""What the quotes in a CSV file mean: RFC 4180 quoting, quoting with Spark's backslash escapes, or plain text.

The file is searched for evidence only when a block could be read in more than one way. The search always starts at
the first row, so every split reaches the same result.
"""

import codecs
import enum
import functools
import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spark_jobs.reading import text
from spark_jobs.reading.dialect import Dialect

RFC_VALUE = r'[^"]*(?:""[^"]*)*'
SPARK_VALUE = r'[^"\\]*(?:\\["\\][^"\\]*)*'
"""Exactly what Spark's writer puts between quotes."""
BACKSLASH_VALUE = r'[^"\\]*(?:(?:\\["\\]|\\[^"\\]|"")[^"\\]*)*'
"""Equivalent to `RFC_VALUE` on text that has no escape sequence."""
SPARK_FILE_NAME = re.compile(r"part-\d{5}-.*[-.]c\d{3}\.csv[.\w]*$")
QUOTED_FIELDS_AS_PROOF = 100
QUOTE_REMEDY = "Enclose each value that holds a quote in quotes, and double the quotes inside it"
_QUOTED_FIELD = re.compile(f'"(?:{RFC_VALUE}|{SPARK_VALUE})"')


class Escape(enum.Enum):
    DOUBLED_QUOTE = enum.auto()
    BACKSLASH = enum.auto()
    AMBIGUOUS = enum.auto()


class Quoting:
    def __init__(self, location: str, head: bytes, dialect: Dialect, iter_body: Callable[[], Iterator[bytes]]) -> None:
        """`iter_body` yields all lines below the header, in blocks."""
        self._location, self._head, self._dialect, self._iter_body = location, head, dialect, iter_body
        self._ends = rf"{dialect.separator}\r\n"

    def has_quoting(self, block: bytes) -> bool:
        return b'"' in block and not self._are_quotes_text

    def read_rows(self, file: text.TextFile, size: int) -> tuple[bytes, bool]:
        """Read `size` bytes and the rest of the row in which they end. Also return whether they are plain RFC 4180."""
        parts = [text.read_lines(file, size)]
        if not self.has_quoting(parts[0]):
            return parts[0], True
        is_open, is_standard = self._follow_quotes(parts[0])
        extra_bytes = 0
        while is_open and extra_bytes < text.ROW_BYTES and (line := text.read_lines(file, 1)):
            parts.append(line)
            extra_bytes += len(line)
            if b'"' in line or _has_escape(line):
                is_open, is_line_standard = self._follow_quotes(b'"' + line)
                is_standard &= is_line_standard
        block = b"".join(parts)
        if is_open is not False:
            raise self._describe_bad_field(block, is_open=bool(is_open))
        return block, is_standard

    def standardize(self, block: bytes) -> bytes:
        """Rewrite the quoted fields in RFC 4180's form, without padding. Line breaks are unchanged."""
        escape = self._get_escape(block)

        def rewrite_field(match: re.Match[bytes]) -> bytes:
            value = match[2]
            if escape is Escape.BACKSLASH:
                value = b"\\".join(part.replace(b'\\"', b'""') for part in value.split(b"\\\\"))
            elif escape is Escape.AMBIGUOUS and b"\\" in value:
                raise text.LineError(
                    text.count_line_breaks(block[: match.start()]),
                    f"the backslashes in {text.abbreviate(value)} on {{line}} may be text or Spark's escapes. If they "
                    "are text, save the file with CRLF line endings. If Spark wrote the file, keep the name it gave it",
                )
            return b'%s"%s"' % (match[1], value)

        pattern = rf'([{self._ends}]) *"({self._get_value_pattern(block)})" *(?![^{self._ends}])'
        return re.sub(pattern.encode(), rewrite_field, b"\n" + block)[1:]

    def _follow_quotes(self, block: bytes) -> tuple[bool | None, bool]:
        """Return whether the block ends inside quotes (None if it is malformed), and whether it is plain RFC 4180."""
        field = f'(?:"{RFC_VALUE}"|[^"{self._ends}]*)'
        standard = rf'(?:{field}[{self._ends}])*(?:{field}|"{RFC_VALUE})'
        if self._get_escape(block) is Escape.DOUBLED_QUOTE and _match_all(standard, block):
            return text.count_byte(block, b'"') % 2 == 1, True
        return self._ends_inside_quotes(block, self._get_value_pattern(block)), False

    def _ends_inside_quotes(self, block: bytes, value_pattern: str) -> bool | None:
        field = self._build_field_pattern(value_pattern)
        if _match_all(f"(?:{field}[{self._ends}])*{field}", block):
            return False
        return _match_all(f'(?:{field}[{self._ends}])* *"{value_pattern}', block) or None

    def _build_field_pattern(self, value_pattern: str) -> str:
        return f' *(?:"{value_pattern}" *|[^" {self._ends}][^{self._ends}]*)?'

    def _get_escape(self, block: bytes) -> Escape:
        return self._escape if _has_escape(block) else Escape.DOUBLED_QUOTE

    def _get_value_pattern(self, block: bytes) -> str:
        return BACKSLASH_VALUE if self._get_escape(block) is Escape.BACKSLASH else RFC_VALUE

    def _describe_bad_field(self, block: bytes, *, is_open: bool) -> text.LineError:
        field = self._build_field_pattern(self._get_value_pattern(block))
        valid = re.match(f"(?:{field}[{self._ends}])*+".encode(), block)
        assert valid
        value = text.abbreviate(block[valid.end() :].splitlines()[0])
        cause = "a quote is never closed" if is_open else "a quoted value has text after its closing quote"
        return text.LineError(
            text.count_line_breaks(block[: valid.end()]), f"{cause}. It opens on {{line}}, at {value}. {QUOTE_REMEDY}"
        )

    @functools.cached_property
    def _escape(self) -> Escape:
        """The convention under which the file is well formed. If both fit, the file's origin decides."""
        states: dict[str, bool | None] = {RFC_VALUE: False, SPARK_VALUE: False}
        for block in self._iter_body():
            if b'"' in block:
                states = {
                    pattern: self._ends_inside_quotes(b'"' * bool(is_open) + block, pattern)
                    for pattern, is_open in states.items()
                }
            if None in states.values():
                return Escape.DOUBLED_QUOTE if states[SPARK_VALUE] is None else Escape.BACKSLASH
        if states[SPARK_VALUE]:
            return Escape.DOUBLED_QUOTE
        if states[RFC_VALUE] or SPARK_FILE_NAME.search(self._location):
            return Escape.BACKSLASH
        is_from_windows = (
            self._head.startswith(codecs.BOM_UTF8) or self._head[: self._dialect.header_end][-2:] == b"\r\n"
        )
        return Escape.DOUBLED_QUOTE if is_from_windows else Escape.AMBIGUOUS

    @functools.cached_property
    def _are_quotes_text(self) -> bool:
        """True if the file has quotes that no quoting writer produces, and no line that needs quoting to be a row."""
        if self._dialect.is_text_quoted:
            return False
        # TSV is commonly written without quoting, so a value that is a quotation as a whole is no evidence there.
        is_tsv = self._dialect.separator == "\t"
        quoted_count = inner_count = open_count = 0
        for line in self._iter_lines_with_quotes():
            fields = line.split(self._dialect.separator)
            if len(fields) != len(self._dialect.names):
                return False
            for field in (field.strip() for field in fields if '"' in field):
                unescaped = field.replace('\\"', "").replace('""', "")
                if _QUOTED_FIELD.fullmatch(field):
                    quoted_count += 1
                    if not is_tsv or '"' in field[1:-1] or quoted_count > inner_count + QUOTED_FIELDS_AS_PROOF:
                        return False
                elif '"' in unescaped[1:-1]:
                    inner_count += 1
                elif unescaped.endswith('"') and open_count:
                    if not re.fullmatch(self._dialect.row_pattern, line):
                        return False
                    open_count -= 1
                elif unescaped.startswith('"'):
                    open_count += 1
                elif unescaped.endswith('"'):
                    inner_count += 1
        # One unclosed quote in other files may be a truncated value.
        return inner_count > 0 or open_count > (0 if is_tsv else 1)

    def _iter_lines_with_quotes(self) -> Iterator[str]:
        for block in self._iter_body():
            if b'"' in block:
                yield from (line.decode() for line in block.splitlines() if b'"' in line)


def _has_escape(block: bytes) -> bool:
    return b"\\" in block and (b'\\"' in block or b"\\\\" in block)


def _match_all(pattern: str, block: bytes) -> bool:
    return pc.match_substring_regex(pa.scalar(block), rf"\A{pattern}\z").as_py()

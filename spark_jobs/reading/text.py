"""What the readers of text share: opening a file that may be compressed, reading whole lines, and counting them."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

import lakestore
from spark_jobs.reading.rows import naming_the_file

ROW_BYTES = 8 << 20
HEAD_BYTES = 256 << 10
BUFFER_BYTES = 1 << 20
"""On HDFS each read is a request."""
PEEK_BYTES = 4 << 10
"""The outer buffer is small, because `peek` copies all of it."""
BLANK_CHARACTERS = " \t\r\n\v\f\x1a\ufeff"
"""With the end-of-file character of DOS, and the byte-order mark of a concatenated file."""
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_LINE_BREAK = re.compile(rb"[\r\n]")

type TextFile = io.BufferedReader[Any]


class LineError(Exception):
    """A fault in a block of text. `line_index` counts from the block's first line. The message includes a remedy."""

    def __init__(self, line_index: int, message: str) -> None:
        super().__init__(message)
        self.line_index = line_index


def codec(name: str) -> str | None:
    return _CODECS.get(PurePosixPath(name).suffix.lower())


@contextlib.contextmanager
def open_text(location: str, size: int, form: str) -> Iterator[TextFile]:
    raw: Any
    with (
        naming_the_file(location, form),
        lakestore.open_read(location, size) as raw,
        io.BufferedReader(raw, BUFFER_BYTES) as file,
    ):
        stream: Any = pa.input_stream(file, compression=codec(location)) if codec(location) else file
        yield io.BufferedReader(stream, PEEK_BYTES)


def read_head(location: str, size: int, form: str) -> bytes:
    with open_text(location, size, form) as file:
        return read_lines(file, HEAD_BYTES)


def estimate_rows(location: str, size: int, head: bytes, rows_in_head: int) -> int:
    packed = len(head)
    if name := codec(location):
        packed = len(pa.compress(head, "gzip" if name == "bz2" else name))
    return round(rows_in_head * max(size / max(packed, 1), 1))


def read_lines(file: TextFile, size: int) -> bytes:
    """Read `size` bytes and the rest of the line in which they end. A line ends with LF, CRLF or CR."""
    parts, extra_bytes = [file.read(size - 1)], 0
    while buffered := file.peek(1):
        line_break = _LINE_BREAK.search(buffered)
        parts.append(file.read(line_break.end() if line_break else len(buffered)))
        extra_bytes += len(parts[-1])
        if extra_bytes >= ROW_BYTES:
            raise pa.ArrowInvalid(f"a row is longer than the limit of {ROW_BYTES >> 20} MB")
        if line_break:
            if line_break[0] == b"\r" and file.peek(1).startswith(b"\n"):
                parts.append(file.read(1))
            break
    return b"".join(parts)


def count_byte(data: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count` on a large block."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte))) if byte in data else 0


def count_line_breaks(data: bytes) -> int:
    feed_count, return_count = count_byte(data, b"\n"), count_byte(data, b"\r")
    if not (feed_count and return_count):
        return feed_count + return_count
    values = np.frombuffer(data, np.uint8)
    return feed_count + return_count - int(np.count_nonzero((values[:-1] == ord("\r")) & (values[1:] == ord("\n"))))


def count_lines(location: str, size: int, limit: int = sys.maxsize) -> int:
    """Count the physical lines that start in the first `limit` decompressed bytes. No parser is involved."""
    line_count, last_byte = 0, b"\n"
    with open_text(location, size, "text") as file:
        while chunk := file.read(min(BUFFER_BYTES, limit)):
            line_count += count_line_breaks(chunk) - (last_byte + chunk[:1] == b"\r\n")
            last_byte, limit = chunk[-1:], limit - len(chunk)
    return line_count + (last_byte not in b"\r\n")


@contextlib.contextmanager
def locate_errors(location: str, size: int, offset: int) -> Iterator[None]:
    """Add the line number in the file to a `LineError` from the block that starts at byte `offset`."""
    try:
        yield
    except LineError as error:
        line_number = count_lines(location, size, offset) + error.line_index + 1
        raise pa.ArrowInvalid(str(error).replace("{line}", f"line {line_number}", 1)) from error


def abbreviate(value: str | bytes) -> str:
    """Quote the start of a value, for an error message."""
    return repr((value.decode(errors="replace") if isinstance(value, bytes) else value)[:200])

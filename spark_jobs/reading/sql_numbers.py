"""Respells CSV numbers for `input.sql`. Spark casts only `1234.5`, and a query's result carries no decimal mark."""

import functools
import re

import pyarrow as pa
import pyarrow.compute as pc

from model_registry import numerals
from spark_jobs.reading.cells import DIGITS, match_byte
from spark_jobs.reading.dialect import IP_ADDRESS

_ALL_COLUMNS = r"(?<!count\()\*(?=\s*(?:[,)]|from\b|except\b|$))|\btable\s+input\b|^\s*from\b"
_PARSING_FUNCTIONS = "replace|regexp_replace|translate|to_number|try_to_number|split|split_part"


def find_numeric_columns(sample: pa.RecordBatch, sql: str) -> list[str]:
    """Return the columns to respell: those that the query may use, unless they hold text or it parses them itself."""
    return [
        field.name
        for field, values in zip(sample.schema, sample.columns, strict=True)
        if numerals.MARK in (field.metadata or {})
        and _is_used_unparsed(field.name, sql)
        and not _is_text(values, _get_marks(field))
    ]


def respell_numbers(field: pa.Field, values: pa.Array) -> pa.Array:
    """Only a number with a decimal comma or thousands separators changes, so `007` and `1.50` stay as they are."""
    respelled = numerals.as_numerals(field, values)
    if respelled is values:
        return values
    marks = _get_marks(field)
    is_number = functools.reduce(pc.or_, (numerals.match_numbers(values, mark) for mark in marks))
    # Digits in groups between spaces are a telephone number, unless the column has decimal commas.
    punctuation = r"[.,]|\d\D\d" if marks == [","] else r"[.,'\x{2019}\x{2212}\x{a0}\x{202f}]"
    is_respelled = pc.and_(is_number, pc.match_substring_regex(values, punctuation))
    return pc.if_else(is_respelled, respelled, values)


def _get_marks(field: pa.Field) -> list[str]:
    mark = field.metadata[numerals.MARK].decode()
    return [mark] if mark in numerals.OTHER_MARK else list(numerals.OTHER_MARK)


def _is_used_unparsed(name: str, sql: str) -> bool:
    reference = rf"(?<!\w)`?{re.escape(name)}`?(?!\w)"
    call = rf"\b(?:{_PARSING_FUNCTIONS})\s*\(\s*(?:\w+\s*\(\s*)*(?:\w+\.)?{reference}[\s)]*"
    is_parsed = re.search(rf"{call},\s*['\"][^'\"]*[.,]", sql, re.IGNORECASE)
    return not is_parsed and re.search(f"{reference}|{_ALL_COLUMNS}", sql, re.IGNORECASE) is not None


def _is_text(values: pa.Array, marks: list[str]) -> bool:
    """Whether most of the values that could be punctuated numbers are not, as with versions, dates and addresses."""
    values = values.filter(match_byte(values, 0, DIGITS + b"+-., \xe2"))
    values = values.filter(pc.match_substring_regex(values, "[.,]"))
    candidates = values.filter(pc.invert(pc.match_substring_regex(values, IP_ADDRESS)))
    return 2 * max(numerals.match_numbers(candidates, mark).true_count for mark in marks) < len(values)

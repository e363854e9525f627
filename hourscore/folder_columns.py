"""The columns that `key=value` subfolders give, typed as Spark's reader types them."""

import contextlib
import re
from collections.abc import Collection
from datetime import date
from urllib.parse import unquote

from spark_jobs.spec import NULL_FOLDER

Values = dict[str, str | None]


def folder_columns(folders: Collection[str], *, as_text: bool) -> tuple[Values, dict[str, Values]]:
    """Each column's Arrow type, or None where only Spark can tell it; and each folder's values."""
    values: dict[str, Values] = {}
    columns: dict[str, set[str]] = {}
    for folder in sorted(folders):
        for key, value in re.findall(r"(?:^|/)([^/=]+)=([^/]*)", folder):
            key, known = unquote(key), None if value == NULL_FOLDER else unquote(value)
            values.setdefault(folder, {})[key] = known
            columns.setdefault(key, set()).update([] if known is None else [known])
    return {key: "string" if as_text else _common_type(texts) for key, texts in columns.items()}, values


def _common_type(texts: Collection[str]) -> str | None:
    kinds = set(map(_type, texts))
    if "string" in kinds or not kinds:
        return "string"
    if kinds == {"int32", "int64"}:
        return "int64"
    return kinds.pop() if len(kinds) == 1 else None


def _type(text: str) -> str | None:
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return "int32" if -(2**31) <= int(text) < 2**31 else "int64"
    with contextlib.suppress(ValueError):
        if date.fromisoformat(text).isoformat() == text:
            return "date32"
    return None if re.fullmatch(r"[\d\s.:+eEdDfFTZ-]*\d[\d\s.:+eEdDfFTZ-]*|NaN|[+-]?Infinity", text) else "string"

"""How commands print: tables for people, or one JSON document."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json


def show[T](value: T, as_json: bool, as_text: Callable[[T], str]) -> None:
    print(to_json(value, indent=2).decode() if as_json else as_text(value))


def fields(values: dict[str, Any]) -> str:
    shown = {key: value for key, value in values.items() if value not in (None, {})}
    width = max(map(len, shown))
    return "\n".join(f"{key:{width}}  {_text(value)}" for key, value in shown.items())


def _text(value: object) -> str:
    return ", ".join(f"{key}: {each}" for key, each in value.items()) if isinstance(value, dict) else str(value)


def table(rows: list[dict[str, Any]]) -> str:
    from tabulate import tabulate

    used = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return tabulate([[row[key] for key in used] for row in rows], used, intfmt=",", floatfmt=",.1f")

"""Field types that every layer's settings share."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from lakestore.locations import resolve

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = r"(\d+(?:\.\d+)?)\s*(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)\s*"


def _duration(value: object) -> timedelta:
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f'{value!r} is not a duration; write it with a unit, such as "90s", "60m" or "1h30m"')
    return timedelta(seconds=sum(float(amount) * _UNIT_S[unit[0]] for amount, unit in re.findall(_TERM, text)))


def _location(value: str, info: ValidationInfo) -> str:
    assert info.context is not None
    return resolve(value, info.context["base"])


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_location)]
"""Needs the validation context `{"base": folder}`, from which a plain path is taken."""

"""`hourscore score`: a pipeline of one hour, made from the command's options."""

import tomllib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationError, model_validator

import lakestore
from hourscore.input_settings import InputSettings
from hourscore.inputs import NotReady, list_path
from hourscore.pipeline import Pipeline, Sections, explain_settings
from lakestore import HourscoreError, UsageError, join

HOUR = datetime(1970, 1, 1, tzinfo=UTC)


class _Input(InputSettings):
    keep: tuple[str, ...] = ()
    """If empty, the columns that the model does not read."""


class Once(Pipeline):
    input: _Input
    is_one_off: ClassVar[bool] = True
    """The user names the model and the input for this one run, which confirms that both are complete."""

    def scoring_hour(self, hour: datetime) -> datetime:
        return hour

    @model_validator(mode="after")
    def _each_hour_has_its_folder(self) -> Self:
        return self


def one_off(model: str, source: str, output: str, settings: dict[str, dict[str, Any]]) -> Once:
    """Its state lies hidden beside the output, so that a second run resumes, or has nothing to vet."""
    model, source, output = map(located, (model, source, output))
    if not lakestore.exists(model):
        raise UsageError(f"There is no folder {model}.")
    try:
        form = list_path(source, None, None).format
    except NotReady as error:
        raise HourscoreError(str(error)) from None
    own: dict[str, dict[str, Any]] = {
        "input": {"path": source, "format": form, "ready_file": False},
        "model": {"path": model, "settle": "0s"},
        "output": {"path": output},
        "state": {"path": join(lakestore.parent(output), f".hourscore-state-{lakestore.basename(output)}")},
        "schedule": {"budget": "24h"},
    }
    content = {section: own.get(section, {}) | settings.get(section, {}) for section in own | settings}
    try:
        return Once.model_validate(content | {"name": "score"}, context={"base": Path.cwd()})
    except ValidationError as error:
        raise UsageError(explain_settings(error, Sections)) from None


def located(path: str) -> str:
    try:
        return lakestore.resolve(path, Path.cwd())
    except ValueError as error:
        raise UsageError(f"{str(error).capitalize()}.") from None


def parse_settings(assignments: Sequence[str]) -> dict[str, dict[str, Any]]:
    """From `SECTION.KEY=VALUE`, where the value is TOML or else plain text."""
    sections: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        section, _, key = name.strip().partition(".")
        if not (equals and key):
            raise UsageError(f"{assignment!r} is not a setting. Write it like model.precision=int8.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        key, _, inner = key.partition(".")
        table = sections.setdefault(section, {})
        table[key] = table.get(key, {}) | {inner: value} if inner else value
    return sections

"""The `[input]` and `[output]` sections."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from hourscore import hours, templates
from lakestore.documents import Value
from lakestore.settings import Location
from model_registry.settings import Columns
from spark_jobs.spec import REJECTED_COLUMNS, VERSION_COLUMN, Format

FORMAT_SPELLINGS = {"json": "jsonl", "ndjson": "jsonl", "tsv": "csv", "txt": "csv", "parq": "parquet", "pq": "parquet"}


def _known_placeholders(path: object) -> object:
    if isinstance(path, str) and re.search("[{}]", hours.PLACEHOLDER.sub("", path)):
        raise ValueError("its only placeholder is the hour with a format, such as {hour:%Y-%m-%d} or {hour:%H}")
    return path


def _table_name(name: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+){0,2}", name, re.ASCII):
        raise ValueError("a table's name is letters, digits and _, such as risk.features")
    return name


Template = Annotated[Location, BeforeValidator(_known_placeholders)]
TableName = Annotated[str, AfterValidator(_table_name)]


class InputSettings(Value):
    path: Template | None = None
    table: TableName | None = None
    partition: dict[str, Annotated[str, BeforeValidator(_known_placeholders)]] = {}
    sql: str | None = None
    keep: Columns
    format: Format = "parquet"
    decimal: Literal[".", ","] | None = None
    reader: Literal["auto", "spark"] = "auto"
    ready_file: str | None = "_SUCCESS"
    max_rejected: float = Field(default=0.01, ge=0, le=1)

    def filled(self, fill: Callable[[str], str]) -> Self:
        """With the hour in place of each placeholder."""
        texts = {key: fill(text) for key in ("path", "sql") if (text := getattr(self, key))}
        return self.model_copy(update=texts | {"partition": {key: fill(text) for key, text in self.partition.items()}})

    @field_validator("ready_file", mode="before")
    @classmethod
    def _false_is_no_marker(cls, value: object) -> object:
        return value or None

    @field_validator("format", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        return FORMAT_SPELLINGS.get(str(value).lower(), str(value).lower())

    @field_validator("partition", mode="before")
    @classmethod
    def _as_hive_writes_it(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = [pair.partition("=") for pair in re.split(r"[/,](?=\s*\w+\s*=)", value.strip(" /"))]
        if not all(text for _, _, text in pairs):
            raise ValueError('write it like "dt={hour:%Y-%m-%d}/hour={hour:%H}"')
        return {key.strip(): text.strip(" '\"") for key, _, text in pairs}

    @field_validator("path", "partition", "sql")
    @classmethod
    def _check_directives(cls, value: str | dict[str, str] | None, info: ValidationInfo) -> object:
        if isinstance(value, dict):
            templates.check_directives(list(value.values()))
        elif value and info.field_name == "path":
            templates.check_directives(hours.split_placeholders(value).split("/"))
        elif value:
            templates.check_directives([value])
        return value

    @field_validator("keep")
    @classmethod
    def _names_are_free(cls, keep: tuple[str, ...]) -> tuple[str, ...]:
        names = [name.casefold() for name in (*keep, VERSION_COLUMN, *REJECTED_COLUMNS)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the output would have two columns called {twice[0]!r}")
        return keep

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if not (self.path or self.table or self.sql):
            raise ValueError("input.path is required, or else input.table or input.sql")
        if self.path and self.table:
            raise ValueError("it takes a path or a table, not both")
        if bool(self.table) != bool(self.partition):
            raise ValueError('table and partition go together, such as partition = "dt={hour:%Y-%m-%d}/hour={hour:%H}"')
        if not self.path and not any(map(hours.PLACEHOLDER.search, self.partition.values() or [self.sql or ""])):
            raise ValueError(f"{'partition' if self.table else 'sql'} must name the hour, such as {{hour:%H}}")
        return self


class OutputSettings(Value):
    path: Template
    table: TableName | None = None

"""The pipeline file."""

import os
import re
import tomllib
import typing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

import lakestore
from hourscore import hours
from hourscore.input_settings import InputSettings, OutputSettings
from hourscore.operations.settings import OperationsSections
from lakestore import UsageError
from lakestore.documents import Value
from lakestore.settings import Duration, Location
from model_registry.columns import nearest
from model_registry.gates import VettingSettings
from model_registry.language.settings import GenerateSettings
from model_registry.registry import Registry
from model_registry.settings import ModelSettings
from spark_jobs.settings import SparkSettings
from spark_jobs.spec import Table

SESSION_TIMEZONE_KEY = "spark.sql.session.timeZone"
_HOUR = datetime(2027, 1, 4, 1, tzinfo=UTC)


class StateSettings(Value):
    path: Location


class ScheduleSettings(Value):
    timezone: ZoneInfo = ZoneInfo("UTC")
    budget: Duration = Field(default=timedelta(hours=1), gt=timedelta(0))


class Sections(OperationsSections):
    input: InputSettings
    model: ModelSettings
    output: OutputSettings
    state: StateSettings
    schedule: ScheduleSettings = ScheduleSettings()
    spark: SparkSettings = SparkSettings()
    vetting: VettingSettings = VettingSettings()
    generate: GenerateSettings | None = None


class Pipeline(Sections):
    name: str
    file: str | None = None
    """The pipeline file's absolute path."""
    is_one_off: ClassVar[bool] = False

    @property
    def session_timezone(self) -> str:
        """Spark's time zone: the pipeline's for a query, else UTC, in which the workers' own readers see instants."""
        return self.spark.conf.get(SESSION_TIMEZONE_KEY) or (self.schedule.timezone.key if self.input.sql else "UTC")

    @property
    def registry(self) -> Registry:
        return Registry(self.model, self.model.recipe(self.generate), self.state.path)

    def input_at(self, hour: datetime) -> InputSettings:
        return self.input.filled(lambda template: hours.fill(template, hour, self.schedule.timezone))

    def input_folder(self, hour: datetime) -> str:
        """Empty for a table or a query."""
        return self.input_at(hour).path or ""

    def output_folder(self, hour: datetime) -> str:
        return hours.fill(self.output.path, hour, self.schedule.timezone)

    def output_table(self, hour: datetime) -> Table | None:
        """The hour's partition is named by the `key=value` folders that end its path."""
        if self.output.table is None:
            return None
        ending = re.search(r"(?:/\w+=[^/]+)*$", self.output_folder(hour))
        return Table(name=self.output.table, partition=dict(re.findall(r"/(\w+)=([^/]+)", ending[0] if ending else "")))

    def scoring_hour(self, hour: datetime) -> datetime:
        """The hour itself, or the next one when the clocks go back and both fill the same folders."""
        later = hour + hours.HOUR
        same = all(place(hour) == place(later) for place in (self.output_folder, self.input_at))
        return later if same else hour

    @model_validator(mode="after")
    def _each_hour_has_its_folder(self) -> Self:
        others = [_HOUR.replace(**change) for change in ({"hour": 2}, {"hour": 13}, {"day": 11}, {"month": 2})]  # type: ignore[arg-type]
        example = "such as .../dt={hour:%Y-%m-%d}/hour={hour:%H}"
        if self.output_folder(_HOUR) in map(self.output_folder, others):
            raise ValueError(f"output.path must give each hour a folder of its own, {example}")
        if self.output.table and self.output_table(_HOUR) in map(self.output_table, others):
            raise ValueError(f"output.table needs output.path to end in key=value folders for the hour, {example}")
        return self

    @model_validator(mode="after")
    def _paths_are_apart(self) -> Self:
        output = self.output_folder(_HOUR)
        read = {"input.path": self.input_folder(_HOUR), "model.path": self.model.path, "state.path": self.state.path}
        for key, path in read.items():
            if path and (
                lakestore.contains(output, path) or (key == "input.path" and lakestore.contains(path, output))
            ):
                raise ValueError(f"output.path and {key} overlap, so give the output a folder of its own")
            if key != "input.path" and "{hour" in path:
                raise ValueError(f"{key} is the same for every hour, so it cannot hold {{hour}}")
        return self


def load_pipeline(file: str | Path) -> Pipeline:
    """Touches nothing but the file, so it is safe to call while Airflow parses the DAG."""
    file = Path(file).absolute()
    try:
        return parse_pipeline(file.read_text(encoding="utf-8-sig"), file)
    except OSError as error:
        raise UsageError(f"The pipeline file {file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


def parse_pipeline(text: str, file: Path) -> Pipeline:
    if not re.fullmatch(r"[\w.-]+", file.stem, re.ASCII):
        raise UsageError(f"{file.name} names a DAG, so it may hold only A-Z, a-z, digits, dots, dashes and _.")
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
    own_keys = {"name": file.stem, "file": os.path.normpath(file)}
    if reserved := sorted(own_keys.keys() & content):
        raise UsageError(f"{file}: unknown key {reserved[0]!r}. A pipeline takes the name of its file.")
    try:
        return Pipeline.model_validate(content | own_keys, context={"base": file.parent})
    except ValidationError as error:
        raise UsageError(f"{file}: {explain_settings(error, Sections)}") from None


def explain_settings(error: ValidationError, settings: type[BaseModel]) -> str:
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return " ".join(_explain(problem, settings) for problem in problems)


def _explain(problem: ErrorDetails, section: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        for name in problem["loc"][:-1]:
            kinds = section.model_fields[name].annotation
            section = next(kind for kind in (*typing.get_args(kinds), kinds) if issubclass(kind, BaseModel))
        known = list(section.model_fields)
        return f"Unknown key {key!r}.{nearest(str(problem['loc'][-1]), known) or ' Known: ' + ', '.join(known) + '.'}"
    if problem["type"] == "missing":
        return f"{key if '.' in key else key + '.path'} is required."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{key}: {message}." if key else f"{message}."

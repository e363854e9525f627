"""The `[model]` section, and the part of the settings that decides scores."""

import math
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lakestore.documents import Value, digest
from lakestore.settings import Duration, Location
from model_registry.language.settings import GenerateSettings

Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Columns = Annotated[Names, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1)]
Filler = bool | int | float | str


class ScoringSettings(Value):
    signature: str = "serving_default"
    tags: Names = ()
    inputs: dict[str, Columns] = {}
    fill: dict[str, Filler] = {}
    """The value for a missing one, by column or wildcard."""
    allow_missing: Names = ()
    """Columns or wildcards whose missing values the model handles itself."""
    rename: dict[str, Name] = {}
    """The column for an output."""
    argmax: dict[str, Name] = {}
    """The column for the position of an output's largest value."""
    check_vocabulary: bool = True
    precision: Literal["exact", "int8"] = "exact"
    max_error: float | None = Field(default=None, ge=0)
    min_agreement: float | None = Field(default=None, ge=0, le=1)

    @field_validator("fill")
    @classmethod
    def _fills_are_finite(cls, fill: dict[str, Filler]) -> dict[str, Filler]:
        if any(isinstance(value, float) and not math.isfinite(value) for value in fill.values()):
            raise ValueError("each value must be finite; to hand the model NaN, list the column under allow_missing")
        return fill

    @model_validator(mode="after")
    def _lossy_needs_a_bound(self) -> Self:
        if self.precision == "int8" and self.max_error is None:
            raise ValueError('precision = "int8" needs max_error, the largest error that you accept')
        return self


class Recipe(ScoringSettings):
    """Everything besides a version's files that affects its scores. A verdict holds for one recipe."""

    generate: GenerateSettings | None = None

    @property
    def key(self) -> str:
        # Defaults are left out, so that a release which adds a setting keeps the stored verdicts.
        return digest(self.model_dump(mode="json", exclude_defaults=True))[:12]


class ModelSettings(ScoringSettings):
    path: Location
    settle: Duration = timedelta(seconds=60)
    ready_file: str | None = None
    base: str | None = None

    def recipe(self, generate: GenerateSettings | None) -> Recipe:
        return Recipe(generate=generate, **self.model_dump(include=set(ScoringSettings.model_fields)))

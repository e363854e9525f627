"""The `[vetting]` section: what a version must do, beside the serving one, to take over from it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lakestore.documents import Value
from lakestore.settings import Location

Metric = Literal["auc", "accuracy", "log_loss", "rmse", "mae"]


class Gates(Value):
    same_outputs: bool = True
    output: str | None = None
    """The one that `max_shift` and `metric` judge."""
    max_shift: float | None = Field(default=None, ge=0)
    label: str | None = None
    metric: Metric = "auc"
    max_drop: float = Field(default=0, ge=0)


class VettingSettings(Gates):
    approve: Literal["auto", "manual"] = "auto"
    holdout: Location | None = None

    @model_validator(mode="after")
    def _a_holdout_is_labelled(self) -> Self:
        if (self.holdout is None) != (self.label is None):
            raise ValueError("holdout and label go together: the labelled rows, and the column with their labels")
        if self.holdout is None and (unused := self.model_fields_set & {"metric", "max_drop"}):
            raise ValueError(f"{min(unused)} needs a holdout")
        return self

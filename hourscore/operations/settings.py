"""The sections `[catch_up]`, `[alerts]` and `[retention]`."""

from datetime import timedelta
from typing import Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator

from lakestore.documents import Value
from lakestore.settings import Duration

AlertKind = Literal["at_risk", "missed", "failed", "abandoned", "version_refused", "version_held", "drift"]


class CatchUpSettings(Value):
    look_back: Duration = Field(default=timedelta(hours=24), ge=timedelta(hours=1))
    every: Duration = Field(default=timedelta(minutes=5), ge=timedelta(seconds=10))
    tries: int = Field(default=3, ge=0)
    pause: Duration = timedelta(minutes=30)
    at_once: int = Field(default=1, ge=1, le=8)


class AlertSettings(Value):
    notifier: str | None = Field(default=None, pattern=r"^\w+(\.\w+)+$")
    arguments: dict[str, JsonValue] = {}
    kinds: tuple[AlertKind, ...] = get_args(AlertKind)
    drift: float = Field(default=1, gt=0)

    @model_validator(mode="after")
    def _arguments_have_a_notifier(self) -> Self:
        if self.arguments and self.notifier is None:
            raise ValueError("it has arguments but no notifier to give them to")
        return self


class RetentionSettings(Value):
    superseded: Duration = timedelta(hours=72)
    splits: Duration = timedelta(hours=72)
    models: Duration = timedelta(days=90)
    ledger: Duration | None = None


class OperationsSections(Value):
    """The pipeline file has these sections too."""

    catch_up: CatchUpSettings = CatchUpSettings()
    alerts: AlertSettings = AlertSettings()
    retention: RetentionSettings = RetentionSettings()

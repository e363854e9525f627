"""The `[spark]` section."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lakestore.documents import Value
from lakestore.settings import Location


class SparkSettings(Value):
    master: str = "local[*]"
    conn_id: str | None = None
    conf: dict[str, str] = {}
    environment: Location | None = None
    batch_size: int | None = Field(default=None, ge=1)
    partitions: int | None = Field(default=None, ge=1, le=100_000)

    @field_validator("conf", mode="before")
    @classmethod
    def _as_spark_spells_it(cls, conf: Any) -> Any:
        return _flatten(conf) if isinstance(conf, dict) else conf

    @model_validator(mode="after")
    def _only_spark_keys(self) -> Self:
        if stray := [key for key in self.conf if not key.startswith("spark.")]:
            raise ValueError(f"conf has {stray[0]!r}, which Spark would ignore: its keys start with 'spark.'")
        return self

    @property
    def is_local(self) -> bool:
        return self.master == "local" or self.master.startswith("local[")

    @property
    def is_cluster_mode(self) -> bool:
        return self.conf.get("spark.submit.deployMode") == "cluster"

    def locally(self) -> Self:
        """For work that needs no executor."""
        elsewhere = ("spark.submit.deployMode", "spark.master", "spark.task.", "spark.dynamicAllocation.")
        conf = {key: value for key, value in self.conf.items() if not key.startswith(elsewhere)}
        return self.model_copy(update={"master": "local[1]", "conf": conf})


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted `spark.executor.cores = 4` as nested tables and a number."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat

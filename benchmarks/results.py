"""The benchmarks' results, as one JSON file that is rewritten after every run."""

import os
import platform
import statistics
from pathlib import Path

from pydantic import BaseModel, Field

from benchmarks.harness import Timing


class Entry(BaseModel):
    """One contender on one workload."""

    rows: int
    rows_run: int
    """If they are fewer, the timings are scaled up to `rows`."""
    detail: str = ""
    """Its settings, or the engine that hourscore chose."""
    timings: list[Timing] = []
    vetting_s: float | None = None
    agreement: str = ""
    error: str | None = None

    def values(self, measure: str) -> list[float]:
        return [value for timing in self.timings if (value := getattr(timing, measure)) is not None]

    def median(self, measure: str) -> float | None:
        values = self.values(measure)
        return statistics.median(values) if values and not self.error else None


class Results(BaseModel):
    machine: str = Field(default_factory=lambda: f"{os.cpu_count()} {platform.machine()} cores")
    settings: dict[str, str] = {}
    """What tuning chose, by "model:contender"."""
    workloads: dict[str, dict[str, Entry]] = {}

    @classmethod
    def read(cls, file: Path) -> Results:
        return cls.model_validate_json(file.read_text()) if file.exists() else cls()

    def write(self, file: Path) -> None:
        file.write_text(self.model_dump_json(indent=1, exclude_none=False) + "\n")

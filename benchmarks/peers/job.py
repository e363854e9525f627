"""What a contender's process is asked to do. It needs only the standard library, as peers have other environments."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setting:
    batch: int = 0
    """Rows per model call."""
    form: str = ""
    """Which of the peer's ways of writing the job."""
    threads: int = 1
    """TensorFlow's threads for one call. It cannot change within a process."""

    def __str__(self) -> str:
        return f"batch={self.batch},form={self.form},threads={self.threads}"

    @classmethod
    def parse(cls, text: str) -> Setting:
        pairs = (pair.split("=") for pair in text.split(","))
        return cls(**{name: int(value) if value.isdecimal() else value for name, value in pairs})


@dataclass(frozen=True)
class Job:
    model: str
    source: str
    target: str
    key: str
    inputs: dict[str, list[str]]
    """The columns of each input tensor."""
    output: str
    width: int = 1
    """The output's values per row."""
    array_width: int = 0
    """The values per row of an input column that is an array."""
    settings: list[Setting] = field(default_factory=list)
    """The job runs once with each."""
    pipeline: str = ""
    """The pipeline file whose version has been vetted, for the engine alone."""
    generate: dict[str, Any] = field(default_factory=dict)
    """A language model's `[generate]` section."""
    state: str = ""
    """Where `hourscore.score` keeps the vetted version."""

    @classmethod
    def from_arguments(cls) -> Job:
        fields = json.loads(sys.argv[1])
        return cls(**fields | {"settings": [Setting(**each) for each in fields["settings"]]})

    @property
    def columns(self) -> list[str]:
        return [column for columns in self.inputs.values() for column in columns]

    def time(self, run: Callable[[Setting], float | None]) -> None:
        """Prints each setting's seconds. `run` may return them, if it must leave some of its own work out."""
        seconds = []
        for setting in self.settings:
            started = time.perf_counter()
            seconds.append(run(setting) or time.perf_counter() - started)
        print(f"\nseconds: {json.dumps(seconds)}", flush=True)

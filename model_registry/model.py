"""What every kind of model provides. Each kind is a package with a `vet` and a `load` function."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from lakestore import HourscoreError
from lakestore.documents import Value

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ScoredBatch:
    outputs: pa.RecordBatch
    """One row for each accepted row, in the input's order."""
    reasons: pa.StringArray
    """One entry for each input row: why it was rejected, or null if it was accepted."""
    fills: Mapping[str, int] = field(default_factory=dict)
    """How many missing values were filled in the accepted rows, by column."""


class Model(Protocol):
    """A loaded version. Reading, writing and the deadline belong to the caller."""

    @property
    def schema(self) -> pa.Schema:
        """The outputs' columns."""

    def score(self, batch: pa.RecordBatch) -> ScoredBatch:
        """Takes any number of rows, with at least `Build.columns`. A bad row is rejected; it never raises."""


@dataclass(frozen=True)
class Resources:
    """What Spark gave the task, and the user's choice of rows per model call."""

    threads: int
    gpus: tuple[str, ...] = ()
    batch_size: int | None = None


class Build(Value):
    """What vetting decided about a version, and all that a worker needs besides its files."""

    engine: str
    columns: tuple[str, ...]
    """The input columns that the model reads."""
    outputs: tuple[str, ...]
    batch_rows: int
    """Rows per model call."""
    rows_per_s: float
    """One task's measured rate, from which splits are sized."""
    details: dict[str, Any] = {}
    """The kind's own findings, as JSON. `details["note"]` says why a faster engine does not serve."""
    unverified_files: tuple[str, ...] = ()
    """Files that affect the scores, and whose completeness no checksum or size in the format confirms."""


class Refused(HourscoreError):
    """The version is at fault. The message tells its trainer what to mend."""


class FailsOnRows(Refused):
    """No sampled row got a score. The version is at fault, unless the serving one fails on them too."""


class Misfit(HourscoreError):
    """The rows lack a column that the version needs, or have it in a form that it cannot take."""


class Inconclusive(HourscoreError):
    """The sample or the machine is at fault, so the version is tried again."""

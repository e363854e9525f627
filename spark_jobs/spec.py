"""What a launcher tells a Spark application, and what it gets back. Both travel as files."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Self

from lakestore.documents import Document, Value
from model_registry.profile import Comparison, Summary
from model_registry.verdicts import Servable, Trial, Verdict

VERSION_COLUMN = "model_version"
REJECTED_COLUMNS = ("reason", "source_file")
REJECTED_FOLDER = "_rejected"
UNWRITTEN_OUTCOME_PREFIX = "The outcome could not be written. "
"""Starts the line that the driver prints instead, as on a full disk."""
HEARTBEAT_S = 2
SAMPLE_ROWS = 2048
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

Format = Literal["parquet", "csv", "jsonl", "orc"]
ColumnLister = Callable[[], Sequence[str]]
"""Returns the columns that a sample needs. It may run a Spark job, so it is called only if the answer matters."""


class InputFile(NamedTuple):
    name: str
    """Relative to the input folder."""
    size: int
    modified_ns: int


class ByteRange(NamedTuple):
    name: str
    start: int
    end: int


class Table(Value):
    name: str
    partition: dict[str, str]


class Input(Value):
    folder: str
    """Empty for a query that names its own tables."""
    files: tuple[InputFile, ...]
    format: Format = "parquet"
    reader: Literal["splits", "spark"] = "splits"
    folder_types: dict[str, str] = {}
    """The columns that subfolders give, with Arrow's name for each one's type,"""
    folder_values: dict[str, dict[str, str | None]] = {}
    """and each subfolder's values."""
    known_columns: tuple[str, ...] = ()
    """Some that the files should have."""
    decimal: str | None = None
    table: Table | None = None
    sql: str | None = None
    timezone: str = "UTC"
    """Spark's session time zone."""
    is_hourly: bool = True
    """Whether the directory or partition holds this hour alone, so that its presence shows that the hour arrived."""

    @property
    def has_partial_key(self) -> bool:
        """Whether the hour is every partition that matches some of the table's keys."""
        return self.table is not None and len(self.table.partition) < len(self.folder_types)

    @property
    def needs_hive(self) -> bool:
        return self.reader == "spark" and bool(self.table or self.sql)

    @property
    def name(self) -> str:
        return self.folder or (self.table.name if self.table else "input.sql")

    def without_files(self) -> Self:
        return self.model_copy(update={"files": ()})


class Lookup(Value):
    table: Table


class Partition(Value):
    folder: str
    values: dict[str, str | None]
    is_parquet: bool


class Located(Document):
    """The partitions that make up an hour: none, if it is not there yet."""

    table: Table
    partitions: tuple[Partition, ...]
    types: dict[str, str | None]
    """Of the partition columns. None for a type that only Spark reads."""


class Registration(Value):
    table: Table
    folder: str


class Registered(Value):
    partition: str


class Shadow(Value):
    """The version that waits for approval."""

    version: int
    servable: Servable
    baseline: Servable
    """The serving version, even if another one scores the hour."""
    output: str | None
    deadline: datetime
    """The hour's. The comparison gets a share of the time that is left after scoring."""


class Scoring(Value):
    """All that a task needs besides its split: paths and settings, never a model."""

    work: str
    state: str
    keep: tuple[str, ...]
    version: int | None
    servable: Servable | None
    """None only for an hour without rows, before any version serves."""
    sample_schema: str | None
    batch_size: int | None
    partitions: int | None
    shadow: Shadow | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.keep, *(self.servable.build.columns if self.servable else ()))


Job = Trial | Scoring | Registration | Lookup


class Spec(Document):
    deadline: datetime
    launcher_pid: int | None
    """None where the driver runs on another machine, and follows the heartbeat file instead."""
    libraries: dict[str, str]
    input: Input
    job: Job
    holdout: Input | None = None


class Part(Value):
    name: str
    """Relative to the output folder."""
    size: int
    rows: int
    columns: str
    """The Arrow schema, in base64."""

    @property
    def is_rejected(self) -> bool:
        return self.name.startswith(REJECTED_FOLDER)


class Tally(Value):
    """What a split, or a whole hour, came to."""

    rows_in: int
    reasons: dict[str, int]
    parts: tuple[Part, ...]
    worker_peak_mb: int
    absent: frozenset[str] = frozenset()
    """The columns that none of its rows names."""
    fills: dict[str, int] = {}
    scores: dict[str, Summary] = {}
    features: dict[str, Summary] = {}
    byte_ranges: tuple[ByteRange, ...] = ()
    """The ranges of input files that were read to their end. Empty where Spark reads the rows."""
    line_count: int = 0
    """CSV and JSON Lines only: the source lines that the scored and rejected rows occupy."""
    skipped_lines: dict[str, int] = {}
    """CSV and JSON Lines only: the source lines that hold no row, by cause."""
    decimal_marks: dict[str, set[str]] = {}
    """CSV only: what each numeric feature's values showed, for the comparison between files."""

    @property
    def rows_rejected(self) -> int:
        return sum(part.rows for part in self.parts if part.is_rejected)

    @property
    def rows_scored(self) -> int:
        return sum(part.rows for part in self.parts) - self.rows_rejected


class SourceCount(Value):
    """The size of the input, measured independently of the scoring tasks."""

    unit: Literal["rows", "lines"]
    count: int


class Scored(Document):
    tally: Tally
    source_count: SourceCount
    partitions: int
    splits_resumed: int
    job_s: float
    shadow: Comparison | None = None


class Outcome(Document):
    """An exit code cannot say why, and YARN may report a killed application as a success."""

    result: Verdict | Scored | Located | Registered | None = None
    error: str | None = None
    timed_out: bool = False


def outcome_location(spec: str) -> str:
    return f"{spec}.outcome"


def heartbeat_location(spec: str) -> str:
    return f"{spec}.heartbeat"

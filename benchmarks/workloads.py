"""What `make bench` runs, and the targets that each workload is held to."""

from dataclasses import dataclass, field
from typing import Literal

from benchmarks.models import CNN, LOOKUPS, PARSING, RISK, WIDE_RISK, Model

OURS = "hourscore"
PLAIN_JVM = "hourscore_plain_jvm"
UDF = "predict_batch_udf"
_WITHOUT_SPARK = ("daft", "daft_processes", "ray")
_FASTEST = ("java", *_WITHOUT_SPARK)
PEERS = (UDF, "mlflow", *_FASTEST)


@dataclass(frozen=True)
class Target:
    """The best of `others`, divided by `ours`, is at least `ratio`."""

    measure: Literal["job_s", "whole_s", "peak_mb"]
    others: tuple[str, ...]
    ratio: float
    ours: str = OURS
    others_in: str | None = None
    """The workload that the others ran, if it is not this one."""


@dataclass(frozen=True)
class Workload:
    model: Model
    rows: int
    contenders: tuple[str, ...]
    targets: tuple[Target, ...]
    subsets: dict[str, int] = field(default_factory=dict)
    """The contenders that run only this many of the rows."""
    max_error: float | None = None
    """If it is set, hourscore runs in int8."""
    max_rounds: int | None = None

    @property
    def precision(self) -> dict[str, object]:
        return {"precision": "int8", "max_error": self.max_error} if self.max_error else {}


def _beside_the_udf(model: Model, rows: int) -> Workload:
    return Workload(model, rows, (OURS, UDF), (Target("job_s", (UDF,), 3),))


WORKLOADS = {
    "risk": Workload(
        RISK,
        3_000_000,
        (OURS, PLAIN_JVM, "engine", *PEERS, "row_udf"),
        (
            Target("job_s", (UDF,), 5),
            Target("whole_s", (UDF,), 3.5),
            Target("job_s", ("java",), 2),
            Target("whole_s", _WITHOUT_SPARK, 1),
        ),
        subsets={"row_udf": 40_000},
    ),
    "risk-30m": Workload(
        RISK,
        30_000_000,
        (OURS, "engine", *_FASTEST),
        (
            Target("job_s", ("engine",), 0.75),
            Target("job_s", _FASTEST, 1.3),
            Target("whole_s", _FASTEST, 1.3),
            Target("peak_mb", (OURS,), 0.9, others_in="risk"),
        ),
        subsets={"engine": 3_000_000},
    ),
    "wide": _beside_the_udf(WIDE_RISK, 500_000),
    "lookups": _beside_the_udf(LOOKUPS, 2_000_000),
    "example": _beside_the_udf(PARSING, 2_000_000),
    "cnn": Workload(
        CNN,
        400_000,
        (OURS, "engine", *PEERS),
        (Target("job_s", ("engine",), 0.95), Target("job_s", PEERS, 1), Target("whole_s", PEERS, 1)),
        subsets=dict.fromkeys(PEERS, 60_000),
    ),
    "cnn-int8": Workload(
        CNN,
        3_000_000,
        (OURS, UDF),
        (Target("job_s", (UDF,), 4),),
        subsets=dict.fromkeys(("engine", *PEERS), 60_000),
        max_error=0.1,
        max_rounds=1,
    ),
    "notebook": Workload(
        RISK,
        3_000_000,
        ("score", "sql", "empty_udf", UDF),
        (Target("job_s", (UDF,), 1.5, ours="score"), Target("job_s", (UDF,), 1.5, ours="sql")),
    ),
    "small": Workload(RISK, 1000, (OURS, PLAIN_JVM, "empty_spark"), (Target("whole_s", ("empty_spark",), 1 / 1.2),)),
}

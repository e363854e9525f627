"""How many rows an hour would still fit in the budget."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from hourscore.ledger import Record

HOURS = 24


@dataclass(frozen=True)
class Headroom:
    rows: int
    usual_rows: int
    version: int | None
    hours: int

    def __str__(self) -> str:
        return (
            f"About {self.rows:,} rows an hour would fit in the budget, {self.rows / self.usual_rows:,.1f} times the "
            f"usual {self.usual_rows:,} (version {self.version}, the median of {self.hours} "
            f"hour{'s' if self.hours > 1 else ''})."
        )


def estimate(history: Iterable[Record]) -> Headroom | None:
    """From records, oldest first. Only the newest version's hours count, as another has another speed."""
    measured = list({record.hour: record for record in history if record.headroom_rows is not None}.values())
    if not measured:
        return None
    alike = [record for record in measured[-HOURS:] if record.model_version == measured[-1].model_version]
    rows = statistics.median(record.headroom_rows or 0 for record in alike)
    usual = statistics.median_high(record.rows_in or 0 for record in alike)
    return Headroom(int(float(f"{rows:.3g}")), usual, measured[-1].model_version, len(alike))

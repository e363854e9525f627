"""When Airflow's deadline alert starts counting."""

from datetime import datetime
from typing import Any

from airflow.sdk.definitions.deadline import BaseDeadlineReference


class EndOfScheduledHour(BaseDeadlineReference):
    """Other runs have no deadline until they start, which may be long after they are queued. They report their own."""

    def _evaluate_with(self, *, session: Any, dagrun: Any) -> datetime | None:
        return dagrun.data_interval_end if dagrun.run_type == "scheduled" else None

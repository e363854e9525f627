"""The commands that read the ledger."""

import gc
import logging
import os
from argparse import Namespace
from collections.abc import Sequence

from hourscore import hours, printing
from hourscore.ledger import Ledger, Record
from hourscore.operations import headroom
from hourscore.pipeline import load_pipeline

log = logging.getLogger("hourscore")

MOST_LINES = 200


def history(arguments: Namespace) -> int:
    gc.disable()  # It would search a year of records for garbage again and again, and this process is about to end.
    printing.show(Ledger(load_pipeline(arguments.file).state.path).history(), arguments.json, history_text)
    return 0


def report(arguments: Namespace) -> int:
    from hourscore.operations.page import render_page

    page = render_page(load_pipeline(arguments.file), airflow_url=os.environ.get("AIRFLOW__API__BASE_URL"))
    arguments.output.write_text(page, encoding="utf-8")
    log.info("Wrote %s.", arguments.output)
    return 0


def history_text(records: Sequence[Record]) -> str:
    rows = [
        {
            "hour": hours.label(record.hour),
            "try": record.attempt,
            "status": record.status,
            "on time": "yes" if record.on_time else "no",
            "version": record.model_version,
            "engine": record.engine,
            "scored": record.rows_scored,
            "rejected": record.rows_rejected,
            "runtime s": record.runtime_s,
            "budget s": round(record.budget_s),
            "rows that fit": record.headroom_rows,
            "error": record.error and record.error[:100],
        }
        for record in records[-MOST_LINES:]
    ]
    if not rows:
        return "No hour has been run yet."
    parts = [printing.table(rows)]
    if earlier := len(records) - len(rows):
        parts.insert(0, f"{earlier:,} earlier attempts are not shown. --json has them all.")
    if fits := headroom.estimate(records):
        parts.append(f"Headroom: {fits}")
    return "\n\n".join(parts)

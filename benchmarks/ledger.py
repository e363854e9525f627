"""A year of records on HDFS: how long the page and `history` take, and an hourly run beside one on its first day."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lakestore
from benchmarks.dag import ONLY_TRIGGERED_RUNS, print_medians, small_pipeline
from benchmarks.harness import BIN, HOUR, Product, measure
from hourscore import hours
from hourscore.ledger import Ledger
from tests.stack import Stack, up

YEAR = 8760


def add_year(product: Product) -> None:
    """Copies of the real record, for the hours before it."""
    ledger = Ledger(product.pipeline.state.path)
    (real,) = ledger.attempts(HOUR)
    print(f"Writing {YEAR:,} records of {len(real.model_dump_json()):,} bytes.", flush=True)

    def add(earlier: int) -> None:
        hour = HOUR - earlier * hours.HOUR
        times = {"hour": hour, "started_at": hour + hours.HOUR, "deadline": hour + 2 * hours.HOUR}
        lakestore.make_dirs(lakestore.join(ledger.state, "ledger", f"{hour:%Y-%m-%d}"))
        ledger.save(real.model_copy(update=times | {"trigger": "scheduled", "on_time": True}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(1, YEAR)))


def load_page(stack: Stack, product: Product) -> float:
    started = time.perf_counter()
    reply = stack.session.get(f"{stack.endpoints['airflow']}/hourscore/{product.pipeline.name}")
    if hours.label(HOUR) not in reply.text:
        raise SystemExit(f"The page does not show the hour: {reply.text[:500]}")
    return time.perf_counter() - started


def run_and_tidy(product: Product) -> float | None:
    """As one run in each day does."""
    lakestore.remove(lakestore.join(product.pipeline.state.path, "tidied.json"))
    return product.run().whole_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, up(Path(folder), "--hdfs", env=ONLY_TRIGGERED_RUNS) as stack:
        new, old = (small_pipeline(stack, name, stack.endpoints["hdfs"]) for name in ("new", "old"))
        add_year(old)

        def command(name: str, *arguments: str) -> list[str]:
            return [str(BIN / "hourscore"), name, str(old.file), *arguments]

        unindexed = measure(command("history", "--json"))
        if len(json.loads(unindexed.stdout)) != YEAR:
            raise SystemExit("history does not list every record.")
        print(f"With no index, which this builds, history took {unindexed.seconds:.1f} s.\n")
        contenders = {
            "history": lambda: measure(command("history")).seconds,
            "history --json": lambda: measure(command("history", "--json")).seconds,
            "report": lambda: measure(command("report", "--output", f"{folder}/page.html")).seconds,
            "the page in Airflow": lambda: load_page(stack, old),
            "run, first day": lambda: new.run().whole_s,
            "run, after a year": lambda: old.run().whole_s,
            "run, after a year, with the daily retention": lambda: run_and_tidy(old),
        }
        print_medians(contenders, rounds)


if __name__ == "__main__":
    main()

"""What the DAG adds to a small hour: trigger to success under a real scheduler, beside `hourscore run`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

from tabulate import tabulate

import lakestore
from benchmarks.harness import HOUR, Product
from hourscore.examples import risk
from hourscore.examples.data import write_hour
from tests.stack import Stack, up

ROWS = 1000
ONLY_TRIGGERED_RUNS = {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False"}


def small_pipeline(stack: Stack, name: str, root: str) -> Product:
    """The risk model, vetted, with an hour of ROWS rows, in the stack's folder of pipelines."""
    model = stack.folder / "model"
    if not model.exists():
        risk.train(model, 1)
    sections = {"input": {"keep": risk.KEEP}, "model": {"inputs": risk.INPUTS}}
    product = Product.create(stack.folder / "pipelines", name, f"{root}/{name}", **sections)
    product.pipeline.registry.publish(str(model))
    write_hour(product.input, risk.make_rows, 0, ROWS)
    product.run()
    return product


def print_medians(contenders: Mapping[str, Callable[[], float | None]], rounds: int) -> dict[str, float]:
    """Rounds are interleaved, so that a slow spell of the machine hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            seconds[name].append(run() or 0)
    rows = [[name, statistics.median(each), min(each), max(each)] for name, each in seconds.items()]
    print(tabulate(rows, ["", f"median s of {rounds}", "least", "most"], "github", floatfmt=".2f"), flush=True)
    return {name: statistics.median(each) for name, each in seconds.items()}


def through_the_dag(stack: Stack, product: Product) -> float:
    """By Airflow's own times, so that asking for the state can be rare."""
    lakestore.remove(product.output)
    run = stack.trigger(product.pipeline.name, HOUR)
    while (run := stack.api(stack.path(run)))["end_date"] is None:
        time.sleep(3)
    if run["state"] != "success" or not lakestore.exists(product.output):
        raise SystemExit(f"The run did not publish its hour: {run}")
    return (datetime.fromisoformat(run["end_date"]) - datetime.fromisoformat(run["queued_at"])).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, up(Path(folder), env=ONLY_TRIGGERED_RUNS) as stack:
        product = small_pipeline(stack, "small", folder)
        contenders = {"hourscore run": lambda: product.run().whole_s, "DAG": lambda: through_the_dag(stack, product)}
        medians = print_medians(contenders, rounds)
        print(f"\nOn {ROWS:,} rows the DAG adds {medians['DAG'] - medians['hourscore run']:.1f} s.")


if __name__ == "__main__":
    main()

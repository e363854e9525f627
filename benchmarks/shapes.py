"""hourscore alone, on inputs and commands that it was not tuned to: `make bench-shapes`."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, orc

import lakestore
from benchmarks import agreement, report
from benchmarks.bench import Bench, Run, common_options, open_bench
from benchmarks.harness import BIN, HOUR, Timing, measure
from benchmarks.materials import Writer, even_sizes, write_parquet
from benchmarks.models import LARGE_TABLE, RISK, SMALL_TABLE, Model
from benchmarks.results import Entry
from hourscore import hours

ROWS = 3_000_000
PLAIN = "plain"


@dataclass(frozen=True)
class Shape:
    model: Model = RISK
    share: float = 1
    """Of the rows. Text takes several times the room."""
    sizes: Callable[[int], Sequence[int]] = lambda rows: even_sizes(rows, 12)
    write: Writer = write_parquet
    format: str = "parquet"
    bad_every: int | None = None
    """The rows whose key is a multiple of this must be rejected."""
    sql: str | None = None


def _skewed(rows: int) -> list[int]:
    """One file has nine tenths of the rows."""
    return [rows - rows // 10, *even_sizes(rows // 10, 30)]


def _write_lines(table: pa.Table, file: Any) -> None:
    texts = [pc.binary_join_element_wise(f'"{name}":', table[name].cast("string"), "") for name in table.column_names]
    lines = pc.binary_join_element_wise("{", pc.binary_join_element_wise(*texts, ","), "}\n", "")
    file.write("".join(lines.to_pylist()).encode())


def _spoiled(model: Model, column: str, value: object, every: int) -> Shape:
    def write(table: pa.Table, file: Any) -> None:
        is_bad = table[model.key].to_numpy() % every == 0
        values = pc.if_else(is_bad, pa.scalar(value, table[column].type), table[column])
        write_parquet(table.set_column(table.column_names.index(column), column, values), file)

    return Shape(model, write=write, bad_every=every)


SHAPES = {
    PLAIN: Shape(),
    "one-file": Shape(sizes=lambda rows: [rows], write=partial(write_parquet, row_group_size=250_000)),
    "one-row-group": Shape(sizes=lambda rows: [rows], write=partial(write_parquet, row_group_size=2**26)),
    "skewed": Shape(sizes=_skewed),
    "small-files": Shape(sizes=lambda rows: even_sizes(rows, -(-rows // 500))),
    "csv": Shape(share=1 / 3, write=csv.write_csv, format="csv"),
    "jsonl": Shape(share=1 / 6, write=_write_lines, format="jsonl"),
    "orc": Shape(write=orc.write_table, format="orc"),
    "sql": Shape(sql="SELECT * FROM input"),
    "bad-rows": _spoiled(RISK, "f07", None, every=100),
    "no-row-raises": Shape(SMALL_TABLE),
    "rows-raise": _spoiled(SMALL_TABLE, "item", -(10**9), every=1000),
    "1gb-model": Shape(LARGE_TABLE),
}
COMMANDS = ("help", "check", "score")


@dataclass
class Survey:
    bench: Bench
    _first: dict[str, agreement.Scores] = dataclasses.field(default_factory=dict)
    """For each model, the scores of its first shape."""

    def source(self, name: str, rows: int) -> str:
        shape = SHAPES[name]
        stored = f"shape-{name}-{rows}"
        return self.bench.materials.files(stored, shape.model, shape.sizes(rows), shape.write, shape.format)

    def ready_shape(self, name: str, entry: Entry) -> Run:
        shape = SHAPES[name]
        section = {"format": shape.format, "max_rejected": 0.02} | ({"sql": shape.sql} if shape.sql else {})
        product, entry.vetting_s = self.bench.product(name, shape.model, self.source(name, entry.rows), input=section)

        def run() -> Timing:
            timing, record = product.score_hour()
            entry.detail = f"{record['engine']}, read by {record['reader']}, {record['partitions']} tasks"
            self._check(shape, entry, product.output)
            return timing

        return run

    def ready_command(self, name: str, entry: Entry) -> Run:
        source, output = self.source(PLAIN, entry.rows), lakestore.join(self.bench.root, "outputs", "score")
        if name == "help":
            arguments = ["--help"]
        elif name == "check":
            product = self.bench.product(name, RISK, source)[0]
            arguments = ["check", str(product.file), "--hour", hours.label(HOUR)]
        else:
            entry.detail = "it vets each time"
            arguments = ["score", "--model", str(self.bench.materials.model(RISK)), "--input", source]
            arguments += ["--output", output, "--keep", RISK.key]
            arguments += ["--inputs", f"features={','.join(RISK.inputs['features'])}"]

        def run() -> Timing:
            lakestore.remove(output)
            if name == "check":
                product.release_state()
            done = measure([str(BIN / "hourscore"), *arguments])
            if name == "score":
                self._check(SHAPES[PLAIN], entry, output)
            return Timing(None, done.seconds, done.peak_mb)

        return run

    def _check(self, shape: Shape, entry: Entry, output: str) -> None:
        keys = np.arange(entry.rows)
        keys = keys[keys % shape.bad_every != 0] if shape.bad_every else keys
        scores = agreement.read_scores(output, shape.model, keys)
        entry.agreement = f"{len(keys):,} rows"
        if (first := self._first.get(shape.model.name)) is not None:
            difference = agreement.largest_difference(scores, first[keys[keys < len(first)]])
            entry.agreement += f", within {difference:.0e}"
        elif not shape.bad_every:
            self._first[shape.model.name] = scores


def main() -> None:
    parser = common_options(__doc__, rounds=1)
    parser.add_argument("--shapes", nargs="+", choices=[*SHAPES, *COMMANDS], default=[*SHAPES, *COMMANDS])
    options = parser.parse_args()
    with open_bench(options, "shapes") as bench:
        survey, contenders = Survey(bench), {}
        for name in options.shapes:
            rows = round((options.rows or ROWS) * SHAPES.get(name, Shape()).share)
            ready = survey.ready_shape if name in SHAPES else survey.ready_command
            contenders[name] = Entry(rows=rows, rows_run=rows), partial(ready, name)
            if options.prepare and name in SHAPES:
                bench.materials.model(SHAPES[name].model)
                survey.source(name, rows)
        if not options.prepare:
            bench.race("shapes", contenders, options.rounds)
            report.print_entries(f"shapes on {bench.results.machine}", bench.results.workloads["shapes"])


if __name__ == "__main__":
    main()

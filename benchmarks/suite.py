"""hourscore beside its peers, in turn on the same files, with every output checked: `make bench`."""

import argparse
import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np

import lakestore
from benchmarks import agreement, report
from benchmarks.bench import Bench, Run, common_options, open_bench
from benchmarks.harness import Failed, Product, Timing
from benchmarks.peers.job import Job
from benchmarks.programs import PROGRAMS
from benchmarks.results import Entry
from benchmarks.workloads import OURS, PLAIN_JVM, WORKLOADS, Workload

LOCAL_DISK = "hourscore_local_disk"
_SPARK = {OURS: {}, LOCAL_DISK: {}, PLAIN_JVM: {"conf": {"spark.driver.extraJavaOptions": ""}}}
_FEW_ROWS = 64
"""So few that a job's time is all its start."""


@dataclass
class Contest:
    bench: Bench
    name: str
    workload: Workload
    _first: tuple[str, agreement.Scores] | None = None

    def ready(self, contender: str, entry: Entry) -> Run:
        return (self._ready_product if contender in _SPARK else self._ready_program)(contender, entry)

    def _product(self, contender: str) -> tuple[Product, float]:
        model, bench = self.workload.model, self.bench.on_local_disk() if contender == LOCAL_DISK else self.bench
        source = bench.materials.rows(model, self.workload.rows)
        sections = {"model": self.workload.precision, "spark": _SPARK.get(contender, {})}
        return bench.product(f"{self.name}-{contender}", model, source, **sections)

    def _ready_product(self, contender: str, entry: Entry) -> Run:
        product, entry.vetting_s = self._product(contender)

        def run() -> Timing:
            timing, record = product.score_hour()
            entry.detail = f"{record['engine']}, batch={record['batch_size']}"
            if record["engine"] == "tensorflow":
                print(f"  {product.pipeline.registry.verdicts()[-1].servable.build.details.get('note')}")
            if bool(self.workload.max_error) != ("int8" in record["engine"]):
                raise Failed(f"It ran on {record['engine']}, which is not the precision that was asked for.")
            self._check(contender, entry, product.output)
            return timing

        return run

    def _ready_program(self, contender: str, entry: Entry) -> Run:
        program, model = PROGRAMS[contender], self.workload.model
        job = partial(self._job, contender)
        key, batches = f"{model.name}:{contender}", model.batches
        if contender == "engine":
            key, batches = key + "-int8" * bool(self.workload.max_error), (batches[0] // 8, *batches)
        tuning_rows = min(model.tuning_rows * program.tuning_scale, entry.rows_run)
        setting = self.bench.setting(key, program, partial(job, tuning_rows), batches)
        entry.detail = str(setting) if program.batched else ""
        if contender in ("score", "sql"):
            vetting, vetted = program.run(job(tuning_rows), [setting] * 2)
            entry.vetting_s = vetting.job_s - vetted.job_s
        whole = job(entry.rows_run)
        start = Timing(0, 0)
        if entry.rows_run < entry.rows and contender != "engine":
            (start,) = program.run(job(_FEW_ROWS), [setting])

        def run() -> Timing:
            lakestore.remove(whole.target)
            (timing,) = program.run(whole, [setting])
            if not contender.startswith("empty_"):
                self._check(contender, entry, whole.target)
            more_s = max(0, timing.job_s - start.job_s) * (entry.rows / entry.rows_run - 1)
            if contender == "engine":
                return Timing(timing.job_s + more_s, None)
            return Timing(timing.job_s + more_s, timing.whole_s + more_s, timing.peak_mb)

        return run

    def _job(self, contender: str, rows: int) -> Job:
        model, materials = self.workload.model, self.bench.materials
        return Job(
            model=str(materials.model(model)),
            source=materials.rows(model, rows),
            target=lakestore.join(self.bench.root, "outputs", f"{self.name}-{contender}-{rows}"),
            key=model.key,
            inputs=model.inputs,
            output=model.output,
            width=model.width,
            array_width=model.array_width,
            pipeline=str(self._product(contender)[0].file) if contender == "engine" else "",
            state=lakestore.join(self.bench.root, f"state-{self.name}-{contender}"),
        )

    def _check(self, contender: str, entry: Entry, output: str) -> None:
        scores = agreement.read_scores(output, self.workload.model, np.arange(entry.rows_run))
        self._first = self._first or (contender, scores)
        first, expected = self._first
        if contender != first:
            entry.agreement = f"within {agreement.largest_difference(scores, expected, self.workload.max_error):.0e}"
            entry.agreement += f" of {first}"


def run_workload(bench: Bench, name: str, options: argparse.Namespace) -> None:
    workload = dataclasses.replace(WORKLOADS[name], rows=options.rows or WORKLOADS[name].rows)
    contest, contenders = Contest(bench, name, workload), {}
    for contender in options.contenders or workload.contenders:
        entry = Entry(rows=workload.rows, rows_run=min(workload.rows, workload.subsets.get(contender, workload.rows)))
        contenders[contender] = entry, partial(contest.ready, contender)
    if options.prepare:
        bench.materials.model(workload.model)
        for rows in {workload.model.tuning_rows, *(entry.rows_run for entry, _ in contenders.values())}:
            bench.materials.rows(workload.model, rows)
    else:
        bench.race(name, contenders, min(options.rounds, workload.max_rounds or options.rounds))
        report.print_workload(name, WORKLOADS[name].targets, bench.results)


def main() -> None:
    parser = common_options(__doc__, rounds=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=[*_SPARK, *PROGRAMS], help="in place of each workload's own")
    parser.add_argument("--hdfs", action="store_true", help="on hdfs://, which only the Spark contenders can read")
    parser.add_argument("--report", action="store_true", help="only print what the results file holds")
    options = parser.parse_args()
    with open_bench(options, "hdfs" if options.hdfs else "results", hdfs=options.hdfs) as bench:
        for name in options.workloads:
            if not options.report:
                run_workload(bench, name, options)
            elif name in bench.results.workloads:
                report.print_workload(name, WORKLOADS[name].targets, bench.results)


if __name__ == "__main__":
    main()

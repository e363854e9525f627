"""The language model in Spark, beside transformers in Spark: `make bench-llm`."""

import os
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

import hourscore
from benchmarks import agreement, report
from benchmarks.bench import Bench, Run, common_options, open_bench
from benchmarks.harness import BIN, Failed, Product, Timing
from benchmarks.peers.job import Job
from benchmarks.peers.pyspark_job import start_spark
from benchmarks.programs import Program, python
from benchmarks.prompts import WORKLOADS, texts_of
from benchmarks.results import Entry
from benchmarks.workloads import OURS, UDF, Target
from hourscore.examples import facts
from hourscore.examples.data import write_hour
from model_registry.language import checkpoint

ROWS = 512
PEER_BATCHES = {"mapPartitions": (4,), UDF: (32, 64, 128)}
TARGETS = (Target("job_s", ("mapPartitions",), 4), Target("job_s", (UDF,), 2))


@dataclass
class Contest:
    bench: Bench
    name: str
    model: Path
    product: Product
    _answers: list[str] = field(default_factory=list)

    @classmethod
    def create(cls, bench: Bench, name: str, model: Path, rows: int) -> Contest:
        sections = {"input": {"keep": ["id"]}, "generate": WORKLOADS[name].model_dump(exclude_defaults=True)}
        product = Product.create(bench.scratch, name, f"{bench.root}/{name}", **sections)
        write_hour(product.input, pa.table({"id": range(rows), "review": texts_of(name, rows)}).slice, 0, rows)
        return cls(bench, name, model, product)

    def ready_product(self, entry: Entry) -> Run:
        self.product.pipeline.registry.publish(str(self.model))

        def run() -> Timing:
            timing, record = self.product.score_hour()
            lengths = agreement.read_table(self.product.output, ["prompt_tokens"]).column(0).to_pylist()
            entry.detail = f"{record['engine']}, prompts of {min(lengths)} to {max(lengths)} tokens"
            self._check(entry, self.product.output)
            if entry.timings:
                return timing
            # Vetting is a Spark application of its own, so it leaves the first run's job as it would be.
            entry.vetting_s = record["steps"]["vet"]
            return Timing(timing.job_s, timing.whole_s - entry.vetting_s, None, timing.worker_mb)

        return run

    def ready_peer(self, form: str, entry: Entry) -> Run:
        program = Program(python("peers.transformers_job"), (form,))
        job = Job(
            model=str(self.model),
            source=self.product.input,
            target=f"{self.bench.root}/{self.name}/{form}",
            key="id",
            inputs={"review": ["review"]},
            output="text",
            generate=WORKLOADS[self.name].model_dump(),
        )
        setting = self.bench.setting(f"{self.model.name}:{form}", program, lambda: job, PEER_BATCHES[form])
        entry.detail = str(setting)

        def run() -> Timing:
            (timing,) = program.run(job, [setting])
            self._check(entry, job.target)
            return timing

        return run

    def _check(self, entry: Entry, output: str) -> None:
        table = agreement.read_table(output, ["id", "text"]).sort_by("id")
        if table["id"].to_pylist() != list(range(entry.rows)):
            raise Failed(f"Its {len(table)} rows are not the {entry.rows} that it was given.")
        answers = table["text"].to_pylist()
        if self._answers:
            equal = sum(a == b for a, b in zip(answers, self._answers, strict=True))
            entry.agreement = f"{equal} of {entry.rows} answers equal"
            # Two tokens may tie within float32 rounding, which is worth showing but is rare.
            if equal < 0.99 * entry.rows:
                raise Failed(f"Only {entry.agreement} the first contender's.")
        self._answers = self._answers or answers


def cold_and_warm(model: Path) -> None:
    """Two jobs in one session: the first loads the model, and the second finds it loaded."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=str(BIN / "python"))
    with start_spark() as spark:
        frame = spark.createDataFrame([(question,) for question in facts.QUESTIONS], "question string")
        for label in ("cold", "warm"):
            started = time.perf_counter()
            scored = hourscore.score(frame, model, **facts.SETTINGS.model_dump())
            planned = time.perf_counter()
            count = len(scored.collect())
            print(
                f"{label}: score() {planned - started:.1f} s, {count} answers in {time.perf_counter() - planned:.1f} s"
            )


def main() -> None:
    parser = common_options(__doc__, rounds=1)
    parser.add_argument("--model", default=facts.SMALL_BASE)
    choices = [*WORKLOADS, "cold-and-warm"]
    parser.add_argument("--workloads", nargs="+", choices=choices, default=["questions", "no-prefix", "cold-and-warm"])
    options = parser.parse_args()
    with open_bench(options, "language") as bench:
        model = checkpoint.fetch(options.model, None, bench.scratch / Path(options.model).name)
        rows = options.rows or ROWS
        for name in [] if options.prepare else options.workloads:
            if name not in WORKLOADS:
                cold_and_warm(model)
                continue
            contest = Contest.create(bench, name, model, rows)
            ready = {OURS: contest.ready_product} | {form: partial(contest.ready_peer, form) for form in PEER_BATCHES}
            bench.race(name, {key: (Entry(rows=rows, rows_run=rows), ready[key]) for key in ready}, options.rounds)
            report.print_workload(name, TARGETS, bench.results)


if __name__ == "__main__":
    main()

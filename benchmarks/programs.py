"""The contenders that run as a program of their own: how each is started, and which settings it tries."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.harness import BIN, ROOT, Failed, Timing, measure, read_into_cache
from benchmarks.peers.job import Job, Setting

PEERS = BIN.parent / "peers" / "bin"
"""The peers' environment. Daft's requirements conflict with ours, and TensorFlow starts sooner with less installed."""
JARS = BIN.parent / "java-peer"
SPARK_SUBMIT = [str(BIN / "spark-submit"), "--master", "local[*]", "--conf", "spark.ui.enabled=false"]


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    forms: tuple[str, ...] = ("",)
    threads: tuple[int, ...] = (1, os.cpu_count())
    batched: bool = True
    tuning_scale: int = 1
    """It is tuned on this many times the usual rows, where its start would hide the difference between settings."""

    def run(self, job: Job, settings: Sequence[Setting]) -> list[Timing]:
        if not os.path.exists(self.argv[0]):
            raise Failed(f"{self.argv[0]} is missing. `make bench-peers` installs it.")
        read_into_cache(job.source)
        done = measure([*self.argv, json.dumps(dataclasses.asdict(dataclasses.replace(job, settings=list(settings))))])
        seconds = json.loads(done.stdout.rpartition("\nseconds: ")[2].partition("\n")[0])
        return [Timing(job_s, done.seconds, done.peak_mb) for job_s in seconds]

    def choices(self, job: Job, batches: Sequence[int]) -> list[Setting]:
        # Only a tensor of several numeric columns can be passed as an array.
        packs = len(job.inputs.get("features", ())) > 1
        forms = [form for form in self.forms if packs or form != "array"] or ["columns"]
        return [Setting(batch, form, self.threads[0]) for form in forms for batch in (batches if self.batched else [0])]

    def tune(self, job: Job, choices: Sequence[Setting]) -> Setting:
        """One process tries every choice, and one more for each other number of threads tries the best of them."""
        seconds: dict[Setting, float] = {}

        def best_after(settings: Sequence[Setting]) -> Setting:
            # The first run of a process loads the model, so it does not count.
            warm_up = dataclasses.replace(choices[0], threads=settings[0].threads)
            for setting, timing in zip(settings, self.run(job, [warm_up, *settings])[1:], strict=True):
                seconds[setting] = timing.job_s
                print(f"    {setting}: {timing.job_s:.2f} s")
            return min(seconds, key=seconds.get)

        best = best_after(choices)
        for threads in self.threads[1:]:
            best = best_after([dataclasses.replace(best, threads=threads)])
        return best


def python(module: str, bin_folder: os.PathLike[str] = BIN) -> list[str]:
    return [os.path.join(bin_folder, "python"), "-m", f"benchmarks.{module}"]


_JAVA = [
    *SPARK_SUBMIT,
    *("--driver-memory", "4g", "--driver-class-path", f"{JARS}/*", "--class", "TensorFlowJob"),
    str(JARS / "job.jar"),
]
_UDF_FORMS = ("columns", "array")

PROGRAMS = {
    "score": Program(python("in_notebook"), ("score",), (1,), batched=False),
    "sql": Program(python("in_notebook"), ("sql",), (1,), batched=False),
    "empty_udf": Program(python("in_notebook"), ("empty",), (1,), batched=False),
    "engine": Program(python("engine_alone"), threads=(1,)),
    "predict_batch_udf": Program(python("peers.batch_udf", PEERS), _UDF_FORMS),
    "mlflow": Program(python("peers.mlflow_udf", PEERS), _UDF_FORMS),
    "row_udf": Program(python("peers.row_udf", PEERS), ("array",), (1,), batched=False),
    "java": Program(_JAVA),
    "daft": Program(python("peers.daft_job", PEERS), ("threads",)),
    # Apart, because on the few rows of tuning its time would be all the start of its processes.
    "daft_processes": Program(python("peers.daft_job", PEERS), ("processes",), threads=(1,), tuning_scale=12),
    "ray": Program(python("peers.ray_job", PEERS)),
    "empty_spark": Program([*SPARK_SUBMIT, str(ROOT / "benchmarks/peers/empty_job.py")], threads=(1,), batched=False),
}

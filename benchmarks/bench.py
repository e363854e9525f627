"""A session of benchmarks: its options, its folders, and the loop that runs contenders in turn."""

import argparse
import contextlib
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lakestore
from benchmarks.harness import HOURLY, Failed, Product, Timing
from benchmarks.materials import Materials
from benchmarks.models import Model
from benchmarks.peers.job import Job, Setting
from benchmarks.programs import Program
from benchmarks.results import Entry, Results
from hourscore.stack.local import local_stack

Run = Callable[[], Timing]
_VETTING_ROWS = 20_000


def common_options(description: str, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--folder", type=Path, default=Path("build/bench"), help="keeps models and inputs (default: %(default)s)")
    add("--results", type=Path, help="the JSON file to add to (default: one in the folder)")
    add("--rows", type=int, help="in place of each workload's own")
    add("--rounds", type=int, default=rounds, help="(default: %(default)s)")
    add("--patience", type=float, default=60, help="a contender that has used these seconds gets no further round")
    add("--set", action="append", default=[], metavar="MODEL:CONTENDER:SETTINGS", help="as tuning prints them")
    add("--retune", action="store_true", help="forget the settings that the results file holds")
    add("--prepare", action="store_true", help="only make the models and inputs")
    return parser


@dataclass
class Bench:
    options: argparse.Namespace
    materials: Materials
    scratch: Path
    root: str
    """For state and outputs, beside the inputs."""
    results: Results
    failures: int = 0
    _vetting_s: dict[str, float] = field(default_factory=dict)

    def save(self) -> None:
        self.results.write(self.options.results)

    def on_local_disk(self) -> Bench:
        """The same session with all its files on this machine's disk, to set beside one on HDFS."""
        folder, scratch = self.materials.folder, self.scratch / "local"
        return Bench(self.options, Materials(folder, str(folder)), scratch, str(scratch), self.results)

    def product(self, name: str, model: Model, source: str, /, **sections: dict[str, Any]) -> tuple[Product, float]:
        """A pipeline for `source` whose version already serves, and the seconds that vetting and compiling took."""
        version = f"{model.name}-{sections.get('model', {}).get('precision', 'exact')}"

        def create(name: str, source: str, sections: dict[str, dict[str, Any]]) -> Product:
            own = {
                "input": {"path": lakestore.join(lakestore.parent(source), HOURLY), "keep": [model.key]},
                "model": model.settings,
                "output": {"path": lakestore.join(self.root, "outputs", name, HOURLY)},
            }
            (self.scratch / name).mkdir(parents=True, exist_ok=True)
            merged = {key: own.get(key, {}) | sections.get(key, {}) for key in own | sections}
            return Product.create(self.scratch / name, version, lakestore.join(self.root, version), **merged)

        if version not in self._vetting_s:
            sample = self.materials.rows(model, _VETTING_ROWS)
            first = create(f"first-{version}", sample, {"model": sections.get("model", {})})
            first.pipeline.registry.publish(str(self.materials.model(model)))
            self._vetting_s[version] = first.score_hour()[1]["steps"]["vet"]
        return create(name, source, sections), self._vetting_s[version]

    def setting(self, key: str, program: Program, job: Callable[[], Job], batches: tuple[int, ...]) -> Setting:
        """The one that was given or chosen before, else the best on `job`."""
        if key not in self.results.settings:
            trial = job()
            choices = program.choices(trial, batches)
            if len(choices) * len(program.threads) == 1:
                return choices[0]
            print(f"  tuning {key}", flush=True)
            self.results.settings[key] = str(program.tune(trial, choices))
            print(f"  chosen: --set {key}:{self.results.settings[key]}", flush=True)
            self.save()
        return Setting.parse(self.results.settings[key])

    def race(self, workload: str, contenders: Mapping[str, tuple[Entry, Callable[[Entry], Run]]], rounds: int) -> None:
        """Readies each contender, then runs them in turn, so that a slow spell of the machine hits all alike."""
        print(f"\n{workload}", flush=True)
        runs, spent_s = {}, dict.fromkeys(contenders, 0.0)
        for name, (entry, ready) in contenders.items():
            self.results.workloads.setdefault(workload, {})[name] = entry
            with self._recording(name, entry):
                runs[name] = ready(entry)
        for _ in range(rounds):
            for name, run in runs.items():
                entry = contenders[name][0]
                if not entry.error and spent_s[name] < self.options.patience:
                    with self._recording(name, entry):
                        started = time.perf_counter()
                        entry.timings.append(timing := run())
                        spent_s[name] += time.perf_counter() - started
                        print(f"  {name}: {timing.job_s or timing.whole_s:.1f} s", flush=True)

    @contextlib.contextmanager
    def _recording(self, name: str, entry: Entry) -> Iterator[None]:
        """One contender's failure must not cost the others' results."""
        try:
            yield
        except (Failed, Exception) as failure:
            entry.error = str(failure) if isinstance(failure, Failed) else traceback.format_exc()
            self.failures += 1
            print(f"  {name} failed: {entry.error}", flush=True)
        self.save()


@contextlib.contextmanager
def open_bench(options: argparse.Namespace, name: str, *, hdfs: bool = False) -> Iterator[Bench]:
    """Ends the process with an error if any contender failed."""
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    options.results = options.results or folder / f"{name}.json"
    results = Results.read(options.results)
    if options.retune:
        results.settings.clear()
    results.settings |= dict(given.rsplit(":", 1) for given in options.set)
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix="run-") as scratch,
        local_stack(Path(scratch, "stack"), hdfs=hdfs, yarn=False) as stack,
    ):
        data, root = (f"{stack.hadoop.hdfs}/bench",) * 2 if stack.hadoop else (str(folder), scratch)
        bench = Bench(options, Materials(folder, data), Path(scratch), root, results)
        yield bench
    if bench.failures:
        raise SystemExit(f"{bench.failures} contender(s) failed.")

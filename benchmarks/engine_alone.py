"""The limit: the engine that hourscore chose, in one process per core, on tensors that are already in memory."""

import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting
from hourscore.pipeline import load_pipeline
from model_registry import kinds
from model_registry.model import Resources

job = Job.from_arguments()
CORES = os.cpu_count()


def score_share(share: int, setting: Setting, together: Any, seconds: Any) -> None:
    registry = load_pipeline(Path(job.pipeline)).registry
    servable = registry.verdicts()[-1].servable
    engine = kinds.load(registry.state, servable, Resources(threads=1))._engine
    feeds = servable.build.details["binding"]["feeds"]
    rows = pq.read_table(sorted(Path(job.source).glob("*.parquet"))[share::CORES], use_threads=False)
    tensors = predictor.to_tensors(job.inputs, predictor.from_arrow(rows))
    tensors = {
        feed["name"]: tensors[feed["name"]].reshape(-1, *feed["shape"]).astype(feed["dtype"], copy=False)
        for feed in feeds
    }
    calls = [
        {name: tensor[start : start + setting.batch] for name, tensor in tensors.items()}
        for start in range(0, len(rows), setting.batch)
    ]
    engine.run(calls[0])
    together.wait(timeout=600)
    started = time.perf_counter()
    outputs = [engine.run(call)[job.output] for call in calls]
    seconds[share] = time.perf_counter() - started
    scores = pa.table({job.key: rows[job.key], job.output: predictor.to_arrow(np.concatenate(outputs))})
    pq.write_table(scores, f"{job.target}/part-{share}.parquet")


def run(setting: Setting) -> float:
    os.makedirs(job.target, exist_ok=True)
    context = multiprocessing.get_context("fork")
    shared = (setting, context.Barrier(CORES), context.Array("d", CORES))
    workers = [context.Process(target=score_share, args=(share, *shared), daemon=True) for share in range(CORES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        if worker.exitcode:
            raise SystemExit("The engine failed.")
    # The cores' rates add up, as they would if each took the next batch.
    return CORES / sum(1 / seconds for seconds in shared[2])


job.time(run)

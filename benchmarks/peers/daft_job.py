"""Daft's native runner, with TensorFlow in a batch UDF: on Daft's own threads, or in one process per core."""

import os

os.environ["DO_NOT_TRACK"] = "true"
os.environ["DAFT_PROGRESS_BAR"] = "0"

import daft
import pyarrow as pa

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting

job = Job.from_arguments()
CORES = os.cpu_count()


def run(setting: Setting) -> None:
    in_processes = setting.form == "processes"
    number = daft.DataType.float32()

    @daft.cls(use_process=in_processes, max_concurrency=CORES if in_processes else None)
    class Model:
        def __init__(self) -> None:
            self._model = predictor.load(job.model, job.output, setting.threads, 1 if in_processes else CORES)

        @daft.method.batch(
            return_dtype=number if job.width == 1 else daft.DataType.fixed_size_list(number, job.width),
            batch_size=setting.batch,
        )
        def predict(self, *series: daft.Series) -> pa.Array:
            columns = predictor.from_arrow(pa.table([each.to_arrow() for each in series], job.columns))
            return predictor.to_arrow(self._model(predictor.to_tensors(job.inputs, columns)))

    scores = Model().predict(*map(daft.col, job.columns)).alias(job.output)
    daft.read_parquet(f"{job.source}/*.parquet").select(job.key, scores).write_parquet(
        job.target, write_mode="overwrite"
    )


job.time(run)

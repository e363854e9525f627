"""transformers with left-padded batches, in the form "mapPartitions" or "predict_batch_udf"."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Row
from pyspark.sql.types import StringType

from benchmarks.peers import transformers_answers
from benchmarks.peers.job import Job, Setting
from benchmarks.peers.pyspark_job import start_spark

job = Job.from_arguments()
(column,) = job.columns
spark = start_spark()
_FEWEST_TRIAL_ROWS = 12


def load(threads: int) -> Callable[[Iterable[str]], Any]:
    import numpy as np
    import torch

    torch.set_num_threads(threads)
    model, tokenizer = transformers_answers.load(job.model)
    return lambda texts: np.array(transformers_answers.answer(model, tokenizer, job.generate, texts))


def answer_partition(setting: Setting, partition: Iterable[Row]) -> Iterator[tuple[int, str]]:
    answer, rows = load(setting.threads), list(partition)
    for start in range(0, len(rows), setting.batch):
        batch = rows[start : start + setting.batch]
        yield from zip([row[job.key] for row in batch], map(str, answer([row[column] for row in batch])), strict=True)


def run(setting: Setting) -> float | None:
    """While tuning, each task answers about one batch, and the seconds are those of 100 rows."""
    started, is_tuning = time.perf_counter(), len(job.settings) > 1
    tasks = spark.sparkContext.defaultParallelism // setting.threads
    frame = spark.read.parquet(job.source)
    if is_tuning:
        frame = frame.limit(tasks * max(setting.batch, _FEWEST_TRIAL_ROWS))
    frame = frame.repartition(tasks)
    if setting.form == "mapPartitions":
        answers = frame.rdd.mapPartitions(functools.partial(answer_partition, setting))
        answers = answers.toDF(f"{job.key} long, {job.output} string")
    else:
        make_answer = functools.partial(load, setting.threads)
        udf = predict_batch_udf(make_answer, return_type=StringType(), batch_size=setting.batch)
        answers = frame.select(job.key, udf(column).alias(job.output))
    answers.write.mode("overwrite").parquet(job.target)
    return (time.perf_counter() - started) * 100 / frame.count() if is_tuning else None


job.time(run)

"""A Python UDF that calls TensorFlow once for each row."""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame, functions

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting
from benchmarks.peers.pyspark_job import arguments, result_type, time_in_spark

job = Job.from_arguments()


def score(frame: DataFrame, setting: Setting) -> DataFrame:
    named = arguments(job, setting)
    names = list(named)

    @functions.udf(returnType=result_type(job))
    def predict(*values: Any):  # Spark would take a hint of the result's type for another kind of UDF.
        arrays = (np.array([value], object if isinstance(value, str) else None) for value in values)
        tensors = predictor.to_tensors(job.inputs, dict(zip(names, arrays, strict=True)))
        return predictor.load(job.model, job.output, setting.threads)(tensors)[0].tolist()

    return frame.select(job.key, predict(*named.values()).alias(job.output))


time_in_spark(job, score)

"""Spark's own `predict_batch_udf`, with TensorFlow."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting
from benchmarks.peers.pyspark_job import arguments, result_type, time_in_spark

job = Job.from_arguments()


def score(frame: DataFrame, setting: Setting) -> DataFrame:
    named = arguments(job, setting)
    names = list(named)

    def make_predict() -> Callable[..., Any]:
        model = predictor.load(job.model, job.output, setting.threads)

        def predict(*columns: Any) -> Any:
            return model(predictor.to_tensors(job.inputs, dict(zip(names, columns, strict=True))))

        # Spark counts the function's parameters to decide how to pass the columns.
        predict.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
        return predict

    fields = frame.select(*named.values()).schema
    shapes = [
        [len(job.inputs[name]) if name in job.inputs else job.array_width]
        if isinstance(field.dataType, ArrayType)
        else None
        for name, field in zip(names, fields, strict=True)
    ]
    udf = predict_batch_udf(
        make_predict, return_type=result_type(job), batch_size=setting.batch, input_tensor_shapes=shapes
    )
    return frame.select(job.key, udf(*named.values()).alias(job.output))


time_in_spark(job, score)

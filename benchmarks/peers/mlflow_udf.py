"""MLflow's `spark_udf`, in the session's own environment, around a pyfunc model that calls TensorFlow.

The pyfunc model has no signature, so MLflow spends no time on checking rows. Its TensorFlow flavour would also
turn every batch into Python lists and back.
"""

import os
import tempfile

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow.pyfunc
import numpy as np
from pyspark.sql import DataFrame

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting
from benchmarks.peers.pyspark_job import arguments, result_type, time_in_spark

job = Job.from_arguments()


class Model(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        columns = {}
        for name, (_, column) in zip(context.model_config["names"], model_input.items(), strict=True):
            values = column.to_numpy()
            columns[name] = np.stack(values) if isinstance(values[0], np.ndarray) else values
        model = predictor.load(job.model, job.output, context.model_config["threads"])
        return model(predictor.to_tensors(job.inputs, columns))


def score(frame: DataFrame, setting: Setting) -> DataFrame:
    named = arguments(job, setting)
    config = {"names": list(named), "threads": setting.threads}
    udf = mlflow.pyfunc.spark_udf(frame.sparkSession, saved, result_type(job), "local", model_config=config)
    return frame.select(job.key, udf(*named.values()).alias(job.output))


with tempfile.TemporaryDirectory() as scratch:
    saved = f"{scratch}/model"
    mlflow.set_tracking_uri(f"file://{scratch}/runs")
    mlflow.pyfunc.save_model(
        saved, python_model=Model(), pip_requirements=[], signature=False, model_config={"names": [], "threads": 1}
    )
    time_in_spark(job, score)

"""hourscore on a user's own DataFrame: `hourscore.score` in the form "score", and its UDF in the form "sql".

The form "empty" is the limit of the second: the same query, with a UDF that runs no model.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.functions import arrow_udf

import hourscore
from benchmarks.peers.job import Job, Setting
from benchmarks.peers.pyspark_job import time_in_spark

job = Job.from_arguments()


def first_column(rows: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([pc.list_element(rows, 0)], [job.output])


def score(frame: DataFrame, setting: Setting) -> DataFrame:
    # The state outlives the process, so only the first call vets, and the timed ones still start cold workers.
    options = {"inputs": job.inputs, "state": job.state}
    if setting.form == "score":
        return hourscore.score(frame, job.model, keep=[job.key], **options).select(job.key, job.output)
    spark = frame.sparkSession
    if setting.form == "empty":
        spark.udf.register("model", arrow_udf(first_column, f"{job.output} float"))
    else:
        spark.udf.register("model", hourscore.predict_udf(job.model, sample=frame, **options))
    frame.createOrReplaceTempView("rows")
    return spark.sql(f"SELECT {job.key}, model(array({', '.join(job.columns)})).{job.output} AS {job.output} FROM rows")


time_in_spark(job, score)

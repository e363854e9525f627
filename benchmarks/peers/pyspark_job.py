"""What the PySpark contenders share: a session, and a job that reads, adds one column, and writes."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import ArrayType, DataType, FloatType

from benchmarks.peers.job import Job, Setting


def start_spark() -> SparkSession:
    conf = {"spark.driver.memory": "4g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return SparkSession.builder.master("local[*]").config(map=conf).getOrCreate()


def time_in_spark(job: Job, score: Callable[[DataFrame, Setting], DataFrame]) -> None:
    spark = start_spark()

    def run(setting: Setting) -> None:
        if setting.batch:
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", setting.batch)
        score(spark.read.parquet(job.source), setting).write.mode("overwrite").parquet(job.target)

    job.time(run)


def arguments(job: Job, setting: Setting) -> dict[str, Column]:
    """A UDF's arguments: the columns one by one, or in the form "array" one array for each tensor of several."""
    named = {}
    for tensor, columns in job.inputs.items():
        if setting.form == "array" and len(columns) > 1:
            named[tensor] = functions.array(*columns)
        else:
            named |= {column: functions.col(column) for column in columns}
    return named


def result_type(job: Job) -> DataType:
    return FloatType() if job.width == 1 else ArrayType(FloatType())

"""The least that a PySpark application can do: start, run one task in Python, and stop. It is for spark-submit."""

from pyspark import SparkContext

from benchmarks.peers.job import Job

with SparkContext() as context:
    Job.from_arguments().time(lambda _: context.parallelize([0], 1).foreach(abs))

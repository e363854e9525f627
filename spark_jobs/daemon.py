"""Spark's own worker daemon, with a quicker start."""

from spark_jobs.startup import trim_startup

if __name__ == "__main__":
    trim_startup()
    from pyspark.daemon import manager

    manager()

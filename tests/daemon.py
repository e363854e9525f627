"""The worker daemon of the tests' own Spark. Each failed task costs it a worker, which would import TensorFlow anew."""

from spark_jobs.startup import allow_pandas, trim_startup

if __name__ == "__main__":
    trim_startup()
    allow_pandas()
    from pyspark.daemon import manager

    import model_registry.savedmodel.runtime  # noqa: F401

    manager()

import contextlib


@contextlib.contextmanager
def set_spark_conf(spark, **settings):
    """`parquet_x` stands for `spark.sql.parquet.x`."""
    settings = {f"spark.sql.{key.replace('_', '.')}": value for key, value in settings.items()}
    previous = {key: spark.conf.get(key) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, value in previous.items():
            spark.conf.set(key, value)

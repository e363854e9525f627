"""How many tasks an application can run at once."""

from pyspark import SparkContext


def count_slots(context: SparkContext) -> int:
    """On a cluster, executors may still be starting, so their settings count too."""
    conf = context.getConf()
    cores = context.defaultParallelism
    if not str(context.master).startswith("local["):
        executors = conf.get("spark.executor.instances") or conf.get("spark.dynamicAllocation.maxExecutors") or 1
        cores = max(cores, min(int(executors), 10_000) * int(conf.get("spark.executor.cores") or 1))
    return max(1, int(cores // float(conf.get("spark.task.cpus") or 1)))

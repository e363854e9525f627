"""Scores an hour that Spark reads itself. Its partitions may differ from run to run, so it does not resume."""

import functools
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
from pyspark import SparkContext, TaskContext
from pyspark.sql import functions

import lakestore
from lakestore import HourscoreError
from model_registry.columns import find_columns
from spark_jobs import tasks
from spark_jobs.bridge import Bridge
from spark_jobs.planning import Plan, Split
from spark_jobs.reading.rows import Rows, with_spark_types
from spark_jobs.reading.through_spark import count_json_objects, read_frame
from spark_jobs.source_count import start_source_count
from spark_jobs.spec import Input, Scoring, SourceCount, Tally
from spark_jobs.work import Receipt, Work

_OBSERVATION = "hourscore_rows_in"


def score_partitions(context: SparkContext, job: Scoring, input_snapshot: Input) -> tuple[list[Tally], SourceCount]:
    """Return a tally for each partition that has rows, and an independent count of the input's rows."""
    work, frame = Work(job.work), read_frame(input_snapshot)
    lakestore.remove(work.folder)
    work.create()
    if not frame.columns:
        _check_hour_arrived(input_snapshot, 0)
        return [], _count_source(context, input_snapshot, 0)
    found = find_columns(job.columns, frame.columns, "The query's result" if input_snapshot.sql else "The hour")
    types = {name: frame.schema[spelt].dataType.jsonValue() for name, spelt in found.items()}
    bridge = Bridge.of(frame, found)
    source = functions.lit("") if input_snapshot.sql else functions.input_file_name()
    frame = frame.select(*bridge.columns(), source.alias("s"))
    if job.partitions:
        frame = frame.repartition(job.partitions)
    frame = frame.observe(_OBSERVATION, functions.count(functions.lit(1)))
    scored = frame.mapInArrow(functools.partial(_score, job, bridge, types), "tally string")
    # The plan that `collect` goes on to run. `scored.rdd` would make another, and repeat the query's shuffles.
    count = scored._jdf.queryExecution().toRdd().getNumPartitions()
    splits = (Split(index=index, pieces=(), share_bytes=1, max_shares=1) for index in range(count))
    Plan(splits=tuple(splits)).write(work.plan)
    tallies = [Tally.model_validate_json(row.tally) for row in scored.collect()]
    # The optimizer removes the observation from a plan that it proves empty.
    observed = scored._jdf.queryExecution().observedMetrics().get(_OBSERVATION)
    observed_count = observed.get().getLong(0) if observed.isDefined() else 0
    _check_hour_arrived(input_snapshot, observed_count)
    return tallies, _count_source(context, input_snapshot, observed_count)


def _count_source(context: SparkContext, input_snapshot: Input, observed_count: int) -> SourceCount:
    """Count the files' own rows where they are the input. Otherwise use the rows that the JVM sent to the workers."""
    if input_snapshot.sql or input_snapshot.table or not input_snapshot.files:
        return SourceCount(unit="rows", count=observed_count)
    if input_snapshot.format == "jsonl":
        return SourceCount(unit="rows", count=count_json_objects(input_snapshot))
    return start_source_count(context, input_snapshot)()


def _check_hour_arrived(input_snapshot: Input, row_count: int) -> None:
    if input_snapshot.sql and not row_count and not input_snapshot.is_hourly:
        raise HourscoreError(
            "input.sql gave no rows, and nothing shows that the hour has arrived, so nothing was published. Run it "
            "again once it has. To wait for each hour, and allow an empty one, name the hour in input.path or "
            "input.partition."
        )


def _score(
    job: Scoring, bridge: Bridge, types: Mapping[str, object], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from spark_jobs.splits import score_rows

    task = TaskContext.get()
    assert task is not None
    reads = (Rows(with_spark_types(bridge.receive(batch), types), batch["s"]) for batch in batches)
    with tasks.expected_errors():
        tally = score_rows(job, task.partitionId(), reads, tasks.task_resources(job.batch_size))
    # Only to show progress: what is published is the tally of the try that Spark accepts.
    Receipt(tally=tally).write(Work(job.work).receipt(task.partitionId()))
    yield pa.record_batch({"tally": [tally.model_dump_json()]})

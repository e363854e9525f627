"""Counts an input's rows from its footers, or its lines from its bytes, for the completeness check."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pyspark import SparkContext

from lakestore import join
from spark_jobs import tasks
from spark_jobs.slots import count_slots
from spark_jobs.spec import Input, InputFile, SourceCount

MAX_DRIVER_FILES = 256
MAX_DRIVER_TEXT_BYTES = 16 << 20
TEXT_FORMATS = ("csv", "jsonl")


def start_source_count(context: SparkContext, input_snapshot: Input) -> Callable[[], SourceCount]:
    """Return a function that gives the count.

    A cheap count starts now, in a thread of the otherwise idle driver. Any other is a Spark job, run by that function.
    """
    files, is_text = input_snapshot.files, input_snapshot.format in TEXT_FORMATS
    count_file = functools.partial(_count_file, input_snapshot.without_files())
    text_bytes = sum(file.size for file in files) if is_text else 0
    future = None
    if len(files) <= MAX_DRIVER_FILES and text_bytes <= MAX_DRIVER_TEXT_BYTES:
        pool = ThreadPoolExecutor(1)
        future = pool.submit(sum, map(count_file, files))
        pool.shutdown(wait=False)

    def count_in_task(file: InputFile) -> int:
        with tasks.expected_errors():
            return count_file(file)

    def get_source_count() -> SourceCount:
        if future:
            count = future.result()
        else:
            task_count = min(len(files), count_slots(context))
            count = context.parallelize(files, task_count).map(count_in_task).sum()
        return SourceCount(unit="lines" if is_text else "rows", count=count)

    return get_source_count


def _count_file(input_snapshot: Input, file: InputFile) -> int:
    from spark_jobs.reading import direct, text

    if input_snapshot.format in TEXT_FORMATS:
        return text.count_lines(join(input_snapshot.folder, file.name), file.size)
    return direct.count_rows(input_snapshot, file)

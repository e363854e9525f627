"""Reads in a thread, so that the model does not wait for the disk or the network."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from spark_jobs.reading.rows import Rows

READS = 4
"""Enough of the model's time to cover the burst of requests with which a row group starts."""


def read_ahead(reads: Iterator[Rows]) -> Iterator[Rows]:
    with ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(next, reads, None) for _ in range(READS))
        while (rows := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, reads, None))
            yield rows

"""The labelled rows on which versions are compared."""

import pyarrow as pa

from lakestore import HourscoreError
from model_registry.model import Inconclusive
from spark_jobs.reading.direct import joined, read_whole
from spark_jobs.spec import Input

MAX_BYTES = 1 << 30


def read_holdout(holdout: Input) -> pa.RecordBatch:
    """All of it, because its first rows may all have one label."""
    batches, size = [], 0
    try:
        for batch in read_whole(holdout):
            batches.append(batch)
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise HourscoreError("It is over the limit of 1 GB in memory. Use a sample of it.")
        return joined(batches)
    except (HourscoreError, pa.ArrowException) as error:
        raise Inconclusive(f"The holdout in {holdout.folder} cannot be used. {error}") from error

"""What every reader yields, and how it fails."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from lakestore import HourscoreError

SPARK_TYPE = b"hourscore.spark_type"
"""In a field's metadata: its type in Spark's JSON, where Arrow's cannot tell it, as for an ML vector."""
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
"""Where Spark looks for such types in a Parquet footer."""


class Rows(NamedTuple):
    batch: pa.RecordBatch
    source: str | pa.Array | None
    """The file that they are from, or each row's as a URI."""
    unreadable: pa.Array | None = None
    """Set for rows that the reader itself rejects: each one's reason."""
    absent: frozenset[str] = frozenset()
    """The columns that are null because none of these rows names them, as JSON allows."""
    line_count: int | None = None
    """CSV and JSON Lines only: the source lines that these rows occupy, derived from what the parser returned."""
    skipped_lines: Mapping[str, int] = {}
    """CSV and JSON Lines only: the source lines that hold no row, by cause, such as "header" or "blank"."""


def with_spark_types(batch: pa.RecordBatch, types: Mapping[str, object]) -> pa.RecordBatch:
    special = {name: text for name, kind in types.items() if '"type": "udt"' in (text := json.dumps(kind))}
    if not special:
        return batch
    fields = [
        each.with_metadata({SPARK_TYPE: special[each.name]}) if each.name in special else each for each in batch.schema
    ]
    return pa.record_batch(batch.columns, schema=pa.schema(fields))


@contextlib.contextmanager
def naming_the_file(location: str, form: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise HourscoreError(f"The input file {location} has gone since the hour was listed. Run it again.") from error
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in cause:
            cause = "it is not UTF-8 text. Save it as UTF-8"
        elif "magic bytes" in cause or "Not an ORC file" in cause or "postscript" in cause.lower():
            cause = "it is cut short, or input.format should name another format"
        raise HourscoreError(f"The input file {location} cannot be read as {form}: {cause}.") from error

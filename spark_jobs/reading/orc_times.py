"""Converts ORC's dates and times from what pyarrow reads to what Spark reads."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from spark_jobs.reading import legacy_calendar
from spark_jobs.reading.columnar import UnsupportedColumnError
from spark_jobs.reading.nested import iter_fields

_SPARK_TYPE_KEY = b"spark.sql.catalyst.type"
_FIRST_SUPPORTED_NS = (legacy_calendar.FIRST_MODERN_S + legacy_calendar.DAY_S) * 10**9
_LAST_ZONE_RULE_NS = 2_145_830_400 * 10**9
"""2037-12-31. Arrow applies no daylight saving time after that year."""


def has_time_leaf(field: pa.Field) -> bool:
    return any(types.is_temporal(child.type) or _get_spark_time_type(child) for child in iter_fields(field))


def convert_time_leaf(values: pa.Array, field: pa.Field, *, is_proleptic: bool) -> pa.Array:
    if spark_type := _get_spark_time_type(field):
        return values.view(spark_type)
    if types.is_date32(values.type) and not is_proleptic:
        return legacy_calendar.rebase_dates(values)
    if types.is_timestamp(values.type):
        return _convert_timestamps(values)
    return values


def _get_spark_time_type(field: pa.Field) -> pa.DataType | None:
    """Spark stores these types as integers, and names them in an attribute. A year-month interval stays one."""
    name = (field.metadata or {}).get(_SPARK_TYPE_KEY, b"")
    if not types.is_int64(field.type):
        return None
    if name == b"timestamp_ntz":
        return pa.timestamp("us")
    if name.startswith(b"time("):
        return pa.time64("ns")
    return pa.duration("us") if name.startswith(b"interval") else None


def _convert_timestamps(values: pa.Array) -> pa.Array:
    """pyarrow gives the writer's clock time, which Spark takes to be in the time zone of the machine that reads."""
    nanoseconds = values.view(pa.int64())
    if legacy_calendar.has_value_below(nanoseconds, _FIRST_SUPPORTED_NS):
        cause = "it holds a timestamp before 1900-01-02, for which pyarrow and Spark apply different time zone rules"
        raise UnsupportedColumnError(cause, spark_can_read=True)
    time_zone = legacy_calendar.get_local_time_zone()
    if values.type.tz is None and time_zone not in ("UTC", "Etc/UTC"):
        if (pc.max(nanoseconds).as_py() or 0) > _LAST_ZONE_RULE_NS:
            cause = f"it holds a timestamp after 2037, for which pyarrow has no rules of time zone {time_zone!r}"
            raise UnsupportedColumnError(cause, spark_can_read=True)
        try:
            values = pc.assume_timezone(values, time_zone)
        except pa.ArrowInvalid as error:
            raise UnsupportedColumnError(str(error).partition("\n")[0], spark_can_read=True) from error
    return pc.floor_temporal(values.view(pa.timestamp("ns")), unit="microsecond").cast(pa.timestamp("us", "UTC"))

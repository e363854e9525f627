"""Rebases dates and timestamps from the hybrid Julian and Gregorian calendar to the proleptic one, as Spark does."""

import functools
import json
import os
import re
import zipfile
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spark_jobs.reading.columnar import UnsupportedColumnError

DAY_S = 86_400
FIRST_MODERN_S = -2_208_988_800
"""1900-01-01T00:00Z. Before it, Java's old calendar ignores a time zone's history."""
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_JULIAN_YEAR_1_DAY = -719_164  # 0001-01-01
_JULIAN_YEAR_0_MARCH_DAY = -719_470  # 0000-03-01
_UNITS_PER_S = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TABLE_NAME = "julian-gregorian-rebase-micros.json"

Integers = NDArray[np.int64]


def rebase_dates(dates: pa.Array) -> pa.Array:
    days = dates.view(pa.int32())
    if not has_value_below(days, _FIRST_GREGORIAN_DAY):
        return dates
    shifts = _get_day_shifts(days.fill_null(0).to_numpy().astype(np.int64))
    return pc.add(days, shifts.astype(np.int32)).view(dates.type)


def rebase_timestamps(timestamps: pa.Array, time_zone: str | None) -> pa.Array:
    """`time_zone` is the writer's Java time zone id. If it is None, this machine's is used, as in Spark."""
    values, units_per_s = timestamps.view(pa.int64()), _UNITS_PER_S[timestamps.type.unit]
    if not has_value_below(values, FIRST_MODERN_S * units_per_s):
        return timestamps
    seconds = values.fill_null(0).to_numpy() // units_per_s
    shifts = _get_second_shifts(seconds, time_zone or get_local_time_zone())
    return pc.add(values, shifts * units_per_s).view(timestamps.type)


def has_value_below(integers: pa.Array, limit: int) -> bool:
    minimum = pc.min(integers).as_py()
    return minimum is not None and minimum < limit


def get_local_time_zone() -> str:
    """Return the id that a JVM on this machine takes as its default."""
    name = os.environ.get("TZ", "").removeprefix(":") or os.path.realpath("/etc/localtime")
    if name.startswith("/") and "zoneinfo/" not in name:
        offsets = {datetime(2000, month, 1).astimezone().strftime("%z") for month in (1, 7)}
        return "UTC" if offsets == {"+0000"} else name
    return name.rpartition("zoneinfo/")[2].removeprefix("posix/")


def _get_day_shifts(days: Integers) -> Integers:
    """The calendars drift apart by a day at the end of each February that only the Julian one makes a leap month."""
    years = (4 * (days - _JULIAN_YEAR_0_MARCH_DAY) + 3) // 1461
    return np.where(days < _FIRST_GREGORIAN_DAY, 2 - years // 100 + years // 400, 0)


def _get_second_shifts(seconds: Integers, time_zone: str) -> Integers:
    if (offset_s := _parse_fixed_offset(time_zone)) is not None:
        return _get_day_shifts((seconds + offset_s) // DAY_S) * DAY_S
    if (record := _load_rebase_table().get(time_zone)) is None:
        cause = (
            f"it holds a timestamp before 1900 in Spark's legacy calendar, and no rules for {time_zone!r} were found"
        )
        raise UnsupportedColumnError(cause, spark_can_read=True)
    switches, differences = np.array(record["switches"]), np.array(record["diffs"])
    shifts = differences[np.searchsorted(switches, seconds, side="right") - 1]
    # The table starts at local midnight of year 1. Before it, only the calendars' drift changes.
    offset_s = _JULIAN_YEAR_1_DAY * DAY_S - int(switches[0])
    if seconds.min() < switches[0] and not _has_unchanged_offsets(time_zone, offset_s, int(differences[0])):
        cause = f"it holds a timestamp before year 1 in Spark's legacy calendar, and {time_zone!r} has changed rules"
        raise UnsupportedColumnError(cause, spark_can_read=True)
    bce_shifts = differences[0] + (_get_day_shifts((seconds + offset_s) // DAY_S) - 2) * DAY_S
    return np.where(seconds < switches[0], bce_shifts, shifts)


def _has_unchanged_offsets(time_zone: str, standard_offset_s: int, first_shift_s: int) -> bool:
    """Before its table starts, Spark uses the zone's current standard and earliest offsets. Compare them with it."""
    try:
        zone = ZoneInfo(time_zone)
    except ZoneInfoNotFoundError:
        return False

    def get_offset_s(year: int, month: int) -> float:
        return (datetime(year, month, 9, tzinfo=zone).utcoffset() or timedelta(0)).total_seconds()

    standard_offsets = {min(get_offset_s(year, 1), get_offset_s(year, 7)) for year in (2016, 2100)}
    expected_shift_s = 2 * DAY_S + standard_offset_s - get_offset_s(1, 1)
    return standard_offsets == {standard_offset_s} and first_shift_s == expected_shift_s


def _parse_fixed_offset(time_zone: str) -> int | None:
    """Java's `TimeZone` knows an offset only after "GMT", and takes one such as "+08:00" or "UTC+8" for GMT itself."""
    if match := re.fullmatch(r"GMT([+-])(\d\d?):?(\d\d)?", time_zone):
        return int(f"{match[1]}1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60)
    return 0 if re.fullmatch(r"Z|(Etc/)?(UTC?|GMT)|(UTC?)?[+-][\d:]+", time_zone) else None


@functools.cache
def _load_rebase_table() -> dict[str, Any]:
    """Spark's own table, by time zone. It differs from what the current time zone database gives."""
    # A packed environment has no jars, but Spark puts one of its own on a worker's PYTHONPATH, and YARN links them all.
    python_path = map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    directories = [*(entry.parent for entry in python_path if entry.suffix == ".jar"), Path("__spark_libs__")]
    if spark_home := os.environ.get("SPARK_HOME"):
        directories.append(Path(spark_home, "jars"))
    if (pyspark := find_spec("pyspark")) and pyspark.origin:
        directories.append(Path(pyspark.origin).with_name("jars"))
    for directory in directories:
        for jar in directory.glob("spark-sql-api_*.jar"):
            with zipfile.ZipFile(jar) as archive:
                return {record["tz"]: record for record in json.loads(archive.read(_TABLE_NAME))}
    return {}

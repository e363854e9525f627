"""Checks that a template with `{hour:FORMAT}` placeholders selects the whole hour, and no other hour."""

import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import lakestore
from hourscore import hours
from lakestore import HourscoreError

_UTC = ZoneInfo("UTC")
_PROBE = datetime(2027, 2, 4, 1, tzinfo=UTC)
_HALF_DAY = "morning from afternoon (write %H, as %I repeats after 12 hours)"
_FIELDS = {
    "the year": _PROBE.replace(year=2038),  # The same calendar, so that a weekday does not pass for a year.
    "the month (%m)": _PROBE.replace(month=3),
    "the day (%d)": _PROBE.replace(day=5),
    _HALF_DAY: _PROBE.replace(hour=13),
    "the hour (%H)": _PROBE.replace(hour=2),
}
_MINUTE = re.compile(
    r"%H(?:\}?[-_:.]?|\}[-_/](?:min[a-z]*|mm?)=|\}/)(?P<minute>(?:\{hour:)?%M|[0-5]\d(?=(?:00)?(?!\d)))", re.IGNORECASE
)
_TIMESTAMP_LITERAL = r"['\"]{:%Y-%m-%d}[ T]{:%H}:\d\d(:[\d.]+)?['\"]"


def check_directives(levels: Sequence[str]) -> None:
    """Raise ValueError for a directive that cannot be meant. `levels` are a path's components, or one query."""
    for level in levels:
        directives = re.findall("%[-_0^]?(.)", "".join(hours.PLACEHOLDER.findall(level)))
        if "M" in directives and not {"H", "I", "k", "l"} & set(directives[: directives.index("M")]):
            raise ValueError(
                "%M is the minute, which is always 00, so it would select only part of the hour or the wrong month. "
                "Write %m for the month, or end the template at the hour, whose subdirectories are read too"
            )
    template = "/".join(levels)
    is_named = {field: _distinguishes(template, other_hour) for field, other_hour in _FIELDS.items()}
    fields = list(itertools.dropwhile(lambda field: not is_named[field], _FIELDS))
    finest_index = max((index for index, field in enumerate(fields) if is_named[field]), default=0)
    missing = [field for field in fields[:finest_index] if not is_named[field]]
    if is_named["the hour (%H)"] and not is_named[_HALF_DAY]:
        missing = [_HALF_DAY]
    if missing:
        raise ValueError(f"it does not tell {missing[0]}, so different hours would read the same rows")


def _distinguishes(template: str, other_hour: datetime) -> bool:
    return hours.fill(template, _PROBE, _UTC) != hours.fill(template, other_hour, _UTC)


def is_hourly(template: str) -> bool:
    """Return whether consecutive hours fill `template` differently."""
    return _distinguishes(template, _PROBE + hours.HOUR)


def check_minute_siblings(template: str, hour: datetime, zone: ZoneInfo) -> None:
    """Raise if `template` selects one minute, and the hour has files or directories for other minutes."""
    if not (match := _MINUTE.search(template)):
        return
    head = template[: match.start("minute")]
    prefix = hours.fill(head + "}" * (head.count("{") - head.count("}")), hour, zone)
    directory, _, name_prefix = prefix.rpartition("/")
    own_minute = "00" if "%" in match["minute"] else match["minute"]
    other_minute = re.compile(rf"{re.escape(name_prefix)}(?!{own_minute})[0-5]\d(?:00)?(?!\d)")
    if sibling := next((entry.name for entry in lakestore.list_dir(directory) if other_minute.match(entry.name)), None):
        raise HourscoreError(
            f"input.path selects minute {own_minute} alone, but {directory}/{sibling} belongs to the same hour. "
            "Point input.path at one directory that holds the whole hour."
        )


def check_unambiguous_timestamps(sql: str, hour: datetime, zone: ZoneInfo) -> None:
    """Raise if the filled `sql` has a timestamp that means two instants, because the clocks go back in `hour`."""
    clock = hour.astimezone(zone)
    if clock.replace(fold=0).utcoffset() == clock.replace(fold=1).utcoffset():
        return
    if match := re.search(_TIMESTAMP_LITERAL.format(clock, clock), sql):
        raise HourscoreError(
            f"{match[0]} in input.sql occurs twice in {zone.key}, so the query would miss one of the two hours. "
            "Add %z to that placeholder, and to the hour in output.path, and run both hours."
        )

"""Hours: each is the UTC instant at which it starts on the pipeline's clock."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from lakestore import UsageError

HOUR = timedelta(hours=1)
PLACEHOLDER = re.compile(r"\{hour:([^{}]+)\}")


def now() -> datetime:
    return datetime.now(UTC)


def label(hour: datetime) -> str:
    return f"{hour.astimezone(UTC):%Y-%m-%dT%H:%MZ}"


def start_of_hour(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone).replace(minute=0, second=0, microsecond=0).astimezone(UTC)


def last_complete_hour(moment: datetime, zone: ZoneInfo) -> datetime:
    return start_of_hour(start_of_hour(moment, zone) - HOUR, zone)


def parse_hour(text: str, zone: ZoneInfo) -> datetime:
    """With no zone in the text, the pipeline's. A clock time that occurs twice means the second."""
    example = "Write it like 2027-01-04T10:00Z."
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise UsageError(f"{text!r} is not an hour. {example}") from None
    if not re.search(r"\d[T ]\d", text.upper()):
        raise UsageError(f"{text!r} names a day, not an hour. {example}")
    if moment.tzinfo is None:
        clock, moment = moment, moment.replace(tzinfo=zone, fold=1).astimezone(UTC)
        if moment.astimezone(zone).replace(tzinfo=None) != clock:
            raise UsageError(f"{text} does not exist in {zone.key}: the clocks skip it.")
    hour = start_of_hour(moment, zone)
    if hour != moment.astimezone(UTC):
        raise UsageError(f"{text} is not the start of an hour in {zone.key}. Did you mean {label(hour)}?")
    return hour


def fill(template: str, hour: datetime, zone: ZoneInfo) -> str:
    return PLACEHOLDER.sub(lambda match: hour.astimezone(zone).strftime(match[1]), template)


def split_placeholders(template: str) -> str:
    """Return an equivalent path template in which no placeholder spans two directory levels."""
    return PLACEHOLDER.sub(lambda match: "/".join(f"{{hour:{part}}}" for part in match[1].split("/")), template)

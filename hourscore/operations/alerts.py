"""What is worth telling the person on call, decided from the ledger and the verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from hourscore import hours
from hourscore.attempt import describe_risk
from hourscore.operations.settings import AlertKind
from hourscore.operations.timeline import MEMORY, Hour, Timeline
from model_registry.holds import describe_hold
from model_registry.promotions import is_contender
from model_registry.verdicts import Verdict

MOST_LINES = 10
_TITLES: dict[AlertKind, str] = {
    "at_risk": "at risk of missing the deadline",
    "missed": "missed the deadline",
    "failed": "failed",
    "abandoned": "left the look-back unpublished",
    "version_refused": "refused by vetting",
    "version_held": "waits for `hourscore model promote`",
    "drift": "drifted",
}


@dataclass(frozen=True)
class Finding:
    kind: AlertKind
    key: str
    """Findings of one kind with one key are the same event, and are told once."""
    subject: str
    text: str


@dataclass(frozen=True)
class Alert:
    """What a notifier's templates get as `alert`. An outage of many hours is one alert, not one for each."""

    pipeline: str
    kind: AlertKind
    title: str
    text: str
    subjects: tuple[str, ...]
    """The hours or versions."""


def compose(pipeline: str, findings: Sequence[Finding]) -> Alert:
    """From findings of one kind."""
    kind, more = findings[0].kind, len(findings) - MOST_LINES
    others = f" and {len(findings) - 1} more" if findings[1:] else ""
    lines = [finding.text for finding in findings[:MOST_LINES]] + ([f"And {more} more."] if more > 0 else [])
    title = f"hourscore {pipeline}: {findings[0].subject}{others} {_TITLES[kind]}"
    return Alert(pipeline, kind, title, "\n".join(lines), tuple(finding.subject for finding in findings))


def hour_findings(timeline: Timeline, only: datetime | None = None) -> Iterator[Finding]:
    """Of every hour, or `only` of one. Drift is judged beside the hour before."""
    before = {hour.start + hours.HOUR: hour for hour in timeline.hours}
    for hour in (hour for hour in timeline.hours if only in (None, hour.start)):
        # A rescoring that goes wrong is news, even if the hour's first scoring went wrong too.
        scorings = sum(record.status == "published" for record in hour.attempts[:-1])
        for kind, again, text in _troubles(timeline, hour, before.get(hour.start)):
            key = f"{hour.start:%Y%m%dT%H%MZ}-{scorings if again else 0}"
            yield Finding(kind, key, f"hour {hours.label(hour.start)}", text)


def version_findings(timeline: Timeline, verdicts: Iterable[Verdict]) -> Iterator[Finding]:
    """A refusal is reported once. A held version is reported each day, until it or a newer one serves."""
    registry = timeline.pipeline.registry
    promotion = registry.last_promotion()
    for verdict in verdicts:
        version = verdict.version
        key, subject = f"{version.number}-{version.checksum}", f"version {version.number}"
        if verdict.verdict == "refused" and verdict.vetted_at >= timeline.look_back_from:
            text = f"Version {version.number} was refused, and does not serve: {verdict.reason}"
            yield Finding("version_refused", key, subject, text)
        elif is_contender(version, promotion) and (reason := registry.get_hold_reason(verdict)):
            yield Finding("version_held", f"{key}-{timeline.now:%Y%m%d}", subject, describe_hold(version, reason))


def _troubles(timeline: Timeline, hour: Hour, before: Hour | None) -> Iterator[tuple[AlertKind, bool, str]]:
    """Each with whether it can happen again when the hour is scored again."""
    name, last, recent = f"Hour {hours.label(hour.start)}", hour.last, hour.start >= timeline.look_back_from
    cause = (last.error if last else "No run started: Airflow was down, or the DAG was paused.") or ""
    owed = timeline.existed_at(hour.deadline) and hour.deadline < timeline.now
    # Whoever typed `hourscore run` has seen how it went.
    watched = last and last.trigger != "cli" and last.started_at >= timeline.look_back_from
    if last and watched and last.status == "running" and last.expected_finish:
        yield "at_risk", True, describe_risk(last)
    if last and watched and last.status == "failed":
        yield "failed", True, f"{name} failed: {cause}"
    if last and watched and last.status == "missed" and timeline.existed_at(last.deadline):
        yield "missed", True, f"{name} was not published by its deadline. {cause}"
    elif recent and owed and not hour.on_time:
        yield "missed", False, f"{name} was not published by its deadline. {cause}".strip()
    if owed and hour.current is None and timeline.look_back_from - MEMORY <= hour.start and not recent:
        yield "abandoned", False, f"{name} is not published, and catch-up no longer tries it. {cause}".strip()
    if recent and (moved := _newly_moved(hour, before, timeline.pipeline.alerts.drift)):
        yield "drift", False, f"{name} differs from the hours before it, in standard deviations: {moved}."


def _newly_moved(hour: Hour, before: Hour | None, threshold: float) -> str:
    """A shift that lasts is told of in its first hour only."""
    drift, earlier = (each.scoring.drift if each and each.scoring else {} for each in (hour, before))
    moved = {name: distance for name, distance in drift.items() if distance >= threshold > earlier.get(name, 0)}
    return ", ".join(f"{name} {moved[name]:.1f}" for name in sorted(moved, key=lambda name: -moved[name]))

"""The operator's page: one HTML document that needs nothing else. Airflow and `hourscore report` show the same one."""

import base64
import functools
import hashlib
import itertools
import urllib.parse
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import Any, get_args

import jinja2

from hourscore import hours
from hourscore.ledger import Record
from hourscore.operations import headroom
from hourscore.operations.timeline import Hour, State, Timeline
from hourscore.operations.versions import standings
from hourscore.pipeline import Pipeline

DAYS = 7
SPANS = (2, DAYS, 31)
MOST_ROWS = 12
MOST_SERIES = 6
STEPS = ("wait", "look", "vet", "score", "publish")


def render_page(pipeline: Pipeline, days: int = DAYS, *, airflow_url: str | None = None, served: bool = False) -> str:
    """The newest `days` that have any hours. Hours link to their runs if `airflow_url` is known."""
    timeline = Timeline.read(pipeline, days)
    by_day = itertools.groupby(timeline.hours, key=lambda hour: hour.start.date())
    grid = {day: {hour.start.hour: hour for hour in its} for day, its in itertools.islice(by_day, days)}
    shown = [hour for row in grid.values() for hour in row.values()]
    states = Counter(hour.state(timeline.now) for hour in shown)
    records = [record for hour in reversed(shown) if (record := hour.scoring or hour.last)]

    def link(hour: Hour) -> str | None:
        run_id = next((record.run_id for record in reversed(hour.attempts) if record.run_id), None)
        if airflow_url is None or run_id is None:
            return None
        run = urllib.parse.quote(run_id.rpartition("#")[0], safe="")
        return f"{airflow_url.rstrip('/')}/dags/hourscore_{pipeline.name}/runs/{run}"

    return _template().render(
        pipeline=pipeline,
        now=timeline.now,
        label=hours.label,
        link=link,
        days=days,
        spans=SPANS if served else (),
        grid=grid,
        states={state: states[state] for state in get_args(State)},
        troubled=[hour for hour in shown if _needs_attention(hour, timeline)],
        latest=next((record for record in reversed(records) if record.landed), None),
        headroom=headroom.estimate(records),
        reasons=sum((Counter(record.reasons) for record in records), Counter()).most_common(MOST_ROWS),
        versions=standings(pipeline.registry),
        most_rows=MOST_ROWS,
        charts=_charts(pipeline, shown[::-1]),
    )


def _needs_attention(hour: Hour, timeline: Timeline) -> bool:
    last = hour.last
    troubled = last is not None and not last.landed and (not hour.is_running or last.expected_finish is not None)
    return troubled or hour.state(timeline.now) == "missing"


def _charts(pipeline: Pipeline, shown: Sequence[Hour]) -> dict[str, Any]:
    """Series with one value for each hour, oldest first."""
    records = [hour.scoring or hour.last for hour in shown]
    known = [record for record in records if record]

    def series(read: Any) -> list[Any]:
        return [record and read(record) for record in records]

    furthest: dict[str, float] = {}
    for name, distance in (item for record in known for item in record.drift.items()):
        furthest[name] = max(distance, furthest.get(name, 0))
    drifted = sorted(furthest, key=lambda name: -furthest[name])[:MOST_SERIES]
    scores = dict.fromkeys(name for record in reversed(known) for name, each in record.scores.items() if each.deciles)
    return {
        "hours": [f"{hour.start:%m-%d %H:%M}" for hour in shown],
        "steps": {step: series(lambda record, step=step: record.steps.get(step)) for step in STEPS}
        | {"other": series(_between_steps)},
        "budget": [record.budget_s if record else pipeline.schedule.budget.total_seconds() for record in records],
        "versions": series(lambda record: record.model_version),
        "scored": series(lambda record: record.rows_scored),
        "rejected": series(lambda record: record.rows_rejected),
        "scores": [
            [name, series(lambda record, name=name: record.scores[name].deciles if name in record.scores else None)]
            for name in itertools.islice(scores, MOST_ROWS)
        ],
        "drift": [[name, series(lambda record, name=name: record.drift.get(name))] for name in drifted],
        "driftAlert": pipeline.alerts.drift,
    }


def _between_steps(record: Record) -> float | None:
    """Airflow's queues and task start-up."""
    return record.runtime_s and round(max(0, record.runtime_s - sum(record.steps.get(step, 0) for step in STEPS)), 3)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


@functools.cache
def _template() -> jinja2.Template:
    own, library = resources.files(__package__), resources.files("chartkick") / "django/static/chartkick"
    scripts = [file.read_text("utf-8") for file in (library / "Chart.bundle.js", own / "page.js")]
    # The browser runs these two scripts and no other, and fetches nothing.
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    policy = "default-src 'none'; style-src 'unsafe-inline'; script-src " + " ".join(f"'sha256-{h}'" for h in hashes)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {}
    environment.filters |= {"duration": _duration, "count": "{:,}".format}
    fixed = {"scripts": scripts, "policy": policy, "style": (own / "page.css").read_text("utf-8")}
    return environment.from_string((own / "page.html").read_text("utf-8"), fixed)

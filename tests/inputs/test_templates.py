"""A path or a query selects the whole hour, on the pipeline's clock, and no other hour."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from hourscore.checking import check
from hourscore.inputs import list_input
from lakestore import HourscoreError, UsageError
from tests.project import Project, at, rows

START = "TIMESTAMP '{hour:%Y-%m-%d %H:00:00}'"
HOUR_QUERY = f"SELECT * FROM input WHERE time >= {START} AND time < {START} + INTERVAL 1 HOUR"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": "in/{hour:%Y%m%d%I}"}, "morning from afternoon"),
        ({"path": "in/{hour:%-I}"}, "morning from afternoon"),
        ({"path": "in/{hour:%Y-%M-%d/%H}"}, "%M is the minute"),
        ({"path": "in/{hour:%Y%m%d/%H/%M}"}, "%M is the minute"),
        ({"path": "in/{hour:%Y%m%H}"}, "does not tell the day"),
        ({"path": "in/{hour:%Y%d%H}"}, "does not tell the month"),
        ({"sql": "SELECT * FROM input WHERE hour = {hour:%I}"}, "morning from afternoon"),
        ({"path": None, "table": "t", "partition": "dt={hour:%F}/hour={hour:%H}/min={hour:%M}"}, "%M is the minute"),
    ],
)
def test_a_directive_that_selects_the_wrong_rows_is_a_configuration_error(tmp_path, settings, message):
    project = Project(tmp_path)
    merged = project.settings["input"] | settings
    project.settings["input"] = {key: value for key, value in merged.items() if value}
    with pytest.raises(UsageError, match=message):
        project.configure()


@pytest.mark.parametrize(
    "pattern", ["%F/%I%p", "%Y/%j/%H", "%s", "%H", "%F", "%Y%m%d%H%M", "%FT%H:%M:%S", "%G-W%V-%u/%H"]
)
def test_other_spellings_of_the_hour_are_accepted(tmp_path, pattern):
    project = Project(tmp_path)
    project.configure(input={"path": f"in/{{hour:{pattern}}}"})
    assert project.input(10).startswith(f"{tmp_path}/in/")


@pytest.mark.parametrize(
    ("template", "sibling"),
    [
        ("in/hour={hour:%H}/minute=15", "in/hour=10/minute=30"),
        ("in/{hour:%Y%m%d%H%M}", "in/202606011015"),
        ("in/{hour:%Y%m%d%H}0000", "in/20260601103000"),
        ("in/{hour:%Y/%m/%d/%H}/00", "in/2026/06/01/10/45"),
    ],
)
def test_a_path_that_selects_one_minute_is_refused_if_the_hour_has_others(tmp_path, template, sibling):
    project = Project(tmp_path)
    project.configure(input={"path": template})
    for hour in (10, 11):
        project.write_hour(hour)
    assert len(list_input(project.pipeline, at(10)).files) == 1
    (tmp_path / sibling).mkdir()
    with pytest.raises(HourscoreError, match=f"{sibling} belongs to the same hour"):
        list_input(project.pipeline, at(10))


def write_events(project, first_hour, timezone, query=HOUR_QUERY, path="events"):
    """Write one row in the middle of each of three hours, with ids 0 to 2."""
    project.configure(input={"path": path, "sql": query}, schedule={"timezone": timezone})
    times = [first_hour + timedelta(hours=index, minutes=30) for index in range(3)]
    Path(project.input(first_hour)).mkdir(parents=True)
    project.write_hour(first_hour, rows(3).append_column("time", pa.array(times)))


def test_a_query_runs_on_the_pipelines_clock(serving):
    write_events(serving, at(8), "Europe/Berlin")
    assert serving.run(9).error is None
    assert serving.read(9)["id"].to_pylist() == [1]


def test_check_runs_a_query_on_the_pipelines_clock_when_an_older_hour_is_substituted(serving):
    query = "SELECT * FROM input WHERE current_timezone() = 'Europe/Berlin'"
    serving.configure(input={"sql": query}, schedule={"timezone": "Europe/Berlin"})
    findings = check(serving.pipeline, None)
    assert (findings.problems, findings.sampled_rows) == ([], 100)


def test_the_hour_that_the_clocks_repeat_needs_an_offset_in_the_query(serving):
    first = datetime(2026, 10, 25, 0, tzinfo=UTC)
    write_events(serving, first, "Europe/Berlin")
    assert "occurs twice in Europe/Berlin" in serving.run(first).error
    query = HOUR_QUERY.replace(":00:00}", ":00:00%z}")
    serving.configure(input={"sql": query}, output={"path": "out/{hour:%Y%m%d%H%z}"})
    for index, hour in enumerate([first, first + timedelta(hours=1)]):
        assert serving.run(hour).error is None
        assert serving.read(hour)["id"].to_pylist() == [index]


@pytest.mark.parametrize("path", ["events", "events/{hour:%F}"])
def test_an_hour_that_has_not_arrived_in_a_shared_directory_is_not_published_empty(serving, path):
    write_events(serving, at(8), "UTC", path=path)
    assert serving.run(9).rows_scored == 1
    assert "nothing shows that the hour has arrived" in serving.run(13).error
    assert not Path(serving.output(13)).exists()


def test_an_hour_with_its_own_directory_may_be_filtered_to_nothing(running):
    running.configure(input={"sql": "SELECT * FROM input WHERE id < 0"})
    record = running.run(11)
    assert (record.status, record.rows_in) == ("published", 0)

import pytest

from hourscore import hours
from tests.project import Project, at


@pytest.fixture
def plain(tmp_path):
    """A project with no Spark."""
    return Project(tmp_path)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda hour: monkeypatch.setattr(hours, "now", lambda: at(hour))

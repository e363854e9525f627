import os

import pytest
from hypothesis import settings

from tests import models
from tests.project import Project, local_spark

pytest_plugins = ["tests.hadoop_fixtures"]
LONG = ("test_airflow", "test_cli")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist a file's tests stay together and in order, and so do all that share the Hadoop cluster."""
    on_hadoop = {item.path for item in items if "hadoop" in item.fixturenames or item.path.parent.name == "storage"}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("hadoop" if item.path in on_hadoop else item.path.stem))
    # The files that take minutes go first, so that no process is left with one at the end.
    items.sort(key=lambda item: (item.path not in on_hadoop, item.path.stem not in LONG))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One real Spark for the tests of rules. The tests of processes go through spark-submit instead."""
    with local_spark(tmp_path_factory.mktemp("hive")) as session:
        yield session


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved("linear", 2.0)` is the folder of that model from tests/models.py, exported once."""
    folders = {}

    def get(name, *arguments):
        if (name, arguments) not in folders:
            folders[name, arguments] = tmp_path_factory.mktemp(name) / "model"
            getattr(models, name)(folders[name, arguments], *arguments)
        return folders[name, arguments]

    return get


@pytest.fixture
def project(tmp_path, spark):
    return Project(tmp_path)


@pytest.fixture
def running(serving):
    """Version 1 has published hour 10, and hours 11 to 13 are ready."""
    assert serving.run(10).status == "published"
    for hour in (11, 12, 13):
        serving.write_hour(hour)
    return serving


@pytest.fixture
def serving(project, saved):
    """A project whose version 1 scores `2 * a + b`, with hour 10 ready."""
    project.publish(saved("linear", 2.0))
    project.write_hour(10)
    return project

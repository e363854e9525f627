"""A worker keeps a few loaded models, and releases the rest."""

import weakref

import pytest

from model_registry import kinds
from model_registry.model import Build, Resources
from model_registry.settings import Recipe
from model_registry.verdicts import Servable

BUILD = Build(engine="tensorflow", columns=("a",), outputs=("score",), batch_rows=1, rows_per_s=1)


class FakeWorker:
    """Loads placeholders for models, from directories of one sparse file."""

    def __init__(self, root, monkeypatch):
        self.root, self.load_log, self.alive = root, [], weakref.WeakValueDictionary()
        monkeypatch.setattr(kinds, "_loaded", type(kinds._loaded)())
        monkeypatch.setattr(kinds, "local_copy", lambda _, name: root / name)
        monkeypatch.setattr(kinds, "_load", self._create_model)

    def _create_model(self, directory, *_):
        self.alive_at_last_load = set(self.alive)
        self.load_log.append(directory.name)
        model = self.alive[directory.name] = type("Model", (), {})()
        return model

    def load(self, name, kind="savedmodel", byte_count=1):
        (self.root / name).mkdir(exist_ok=True)
        with (self.root / name / "weights").open("wb") as file:
            file.truncate(byte_count)
        kinds.load("state", Servable(kind=kind, files=name, build=BUILD, recipe=Recipe()), Resources(threads=1))


@pytest.fixture
def worker(tmp_path, monkeypatch):
    return FakeWorker(tmp_path, monkeypatch)


def test_two_models_in_one_query_are_each_loaded_once(worker):
    for name in "ababab":
        worker.load(name)
    assert worker.load_log == ["a", "b"]


def test_the_least_recently_used_model_is_released(worker):
    for name in "abcdae":
        worker.load(name)
    assert set(worker.alive) == set("acde")


def test_a_language_model_is_released_before_another_is_loaded(worker):
    worker.load("first", "language")
    worker.load("small")
    worker.load("second", "language")
    assert worker.alive_at_last_load == {"small"}


def test_a_large_model_is_kept_beside_small_ones_but_not_beside_another_large_one(worker):
    for _ in range(2):
        worker.load("large", byte_count=2 << 30)
        worker.load("small")
    worker.load("other large", byte_count=2 << 30)
    assert (worker.load_log, worker.alive_at_last_load) == (["large", "small", "other large"], {"small"})

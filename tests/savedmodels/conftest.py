import tempfile
from pathlib import Path

import pytest

from model_registry import kinds
from model_registry.model import Build, Resources
from model_registry.savedmodel import compiling, scorer
from model_registry.settings import Recipe


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def vet_and_load(tmp_path):
    def run(source, sample, **recipe):
        built = Path(tempfile.mkdtemp(dir=tmp_path))
        build = kinds.vet(source, built, sample, Recipe(**recipe), Resources(threads=1))
        stored = Build.model_validate_json(build.model_dump_json())
        return stored, scorer.load(built if any(built.iterdir()) else source, stored, 1, None, lambda: source)

    return run


@pytest.fixture
def uncompiled(vet_and_load, monkeypatch):
    """The same with a converter that fails at once, for the rules that hold on any engine."""
    monkeypatch.setattr(compiling, "COMMAND", ["false"])
    return vet_and_load

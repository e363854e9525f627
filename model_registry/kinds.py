"""Chooses between the kinds of model. Each is imported on use, as its libraries are heavy or optional."""

import functools
from pathlib import Path

import pyarrow as pa

from model_registry.cache import local_copy
from model_registry.failures import translate_resource_errors
from model_registry.language.checkpoint import is_checkpoint
from model_registry.language.settings import GenerateSettings
from model_registry.model import Build, Model, Resources
from model_registry.model_cache import Footprint, ModelCache
from model_registry.settings import Recipe
from model_registry.verdicts import Kind, Servable


def kind_of(folder: Path) -> Kind:
    return "language" if is_checkpoint([path.name for path in folder.iterdir()]) else "savedmodel"


def vet(source: Path, built: Path, sample: pa.RecordBatch, recipe: Recipe, resources: Resources) -> Build:
    """Raises `Refused`, `Misfit` or `Inconclusive`. What it leaves in `built`, if anything, is what workers load."""
    if kind_of(source) == "savedmodel":
        from model_registry.savedmodel import vetting

        with translate_resource_errors("validating the version"):
            return vetting.vet(source, built, sample, recipe, resources.threads)
    from model_registry.language import kind

    return kind.vet(
        source,
        built,
        sample,
        recipe.generate or GenerateSettings(),
        threads=resources.threads,
        gpus=resources.gpus,
        precision=recipe.precision,
        max_error=recipe.max_error,
    )


_loaded = ModelCache()


def load(state: str, servable: Servable, resources: Resources) -> Model:
    """Return the model from this process's cache, loading it on a miss."""
    key = (servable.model_dump_json(), resources)
    if (model := _loaded.get_model(key)) is not None:
        return model
    directory = local_copy(state, servable.files)
    byte_count = sum(path.stat().st_size for path in directory.rglob("*"))
    footprint = Footprint(byte_count, is_language_model=servable.kind == "language")
    return _loaded.load_model(key, footprint, lambda: _load(directory, state, servable, resources))


def _load(folder: Path, state: str, servable: Servable, resources: Resources) -> Model:
    if servable.kind == "savedmodel":
        from model_registry.savedmodel import scorer

        fetch_source = functools.partial(local_copy, state, servable.source or servable.files)
        return scorer.load(folder, servable.build, resources.threads, resources.batch_size, fetch_source)
    from model_registry.language import kind

    return kind.load(
        folder,
        servable.build,
        servable.recipe.generate or GenerateSettings(),
        threads=resources.threads,
        gpus=resources.gpus,
        batch_size=resources.batch_size,
        precision=servable.recipe.precision,
    )


def output_schema(servable: Servable) -> pa.Schema:
    """Known without loading the model."""
    if servable.kind == "savedmodel":
        from model_registry.savedmodel.binding import Binding

        return Binding.model_validate(servable.build.details["binding"]).schema
    from model_registry.language.language_model import SCHEMA

    return SCHEMA

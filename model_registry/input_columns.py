"""The columns that a version may read, found without a sample and without loading the model."""

import contextlib
import itertools
from pathlib import Path

from model_registry.kinds import kind_of
from model_registry.language.checkpoint import PROMPT
from model_registry.language.settings import parse_template
from model_registry.model import Refused
from model_registry.savedmodel.binding import Binding
from model_registry.settings import Recipe
from model_registry.verdicts import Servable


def list_input_columns(directory: Path, recipe: Recipe) -> list[str]:
    """Return a superset of the columns. A damaged version gives none, and validation then reports the damage."""
    with contextlib.suppress(Refused, ValueError):
        if kind_of(directory) == "language":
            own_prompt = (directory / PROMPT).read_text("utf-8-sig") if (directory / PROMPT).exists() else None
            return parse_template(own_prompt or (recipe.generate and recipe.generate.prompt) or "")[1]
        from model_registry.savedmodel.describing import describe

        described = describe(directory, recipe.signature, recipe.tags)
        mapped = itertools.chain(*recipe.inputs.values(), *described.own_inputs.values())
        return [*mapped, *(tensor.name for tensor in described.inputs), *filter(None, [described.example])]
    return []


def list_numeric_columns(servable: Servable) -> list[str]:
    """Return the columns that the model converts to numbers."""
    if servable.kind != "savedmodel":
        return []
    feeds = Binding.model_validate(servable.build.details["binding"]).feeds
    return [column for feed in feeds if feed.dtype != "string" for column in feed.columns]

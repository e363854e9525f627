"""The models that one worker process keeps loaded."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from model_registry.model import Model

MAX_MODEL_COUNT = 4
MAX_EXTRA_BYTES = 1 << 30
"""Of the files of all loaded models but the largest."""


@dataclass(frozen=True)
class Footprint:
    byte_count: int
    is_language_model: bool


class ModelCache:
    """A least-recently-used cache with at most one language model."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Model, Footprint]] = {}
        """The most recently used entry is last."""

    def get_model(self, key: Hashable) -> Model | None:
        if key not in self._entries:
            return None
        self._entries[key] = self._entries.pop(key)
        return self._entries[key][0]

    def load_model(self, key: Hashable, footprint: Footprint, load: Callable[[], Model]) -> Model:
        """Release other models first, so that their memory is free before `load` runs."""
        footprints = [footprint]
        for other_key in reversed(list(self._entries)):
            other_footprint = self._entries[other_key][1]
            if _is_within_limits([*footprints, other_footprint]):
                footprints.append(other_footprint)
            else:
                del self._entries[other_key]
        gc.collect()
        model = load()
        self._entries[key] = (model, footprint)
        return model


def _is_within_limits(footprints: list[Footprint]) -> bool:
    byte_counts = [footprint.byte_count for footprint in footprints]
    return (
        len(footprints) <= MAX_MODEL_COUNT
        and sum(byte_counts) - max(byte_counts) <= MAX_EXTRA_BYTES
        and sum(footprint.is_language_model for footprint in footprints) <= 1
    )

"""What runs a signature."""

from typing import Protocol

import numpy as np

from model_registry.savedmodel.tensors import Tensors


class Raised(Exception):
    """The model raised on some row of the call."""


class Engine(Protocol):
    def run(self, inputs: Tensors) -> Tensors:
        """One model call. Strings are object arrays of bytes, and inputs need not be contiguous.

        Raises `Raised`, or `MemoryError` if the call does not fit in memory.
        """


def add_row_dimension(outputs: Tensors) -> Tensors:
    """Give a first dimension to each output of a one-row call that has none, as after `tf.squeeze`."""
    return {name: value if value.shape[:1] == (1,) else value[np.newaxis] for name, value in outputs.items()}

"""LiteRT: the compiled engine. It also spares each worker the seconds that importing TensorFlow takes."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from model_registry.savedmodel.engine import Engine, Raised
from model_registry.savedmodel.guards import Guard, GuardConfig
from model_registry.savedmodel.tensors import Tensors

FILE = "model.tflite"

logger = logging.getLogger(__name__)


class OutOfDomainError(Raised):
    """LiteRT is not verified to match TensorFlow on some row of the call."""

    PREFIX = "outside LiteRT's domain: "

    def __init__(self, cause: str) -> None:
        super().__init__(self.PREFIX + cause)


class LiteRTEngine:
    """Runs each call on LiteRT, or on TensorFlow if it is outside LiteRT's domain. TensorFlow loads on first use."""

    def __init__(self, directory: Path, signature: str, threads: int, fetch_source: Callable[[], Path]) -> None:
        """`fetch_source` returns a local copy of the SavedModel."""
        self._fetch_source, self._threads = fetch_source, threads
        self._interpreter = GuardedInterpreter(directory, signature, threads)

    def run(self, inputs: Tensors) -> Tensors:
        try:
            return self._interpreter.run(inputs)
        except OutOfDomainError:
            if self._interpreter.config is None:
                raise
        return self._fallback.run(inputs)

    @cached_property
    def _fallback(self) -> Engine:
        logger.info("Loading TensorFlow for calls that are outside LiteRT's domain.")
        from model_registry.savedmodel.graph import Graph
        from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine

        assert self._interpreter.config
        binding = self._interpreter.config.binding
        graph = Graph.read(self._fetch_source(), binding.signature, binding.tags)
        return TensorFlowEngine(graph, binding.feeds, self._threads)


class GuardedInterpreter:
    """LiteRT alone. `run` raises `OutOfDomainError` where only TensorFlow can give the result."""

    def __init__(self, directory: Path, signature: str, threads: int) -> None:
        self.config = GuardConfig.read_from(directory)
        self._interpreter = Interpreter(model_path=str(directory / FILE), num_threads=threads)
        runner = self._interpreter.get_signature_runner(signature)
        self._inputs = {name: details["index"] for name, details in runner.get_input_details().items()}
        self._outputs = {name: details["index"] for name, details in runner.get_output_details().items()}
        self._shapes: list[tuple[int, ...]] = []
        guards = self.config.guards if self.config else ()
        # An input is checked before the call, while it is in the CPU's cache.
        self._input_guards = [guard for guard in guards if guard.tensor_index in self._inputs.values()]
        self._inner_guards = [guard for guard in guards if guard.tensor_index not in self._inputs.values()]

    def run(self, inputs: Tensors) -> Tensors:
        if not all(inputs[name].size for name in self._inputs):
            raise OutOfDomainError("an input is empty")
        try:
            self._set_inputs(inputs)
            self._check_guards(self._input_guards)
            try:
                self._interpreter.invoke()
            finally:
                # After a failure too: an index guard shows that TensorFlow also raises, so that it need not load.
                self._check_guards(self._inner_guards)
            return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}
        except (RuntimeError, ValueError) as error:
            self._shapes = []
            raise OutOfDomainError(str(error).partition("Node number")[0].strip()[:300] or str(error)[:300]) from error

    def _set_inputs(self, inputs: Tensors) -> None:
        interpreter = self._interpreter
        shapes = [inputs[name].shape for name in self._inputs]
        if shapes != self._shapes:
            for name, index in self._inputs.items():
                interpreter.resize_tensor_input(index, inputs[name].shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for name, index in self._inputs.items():
            if inputs[name].dtype.kind == "O":
                interpreter.set_tensor(index, np.ascontiguousarray(inputs[name]))
            else:
                np.copyto(interpreter.tensor(index)(), inputs[name])

    def _check_guards(self, guards: list[Guard]) -> None:
        for guard in guards:
            if not guard.domain.contains(self._interpreter.tensor(guard.tensor_index)()):
                if guard.is_index:
                    raise Raised(f"gather index out of bounds: expected a {guard.domain}")
                raise OutOfDomainError(f"{guard.operator} needs each {guard.domain}")

"""What a SavedModel takes and gives, read from its files without loading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from model_registry.columns import nearest
from model_registry.model import Refused
from model_registry.savedmodel.binding import Tensor
from model_registry.savedmodel.example_parser import find_parser
from model_registry.savedmodel.graph import Graph
from model_registry.settings import Columns

OWN_INPUTS = "inputs.json"


@dataclass(frozen=True)
class Described:
    inputs: list[Tensor]
    """The tensors that columns must fill. For a tf.Example, these are its features."""
    outputs: list[Tensor]
    own_inputs: dict[str, tuple[str, ...]]
    """The version's own feature list, which wins over `[model.inputs]`."""
    example: str | None = None
    """The input that takes serialized tf.Example. A column of bytes may fill it, in place of the features."""
    optional_inputs: tuple[Tensor, ...] = ()
    """Scalars with a default, which applies unless a column has the input's name or is mapped to it."""


def describe(folder: Path, signature: str = "serving_default", tags: Sequence[str] | None = None) -> Described:
    return describe_graph(Graph.read(folder, signature, tags))


def describe_graph(graph: Graph) -> Described:
    inputs, example = graph.inputs, None
    if parser := find_parser(graph):
        inputs, example = [*(each for each in inputs if each != parser.input), *parser.features], parser.input.name
    required = [tensor for tensor in inputs if not tensor.has_default] or inputs
    optional = tuple(tensor for tensor in inputs if tensor not in required)
    own_inputs = _own_inputs(graph.folder / OWN_INPUTS, required, [example, *(tensor.name for tensor in optional)])
    return Described(required, graph.outputs, own_inputs, example, optional)


def _own_inputs(file: Path, inputs: Sequence[Tensor], other_names: Sequence[str | None]) -> dict[str, tuple[str, ...]]:
    if not file.exists():
        return {}
    names = [tensor.name for tensor in inputs]
    try:
        adapter: TypeAdapter[dict[str, Columns] | Columns] = TypeAdapter(dict[str, Columns] | Columns)
        listed = adapter.validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError:
        raise Refused(
            f'Its {OWN_INPUTS} is cut short or has another form. Write it as {{"input": ["column", ...]}}.'
        ) from None
    if not isinstance(listed, dict):
        if len(names) != 1:
            raise Refused(f"Its {OWN_INPUTS} is one list, but it has the inputs {names}. Give a list for each by name.")
        return {names[0]: listed}
    for name in listed:
        if name not in (*names, *other_names):
            raise Refused(f"Its {OWN_INPUTS} names {name!r}, which is no input.{nearest(name, names)}")
    return listed

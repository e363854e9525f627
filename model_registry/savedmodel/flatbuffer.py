"""Reads the main subgraph of a LiteRT model without copying its weights, and adds outputs to it."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from model_registry.savedmodel.values import Array

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OUTPUTS_VTABLE_OFFSET = 8
"""Of the field `SubGraph.outputs`."""


@dataclass(frozen=True, eq=False)
class LiteTensor:
    index: int
    dtype: str
    shape: tuple[int, ...]
    """With -1 for a dynamic dimension."""
    scale: float
    """The largest quantization scale, or 1."""
    data: Array | None
    """A constant's bytes."""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def get_values(self) -> Array:
        assert self.data is not None
        return self.data.view(self.dtype)

    def get_max_magnitude(self) -> float:
        """Return the bound that the dtype or the constant's values give. Infinity also stands for NaN."""
        if not self.is_float:
            return self.scale * float(np.iinfo(self.dtype).max + 1) if "int" in self.dtype else 1.0
        if self.data is None:
            return math.inf
        magnitude = float(np.maximum(self.get_values().max(), -self.get_values().min()))
        return math.inf if math.isnan(magnitude) else magnitude


@dataclass(frozen=True)
class LiteOperator:
    name: str
    inputs: dict[int, LiteTensor]
    """By operand index. An omitted optional operand has no entry."""
    outputs: list[LiteTensor]
    options: Any

    def read_options(self, table_name: str) -> Any:
        """`table_name` is the schema's, such as "GatherOptions"."""
        options = getattr(schema, table_name)()
        options.Init(self.options.Bytes, self.options.Pos)
        return options


class LiteModel:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = schema.Model.GetRootAs(content)
        self._subgraph = self._model.Subgraphs(0)
        self.input_indexes = _to_tuple(self._subgraph.InputsAsNumpy())

    @property
    def takes_sequences(self) -> bool:
        """Whether any tensor's shape may depend on more than the number of rows."""
        shapes = [self._read_tensor(index).shape for index in self.input_indexes]
        return any(not shape or -1 in shape[1:] for shape in shapes)

    def iter_operators(self) -> Iterator[LiteOperator]:
        """Yield the operators in topological order."""
        tensors = [self._read_tensor(index) for index in range(self._subgraph.TensorsLength())]
        for operator in map(self._subgraph.Operators, range(self._subgraph.OperatorsLength())):
            code = self._model.OperatorCodes(operator.OpcodeIndex())
            input_indexes = _to_tuple(operator.InputsAsNumpy())
            yield LiteOperator(
                name=_OPERATOR_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())],
                inputs={operand: tensors[index] for operand, index in enumerate(input_indexes) if index >= 0},
                outputs=[tensors[index] for index in _to_tuple(operator.OutputsAsNumpy())],
                options=operator.BuiltinOptions(),
            )

    def serialize_with_outputs(self, tensor_indexes: Sequence[int]) -> bytearray:
        """Return the model with these tensors as extra subgraph outputs, which stay readable after a call.

        The new vector is appended and the field is pointed at it. The schema's own writer would copy the weights
        several times, and lose their alignment.
        """
        outputs = _to_tuple(self._subgraph.OutputsAsNumpy())
        outputs += tuple(sorted(set(tensor_indexes) - {*outputs, *self.input_indexes}))
        content = bytearray(self._content)
        content += bytes(-len(content) % 4)
        table = self._subgraph._tab
        field_offset = table.Pos + table.Offset(_OUTPUTS_VTABLE_OFFSET)
        struct.pack_into("<I", content, field_offset, len(content) - field_offset)
        content += struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
        return content

    def _read_tensor(self, index: int) -> LiteTensor:
        tensor = self._subgraph.Tensors(index)
        buffer, quantization = self._model.Buffers(tensor.Buffer()), tensor.Quantization()
        data = buffer.DataAsNumpy() if buffer.DataLength() else None
        if buffer.Size():
            data = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return LiteTensor(
            index=index,
            dtype=_DTYPE_NAMES[tensor.Type()],
            shape=_to_tuple(tensor.ShapeSignatureAsNumpy()) or _to_tuple(tensor.ShapeAsNumpy()),
            scale=float(quantization.ScaleAsNumpy().max()) if quantization and quantization.ScaleLength() else 1.0,
            data=data,
        )


def _to_tuple(vector: Array | int) -> tuple[int, ...]:
    """The generated accessors return 0 for an absent vector."""
    return () if isinstance(vector, int) else tuple(vector.tolist())

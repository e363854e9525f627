"""Which columns fill which tensor of a signature, and what each output column looks like."""

import math

import pyarrow as pa

from lakestore.documents import Value
from model_registry.settings import Filler

MAX_ROW_VALUES = 1 << 24


class Tensor(Value):
    name: str
    dtype: str
    """NumPy's name, or "string"."""
    shape: tuple[int, ...] | None
    """Of one row, with -1 for a free dimension. None if the signature does not say."""
    is_scalar: bool = False
    """It has no row dimension, so a call that feeds it takes one row."""
    has_default: bool = False
    """It is a scalar input that needs no column."""


class Feed(Value):
    """One input tensor, or one feature of a tf.Example, and its columns."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    columns: tuple[str, ...]
    widths: tuple[int, ...] | None
    """Values per row in each column. None for a sequence, whose length may differ from row to row."""
    example: str | None = None
    """For a feature, the input that takes the serialized tf.Example."""
    missing: dict[str, Filler | None] = {}
    """What stands in for a missing value, by column. None leaves it to the model. Other columns reject the row."""

    @property
    def width(self) -> int:
        """For a sequence, of one step."""
        return sum(self.widths) if self.widths else abs(math.prod(self.shape))


class Output(Value):
    name: str
    dtype: str
    scalar: bool
    source: str | None = None
    """The signature's name for it, if that differs."""
    argmax: bool = False

    @property
    def field(self) -> pa.Field:
        # Spark reads neither half floats nor Arrow's fixed-size lists.
        values = pa.type_for_alias({"float16": "float32"}.get(self.dtype, self.dtype))
        return pa.field(self.name, values if self.scalar else pa.list_(values))


class Binding(Value):
    signature: str
    tags: tuple[str, ...] = ("serve",)
    feeds: tuple[Feed, ...]
    outputs: tuple[Output, ...]
    fixed_batch: int | None

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([output.field for output in self.outputs])

    @property
    def most_rows(self) -> int:
        """How many rows to hold as tensors at once. A sparse vector may grow a thousandfold when it is expanded."""
        return max(1, MAX_ROW_VALUES // max(1, sum(feed.width for feed in self.feeds)))

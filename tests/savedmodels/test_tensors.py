"""Columns to tensors, against plain Python."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_registry.model import Misfit
from model_registry.savedmodel.binding import Tensor
from model_registry.savedmodel.example_bytes import serialize
from model_registry.savedmodel.inputs import bind_inputs
from model_registry.savedmodel.rejections import Rejections
from model_registry.savedmodel.tensors import to_tensors
from model_registry.settings import Recipe
from tests.savedmodels.exports import example


def feed(columns, dtype, shape=(), **recipe):
    """Each row's tensor as a list, or the reason that it was rejected."""
    feeds, batch = bind_inputs(
        [Tensor(name="x", dtype=dtype, shape=shape)],
        Recipe(inputs={"x": list(columns)}, **recipe),
        pa.record_batch(columns),
    )
    rejections = Rejections(batch.num_rows)
    before = batch.serialize()
    groups = list(to_tensors(batch, feeds, rejections))
    assert batch.serialize() == before, "kept columns share the batch's memory"
    result = rejections.to_arrow().to_pylist()
    for rows, tensors in groups:
        assert tensors["x"].dtype == (object if dtype == "string" else dtype)
        for row, value in zip(rows, tensors["x"].tolist(), strict=True):
            result[row] = value
    return result


def expected(value, dtype):
    """None for a value that must be rejected."""
    if value is None or not math.isfinite(value):
        return None
    if dtype == "float32":
        with np.errstate(over="ignore"):
            rounded = float(np.float32(float(value)) if isinstance(value, Decimal) else np.array(value).astype(dtype))
        return rounded if math.isfinite(rounded) else None
    limits = np.iinfo(dtype)
    return int(value) if value == int(value) and limits.min <= int(value) <= limits.max else None


def column(values, kind):
    return st.lists(st.none() | values, min_size=1).map(lambda items: pa.array(items, kind))


numbers = st.one_of(
    column(st.floats(), pa.float64()),
    column(st.floats(width=32), pa.float32()),
    column(st.integers(-(2**63), 2**63 - 1), pa.int64()),
    column(st.integers(0, 2**64 - 1), pa.uint64()),
    column(st.integers(-128, 127), pa.int8()),
    column(st.booleans(), pa.bool_()),
    column(st.decimals(-(10**22), 10**22, places=2) | st.integers(-300, 300).map(Decimal), pa.decimal128(30, 2)),
)


@given(numbers, st.sampled_from(["float32", "int64", "int32", "uint8"]))
def test_a_number_is_fed_exactly_or_its_row_is_rejected(array, dtype):
    fed = [None if isinstance(value, str) else value for value in feed({"c": array}, dtype)]
    assert fed == [expected(value, dtype) for value in array.to_pylist()]


@given(st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=4), min_size=2), st.sampled_from([3, -1]))
def test_an_array_row_is_fed_whole_or_rejected(lists, width):
    array = pa.array(lists, pa.list_(pa.int64())).slice(1)
    fed = [None if isinstance(row, str) else row for row in feed({"c": array}, "int32", (width,))]
    assert fed == [
        row if row is not None and None not in row and width in (-1, len(row)) else None for row in lists[1:]
    ]


def test_columns_fill_a_tensor_in_the_order_given():
    columns = {"z": [1, 2, 3], "pair": [[10.0, 11.0], [20.0, 21.0], [30.0]], "a": ["0.5", " 1e2 ", "7"]}
    assert feed(columns, "float32", (4,)) == [
        [1, 10, 11, 0.5],
        [2, 20, 21, 100],
        "column 'pair' does not hold 2 values",
    ]


def test_nested_arrays_take_the_signatures_shape_unless_they_are_ragged():
    fed = feed({"c": [[[1, 2], [3, 4]], [[1], [2, 3, 4]], [[1, 2], None]]}, "int32", (2, 2, 1))
    assert fed == [[[[1], [2]], [[3], [4]]], *["column 'c' does not hold 4 values"] * 2]


@pytest.mark.parametrize(
    ("values", "dtype", "fed"),
    [
        ([1.0, None, math.nan, math.inf, 1e300], "float32", [1, "is null", "is NaN", "is infinite", "does not fit"]),
        (
            ["1.5", "1,5", "", "nan", None],
            "float32",
            [1.5, "cannot be read as float32", *["is missing"] * 2, "is null"],
        ),
        (["1.5", "NaN", "inf"], "float32", [1.5, "is NaN", "is infinite"]),
        (["007", "0x10"], "int32", [7, "cannot be read as int32"]),
        (["9007199254740993", "7.0", "7.5", "9" * 25], "int64", [2**53 + 1, 7, "cannot be read", "does not fit"]),
        (["TRUE", "false", "1", "2"], "bool", [True, False, True, "does not fit bool"]),
        (pa.array(["007", "é", None]).dictionary_encode(), "string", [b"007", "é".encode(), "is null"]),
        (pa.nulls(1), "string", ["is null"]),
    ],
)
def test_each_reason_names_the_column_and_the_cause(values, dtype, fed):
    for actual, wanted in zip(feed({"c": values}, dtype), fed, strict=True):
        assert actual.startswith(f"column 'c' {wanted}") if isinstance(wanted, str) else actual == wanted


def test_a_column_that_can_never_be_fed_is_an_error():
    with pytest.raises(Misfit, match="'c' holds date32"):
        feed({"c": pa.array([1], pa.date32())}, "float32")
    with pytest.raises(Misfit, match="takes 3 values per row, but its 2 column"):
        feed({"a": [1], "b": [2]}, "float32", (3,))


@given(st.lists(numbers, min_size=2, max_size=4), st.sampled_from(["float32", "int32"]), st.sampled_from([None, 5]))
def test_columns_side_by_side_are_fed_as_each_is_alone(arrays, dtype, filler):
    columns = {f"c{index}": array[: min(map(len, arrays))] for index, array in enumerate(arrays)}
    fed = feed(columns, dtype, (len(arrays),), fill={"c*": filler} if filler else {})
    for actual, row in zip(fed, pa.record_batch(columns).to_pylist(), strict=True):
        wanted = [filler if value is None or value != value else expected(value, dtype) for value in row.values()]
        assert isinstance(actual, str) if None in wanted else actual == wanted


@given(st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3), min_size=1), st.sampled_from([2, -1]))
def test_a_list_of_text_is_filled_value_by_value(lists, width):
    texts = pa.array(
        [row and ["n/a" if value is None else str(value) for value in row] for row in lists], pa.list_(pa.string())
    )
    fed = [None if isinstance(row, str) else row for row in feed({"c": texts}, "int64", (width,), fill={"c": -1})]
    filled = [[-1] * width if row is None else [-1 if value is None else value for value in row] for row in lists]
    assert fed == [row if width in (-1, len(row)) else None for row in filled]


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_the_spellings_of_a_missing_number(dtype):
    texts = ["", " \t", "NA", "n/A", "NaN", "NULL", "none", " None ", None]
    assert feed({"c": [*texts, "0", "nil"]}, dtype, fill={"*": 1}) == [
        *[1] * len(texts),
        0,
        f"column 'c' cannot be read as {dtype}",
    ]


def test_a_wildcard_fills_only_the_types_that_can_hold_its_value():
    assert feed({"c": ["NA", "", None]}, "string", fill={"*": 0}) == [b"NA", b"", "column 'c' is null"]
    assert feed({"c": ["NA", None]}, "string", fill={"c*": 0, "*": "?"}) == [b"NA", b"?"]
    assert feed({"c": [None, "a"]}, "string", allow_missing="c") == [b"", b"a"]
    assert feed({"c": [None, 1]}, "int32", fill={"*": 0.5}, allow_missing="*") == ["column 'c' is null", 1]
    with pytest.raises(Misfit, match="int32, which cannot hold a missing value"):
        feed({"c": [1]}, "int32", allow_missing="c")


VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
values = st.lists(st.integers(-9, 9), max_size=4)
vectors = st.fixed_dictionaries({"type": st.just(1), "values": values}) | st.fixed_dictionaries(
    {
        "type": st.just(0),
        "size": st.integers(3, 4),
        "indices": st.lists(st.integers(-1, 3), max_size=3),
        "values": values,
    }
)


@given(st.lists(st.none() | vectors, min_size=2))
def test_a_vector_is_fed_as_spark_expands_it_or_rejected(rows):
    from pyspark.ml.linalg import Vectors

    def expanded(row):
        try:
            dense = (
                Vectors.sparse(row["size"], row["indices"], row["values"]).toArray() if "size" in row else row["values"]
            )
        except AssertionError, TypeError:
            return None
        return list(dense) if len(dense) == 3 else None

    fed = feed({"c": pa.array(rows, VECTOR).slice(1)}, "float32", (3,))
    assert [None if isinstance(row, str) else row for row in fed] == [row and expanded(row) for row in rows[1:]]


@given(st.data(), st.integers(1, 4))
def test_serialized_examples_are_what_protobuf_writes(data, rows):
    kinds = {"float32": st.floats(width=32, allow_nan=False), "int64": st.integers(-(2**63), 2**63 - 1)}
    kinds["object"] = st.binary() | st.sampled_from([b"x" * 127, b"x" * 20_000])
    features = {}
    for name in data.draw(st.sets(st.text(), min_size=1, max_size=3)):
        dtype, width = data.draw(st.sampled_from(list(kinds))), data.draw(st.integers(0, 3))
        cells = data.draw(
            st.lists(st.tuples(kinds[dtype], st.booleans()), min_size=rows * width, max_size=rows * width)
        )
        mask = [hole for _, hole in cells] if data.draw(st.booleans()) else False
        features[name] = np.ma.masked_array([value for value, _ in cells], mask, dtype).reshape(rows, width)
    wanted = [example({name: values[row].tolist() for name, values in features.items()}) for row in range(rows)]
    actual = [type(wanted[0]).FromString(each) for each in serialize(features)]
    assert [each.features for each in actual] == [each.features for each in wanted]

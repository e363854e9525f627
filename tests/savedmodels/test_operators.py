"""Each allowlisted operator against TensorFlow, over the whole range of its dtype."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from model_registry.savedmodel.binding import Binding
from model_registry.savedmodel.compiling import Conversion
from model_registry.savedmodel.converter import write_guarded_model
from model_registry.savedmodel.engine import Raised
from model_registry.savedmodel.flatbuffer import LiteModel
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.graph_allowlist import GRAPH_OPERATORS, list_operators
from model_registry.savedmodel.litert_allowlist import LITERT_OPERATORS
from model_registry.savedmodel.litert_engine import FILE, GuardedInterpreter, OutOfDomainError
from model_registry.savedmodel.probes import run_rows, take_rows
from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine
from tests.savedmodels.exports import save_tf1, tf1_graph
from tests.savedmodels.operator_cases import CASES, Case

SIGNATURE = "serving_default"
RANDOM_ROW_COUNT = 1000
PARAMETERS = [(name, dtype) for name, case in CASES.items() for dtype in case.dtypes]


@dataclass(frozen=True)
class ConvertedCase:
    graph: Graph
    built: Path


def export_case(directory, case: Case, dtype):
    shape = [None, None if case.is_sequence else case.width]
    with tf1_graph() as (v1, session):
        inputs = {name: v1.placeholder(dtype, shape, name) for name in "ab"}
        outputs = {f"output_{index}": output for index, output in enumerate(case.function(*inputs.values()))}
        signatures = {SIGNATURE: v1.saved_model.predict_signature_def(inputs, outputs)}
        save_tf1(v1, session, directory, signatures, main_op=v1.tables_initializer())


@pytest.fixture(scope="module")
def convert_case(tmp_path_factory):
    @functools.cache
    def convert(name, dtype):
        source, built, scratch = (tmp_path_factory.mktemp("case") for _ in range(3))
        export_case(source / "model", CASES[name], dtype)
        binding = Binding(signature=SIGNATURE, feeds=(), outputs=(), fixed_batch=None)
        write_guarded_model(Conversion(source / "model", built, scratch, binding, None, {}, CASES[name].int8))
        return ConvertedCase(Graph.read(source / "model", SIGNATURE, None), built)

    return convert


def list_special_values(dtype):
    if dtype == "string":
        return np.array(
            [text.encode() for text in ("", " ", "a", "A", "a\0", "a\0b", "Zürich 東京 🙂")] + [b"\xff"], object
        )
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, limits.max, *range(-1, 6), 2**24 + 1, 2**31, 2**32, 2**32 + 1, 2**62]
        return np.array([value for value in values if limits.min <= value <= limits.max], dtype)
    limits = np.finfo(np.float32)
    magnitudes = [0, limits.smallest_subnormal, 1e-40, limits.tiny, 0.5, 1, 2.5, 88.5, 2**31, 1e38, limits.max, np.inf]
    return np.array([np.nan, *magnitudes, *np.negative(magnitudes)], dtype)


def make_random_values(dtype, generator, shape):
    """Return values whose magnitudes are log-uniform. In most rows they are similar, so that all terms count."""
    if dtype in ("string", "bool"):
        return generator.choice(list_special_values(dtype), shape)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        values = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return values >> generator.integers(limits.bits, size=shape).astype(dtype)
    low, high = (-46, 38) if dtype == "float32" else (-60, 60)
    exponents = np.broadcast_to(generator.uniform(low, high, (shape[0], 1)), shape).copy()
    exponents[::4] = generator.uniform(low, high, exponents[::4].shape)
    exponents[1::4] = generator.uniform(-2, 2, exponents[1::4].shape)
    return (generator.uniform(-3.4, 3.4, shape) * 10**exponents).astype(dtype)


def make_inputs(dtype, width):
    """Return every pair of special values, side by side in both inputs and across them, and then random rows."""
    generator = np.random.default_rng(0)
    pairs = np.array(list(itertools.product(list_special_values(dtype), repeat=2)), list_special_values(dtype).dtype)
    special = np.tile(pairs, (1, width))
    a, b = np.split(make_random_values(dtype, generator, (RANDOM_ROW_COUNT, 2 * width)), 2, axis=1)
    return {"a": np.concatenate([special[:, :width], a]), "b": np.concatenate([special[:, ::-1][:, :width], b])}


def assert_outputs_match(case, inputs, actual, expected):
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype), name
        if values.dtype.kind != "f":
            np.testing.assert_array_equal(actual[name], values, name)
            continue
        tolerance = np.full((len(values), 1), case.absolute_error)
        if case.error_per_magnitude:
            magnitudes = np.abs(np.hstack([inputs["a"], inputs["b"]], dtype=np.float64))
            tolerance += case.error_per_magnitude * np.nanmax(magnitudes, axis=1, keepdims=True) ** case.degree
        flat_actual, flat_expected = (array.reshape(len(values), -1) for array in (actual[name], values))
        differs = ~np.isclose(flat_actual, flat_expected, rtol=1e-5, atol=tolerance, equal_nan=True).all(axis=1)
        row = differs.argmax()
        assert not differs[row], f"{name} of {take_rows(inputs, row)} is {actual[name][row]}, not {values[row]}"


@pytest.mark.parametrize(("name", "dtype"), PARAMETERS)
def test_litert_matches_tensorflow_wherever_its_guards_pass(convert_case, name, dtype):
    converted, inputs = convert_case(name, dtype), make_inputs(dtype, CASES[name].width)
    interpreter, reference = GuardedInterpreter(converted.built, SIGNATURE, 1), TensorFlowEngine(converted.graph, (), 1)
    results = run_rows(interpreter, inputs, fixed_batch=1)

    scored_rows = [row for row, result in enumerate(results) if isinstance(result, dict)]
    assert len(scored_rows) > 100
    scored_inputs = take_rows(inputs, scored_rows)
    expected = reference.run(scored_inputs)
    singly = {output: np.concatenate([results[row][output] for row in scored_rows]) for output in expected}
    for actual in (singly, interpreter.run(scored_inputs)):
        assert_outputs_match(CASES[name], scored_inputs, actual, expected)

    rejected_rows = [row for row, result in enumerate(results) if not isinstance(result, dict | OutOfDomainError)]
    for row in rejected_rows[::5]:
        with pytest.raises(Raised):
            reference.run(take_rows(inputs, [row]))


def test_each_allowlisted_tensorflow_operator_has_a_case(convert_case):
    tested = set().union(*(list_operators(convert_case(*parameters).graph) for parameters in PARAMETERS))
    assert tested == GRAPH_OPERATORS


def test_each_allowlisted_litert_operator_has_a_case(convert_case):
    models = (LiteModel((convert_case(*parameters).built / FILE).read_bytes()) for parameters in PARAMETERS)
    assert {operator.name for model in models for operator in model.iter_operators()} == LITERT_OPERATORS.keys()

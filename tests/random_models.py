"""A differential test: random Keras models, validated on an ordinary sample, against TensorFlow on wide inputs.

Run `python -m tests.random_models --count 300 --seed 0`. Model N of a run is the only model of `--count 1 --seed N`.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from model_registry.model import Refused
from model_registry.savedmodel.engine import Raised
from model_registry.savedmodel.graph import Graph
from model_registry.savedmodel.litert_engine import GuardedInterpreter
from model_registry.savedmodel.probes import run_rows, take_rows
from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine
from tests.random_architectures import ID_COUNT, VOCABULARY, build_model
from tests.savedmodels.in_process import validate_and_load

EXPONENTS = range(-30, 31, 2)
ROWS_PER_EXPONENT = 8
BAD_IDS = [-1, -ID_COUNT - 1, ID_COUNT, 2**31 - 1, -(2**31)]
PERTURBATION = 2e-6


@dataclass
class ModelReport:
    engine: str
    note: str = ""
    litert_row_count: int = 0
    """How many wide rows LiteRT scores itself. It leaves the others to the TensorFlow fallback."""
    mismatches: list[str] = field(default_factory=list)
    session_differences: list[str] = field(default_factory=list)
    """Rows on which TensorFlow differs from itself: the product matches its session, but not its eager function."""


class EagerEngine:
    """The signature as `tf.saved_model.load` runs it, which shares no code with the product's engines."""

    def __init__(self, directory):
        self.directory = directory
        self._loaded = tf.saved_model.load(str(directory))
        self._signature = self._loaded.signatures["serving_default"]

    def run(self, inputs):
        try:
            outputs = self._signature(**{name: tf.constant(tensor) for name, tensor in inputs.items()})
        except tf.errors.InvalidArgumentError as error:
            raise Raised from error
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def run_perturbed(self, inputs, generator):
        """Run with each weight and float input moved by a few roundings, which shows what rounding alone can do."""

        def perturb(tensor):
            return (tensor * generator.uniform(1 - PERTURBATION, 1 + PERTURBATION, tensor.shape)).astype(np.float32)

        weights = [(weight, weight.numpy()) for weight in self._signature.variables if weight.dtype == tf.float32]
        for weight, values in weights:
            weight.assign(perturb(values))
        floats = {name: perturb(inputs[name]) for name in ("x", "image") if name in inputs}
        (outputs,) = run_rows(self, inputs | floats, None)
        for weight, values in weights:
            weight.assign(values)
        return outputs


def check_model(seed, directory):
    keras.backend.clear_session()
    model, generator = build_model(random.Random(seed)), np.random.default_rng(seed)
    model.export(str(directory / "model"), verbose=False)
    sample = to_record_batch(make_inputs(model, generator, 256))
    try:
        build, scorer = validate_and_load(directory / "model", directory / "built", sample)
    except Refused as error:
        return ModelReport("refused", str(error))
    report, eager = ModelReport(build.engine, build.details.get("note", "")), EagerEngine(directory / "model")
    interpreter = build.engine == "litert" and GuardedInterpreter(directory / "built", "serving_default", 1)
    for exponent in EXPONENTS:
        inputs = make_wide_inputs(model, generator, 10.0**exponent)
        compare_rows(report, scorer, eager, inputs, generator)
        if interpreter:
            report.litert_row_count += sum(isinstance(result, dict) for result in run_rows(interpreter, inputs, None))
    return report


def make_inputs(model, generator, row_count):
    inputs = {}
    for name, tensor in model.input.items():
        shape = (row_count, *tensor.shape[1:])
        if name == "word":
            inputs[name] = generator.choice(np.array([word.encode() for word in [*VOCABULARY, "", "?"]], object), shape)
        elif name == "ids":
            inputs[name] = generator.integers(ID_COUNT, size=shape).astype(tensor.dtype)
        else:
            inputs[name] = generator.standard_normal(shape, np.float32)
    return inputs


def make_wide_inputs(model, generator, magnitude):
    """From row to row, a growing share of the floats has this magnitude. The first row has an unusual id."""
    inputs = make_inputs(model, generator, ROWS_PER_EXPONENT)
    for name in sorted(inputs.keys() & {"x", "image"}):
        rows = inputs[name].reshape(ROWS_PER_EXPONENT, -1)
        rows[generator.random(rows.shape) < np.linspace(0.1, 1.2, ROWS_PER_EXPONENT)[:, np.newaxis]] *= magnitude
    if "ids" in inputs:
        inputs["ids"][0, 0] = generator.choice(BAD_IDS)
    return inputs


def to_record_batch(inputs):
    return pa.record_batch({name: list(tensor.reshape(len(tensor), -1)) for name, tensor in inputs.items()})


def compare_rows(report, scorer, eager, inputs, generator):
    """Score the rows together, and alone too, as one row outside LiteRT's domain sends its call to TensorFlow."""
    batch = to_record_batch(inputs)
    together = score_rows(scorer, batch)
    for row, expected in enumerate(run_rows(eager, inputs, None)):
        row_inputs = take_rows(inputs, [row])
        for actual in (together[row], *score_rows(scorer, batch.slice(row, 1))):
            if is_consistent(actual, expected, [expected]):
                continue
            neighbors = [eager.run_perturbed(row_inputs, generator) for _ in range(32)]
            if is_consistent(actual, expected, [expected, *neighbors]):
                continue
            session = TensorFlowEngine(Graph.read(eager.directory, "serving_default", None), (), threads=1)
            session_results = [run_rows(session, inputs, None)[row], *run_rows(session, row_inputs, None)]
            is_explained = any(is_consistent(actual, result, [result]) for result in session_results)
            findings = report.session_differences if is_explained else report.mismatches
            findings.append(f"largest input {np.abs(row_inputs['x']).max():.3g}: expected {expected}, got {actual}")


def score_rows(scorer, batch):
    """Return each row's outputs, or None if it is rejected."""
    scored = scorer.score(batch)
    accepted_rows = iter(scored.outputs.to_pylist())
    return [None if reason else next(accepted_rows) for reason in scored.reasons.to_pylist()]


def is_consistent(actual, expected, neighbors):
    """Whether `actual` is within 1e-5 of `expected`, plus twice as far as TensorFlow's own `neighbors` are."""
    if isinstance(expected, Raised):
        return actual is None
    scores = [outputs for outputs in neighbors if np.isfinite(outputs["score"]).all()]
    if actual is None:
        return len(scores) < len(neighbors)
    if not scores:
        return False
    for name, values in scores[0].items():
        spread = np.abs(np.array([outputs[name] for outputs in scores], np.float64) - values).max(axis=0)
        if not np.isclose(actual[name], values, rtol=1e-5, atol=1e-5 + 2 * spread).all():
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    reports = []
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        with tempfile.TemporaryDirectory() as directory:
            report = check_model(seed, Path(directory))
        reports.append(report)
        print(f"seed {seed}: {report.engine}, {len(report.mismatches)} mismatches. {report.note}", flush=True)
        for mismatch in report.mismatches[:3]:
            print(f"seed {seed}: MISMATCH {mismatch}", flush=True)
        for difference in report.session_differences[:3]:
            print(f"seed {seed}: TensorFlow differs from itself at {difference}", flush=True)
    engines = Counter(report.engine for report in reports)
    wide_row_count = engines["litert"] * len(EXPONENTS) * ROWS_PER_EXPONENT
    failure_count = sum(bool(report.mismatches) for report in reports)
    print(f"Engines: {dict(engines)}. Models with mismatches: {failure_count}.")
    print(f"LiteRT itself scored {sum(report.litert_row_count for report in reports):,} of {wide_row_count:,} rows.")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())

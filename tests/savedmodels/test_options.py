"""The `[model]` keys that shape inputs and outputs, a version's own feature list, and the limit on a row."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from model_registry.model import Misfit, Refused
from model_registry.savedmodel import binding
from model_registry.savedmodel.describing import describe
from model_registry.settings import Recipe
from tests import models
from tests.savedmodels.exports import assert_scores

ROWS = pa.record_batch({"p": [1.0, 5.0, 0.0], "q": [2.0, 0.0, 0.0], "r": [0.0, 1.0, 9.0]})
INPUTS = {"x": ["p", "q", "r"]}


@pytest.fixture
def scaled(folder):
    models.export(folder, lambda x: {"output_0": x * [1, 2, 3], "first": x[:, 0]}, x=("float32", [None, 3]))
    return folder


def expected(folder, batch, columns="pqr"):
    return models.signature(folder)(x=np.float32([batch[name].to_pylist() for name in columns]).T)


def test_outputs_are_renamed_and_the_arg_max_is_added_or_takes_their_place(scaled, uncompiled):
    logits = expected(scaled, ROWS)["output_0"]
    build, model = uncompiled(scaled, ROWS, inputs=INPUTS, rename={"output_0": "logits"}, argmax={"output_0": "label"})
    assert build.outputs == ("first", "logits", "label")
    assert_scores(model.score(ROWS).outputs, {"logits": logits, "label": logits.argmax(axis=1)})
    build, model = uncompiled(scaled, ROWS, inputs=INPUTS, argmax={"output_0": "output_0"})
    assert model.score(ROWS).outputs.to_pydict() == {"first": [1, 5, 0], "output_0": logits.argmax(axis=1).tolist()}


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"rename": {"output0": "risk"}}, "names 'output0', but its outputs are .* Nearest: 'output_0'"),
        ({"rename": {"output_0": "First"}}, "Two of its output columns"),
        ({"argmax": {"first": "label"}}, "needs one vector of numbers per row"),
        ({"fill": {"p": "zero"}}, "'p' is fed as float32, which cannot hold 'zero'"),
    ],
)
def test_an_option_that_does_not_fit_says_why(scaled, uncompiled, recipe, cause):
    with pytest.raises(Misfit, match=cause):
        uncompiled(scaled, ROWS, inputs=INPUTS, **recipe)


def test_fills_are_counted_in_accepted_rows_only(scaled, uncompiled):
    holes = pa.record_batch({"p": [None, 5.0, None], "q": [float("nan"), None, 1.0], "r": [1.0, 1.0, None]})
    build, model = uncompiled(scaled, ROWS, inputs=INPUTS, fill={"[pq]": 7, "Q": -1, "typo": 0})
    scored = model.score(holes)
    assert_scores(scored.outputs, expected(scaled, pa.record_batch({"p": [7, 5], "q": [-1, -1], "r": [1, 1]})))
    assert (scored.fills, scored.reasons[2].as_py()) == ({"p": 1, "q": 2}, "column 'r' is null")
    assert "'typo' fills or allows no column" in build.details["note"]
    with pytest.raises(ValidationError, match="list the column under allow_missing"):
        Recipe(fill={"p": float("nan")})


def test_a_model_that_handles_nan_gets_it(folder, vet_and_load):
    import tensorflow as tf

    def serve(x):
        return {"score": tf.where(tf.math.is_nan(x), -1.0, x), "clipped": tf.nn.relu(x[:, 2])}

    models.export(folder, serve, x=("float32", [None, 3]))
    holes = pa.record_batch({"p": [None, 5.0, 1.0], "q": ["NA", "2", "1"], "r": [1.0, 1.0, None]})
    scored = vet_and_load(folder, ROWS, inputs=INPUTS, allow_missing="*")[1].score(holes)
    wanted = models.signature(folder)(x=np.float32([[np.nan, np.nan, 1], [5, 2, 1], [1, 1, np.nan]]))
    finite = np.isfinite(wanted["clipped"])
    assert scored.reasons.is_null().to_pylist() == finite.tolist()
    assert_scores(scored.outputs, {name: values[finite] for name, values in wanted.items()})


@pytest.mark.parametrize("listed", [{"x": ["r", "p", "q"]}, ["r", "p", "q"]])
def test_a_versions_own_feature_list_wins(scaled, uncompiled, listed):
    (scaled / "inputs.json").write_text(json.dumps(listed))
    assert describe(scaled).own_inputs == {"x": ("r", "p", "q")}
    assert_scores(uncompiled(scaled, ROWS, inputs=INPUTS)[1].score(ROWS).outputs, expected(scaled, ROWS, "rpq"))


@pytest.mark.parametrize(
    ("text", "cause"), [('{"x": ["r", "p', "cut short"), ('{"y": ["p"]}', "'y', which is no input")]
)
def test_a_bad_feature_list_is_refused(scaled, uncompiled, text, cause):
    (scaled / "inputs.json").write_text(text)
    with pytest.raises(Refused, match=cause):
        uncompiled(scaled, ROWS, inputs=INPUTS)


def test_a_row_over_the_limit_is_refused(folder, uncompiled):
    models.export(folder, lambda p: {"score": p[:, 0]}, p=("float32", [None, 2**24 + 1]))
    with pytest.raises(Refused, match="16,777,217 values per row, and the limit is 16,777,216"):
        uncompiled(folder, ROWS)


def test_wide_rows_are_scored_a_few_at_a_time(scaled, uncompiled, monkeypatch):
    monkeypatch.setattr(binding, "MAX_ROW_VALUES", 6)
    holes = pa.record_batch({"p": [None, 1.0, 2.0, None, 3.0], "q": [1.0, 1.0, None, 1.0, 1.0], "r": [1.0] * 5})
    build, model = uncompiled(scaled, ROWS, inputs=INPUTS, fill={"p": 9})
    scored = model.score(holes)
    assert build.batch_rows == 2
    assert (scored.outputs["first"].to_pylist(), scored.fills) == ([9, 1, 9, 3], {"p": 2})
    assert scored.reasons.is_valid().to_pylist() == [False, False, True, False, False]

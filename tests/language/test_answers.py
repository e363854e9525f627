"""Answers are those of transformers' `generate`, one prompt at a time, on either engine and whatever the batch."""

import subprocess
import sys

import pyarrow as pa
import pytest

from model_registry.language import kind
from model_registry.language.settings import GenerateSettings

CHAT = GenerateSettings(prompt="{question}", max_new_tokens=10)
PLAIN = GenerateSettings(prompt="Q: {question}\nAnswer:", chat=False, max_new_tokens=10)
BARE = GenerateSettings(prompt="{question}", chat=False, max_new_tokens=10)
OPEN_ENDED = GenerateSettings(prompt="Answer briefly.\n{question}", chat=False, max_new_tokens=10)


def answers(model, questions):
    return model.score(pa.record_batch({"question": questions})).outputs.to_pylist()


@pytest.fixture(scope="module")
def checkpoints(qwen3, tiny):
    return {"ctranslate2": qwen3, "transformers": tiny("olmo2")}


@pytest.mark.parametrize("engine", ["ctranslate2", "transformers"])
@pytest.mark.parametrize(
    ("settings", "batch_size"), [(CHAT, None), (CHAT, 1), (PLAIN, 5), (BARE, None), (OPEN_ENDED, None)]
)
def test_answers_equal_generate(engine, settings, batch_size, checkpoints, serve, one_at_a_time, questions):
    expected = one_at_a_time(checkpoints[engine], settings, questions)
    assert {row["finish_reason"] for row in expected} == {"stop", "length"}
    build, model = serve(checkpoints[engine], settings, batch_size, threads=2 if engine == "ctranslate2" else 1)
    assert (build.engine, build.columns) == (engine, ("question",))
    assert build.batch_rows > 1
    assert answers(model, questions) == expected
    assert answers(model, questions[::-3]) == expected[::-3]


def test_qwen3_answers_equal_generate_on_the_engine_that_a_gpu_uses(qwen3, serve, one_at_a_time, questions):
    build = serve(qwen3, CHAT)[0].model_copy(update={"engine": "transformers"})
    model = kind.load(qwen3, build, CHAT, threads=1, gpus=[])
    assert answers(model, questions) == one_at_a_time(qwen3, CHAT, questions)


def test_an_engine_that_disagrees_does_not_serve(tiny, serve, one_at_a_time, questions):
    # CTranslate2's Qwen2 converter accepts a sliding window, and drops it.
    source = tiny("qwen2", head_dim=16, use_sliding_window=True, sliding_window=6, max_window_layers=0)
    build, model = serve(source, CHAT)
    assert build.engine == "transformers"
    assert "sliding_window=6" in build.details["note"]
    assert answers(model, questions) == one_at_a_time(source, CHAT, questions)


@pytest.mark.parametrize("engine", ["ctranslate2", "transformers"])
def test_an_answer_ends_before_its_first_stop_string(engine, checkpoints, serve, one_at_a_time, questions):
    whole = one_at_a_time(checkpoints[engine], CHAT, questions)
    stops = ("e", "ur")
    build, model = serve(checkpoints[engine], CHAT.model_copy(update={"stop": stops}))
    assert build.engine == engine
    saved_tokens = 0
    for row, unstopped in zip(answers(model, questions), whole, strict=True):
        cut = unstopped["text"].split(stops[0])[0].split(stops[1])[0]
        if cut == unstopped["text"]:
            assert row == unstopped
        else:
            assert (row["text"], row["finish_reason"]) == (cut, "stop")
            saved_tokens += unstopped["completion_tokens"] - row["completion_tokens"]
    assert saved_tokens > len(questions)


def test_int8_serves_only_within_max_error(qwen3, serve, one_at_a_time, questions):
    exact = one_at_a_time(qwen3, CHAT, questions)
    build, model = serve(qwen3, CHAT, precision="int8")
    changed = sum(a != b for a, b in zip(answers(model, questions), exact, strict=True)) / len(questions)
    assert build.engine == "ctranslate2-int8"
    assert changed > 0
    assert build.details["int8_changed"] == pytest.approx(changed, abs=0.1)

    build, model = serve(qwen3, CHAT, precision="int8", max_error=0.0)
    assert build.engine == "ctranslate2"
    assert "above max_error" in build.details["note"]
    assert answers(model, questions) == exact


def test_a_worker_serves_without_torch_and_exits_cleanly(qwen3, tmp_path, one_at_a_time):
    build = kind.vet(qwen3, tmp_path, pa.record_batch({"question": ["Why?"]}), CHAT, threads=1, gpus=[])
    script = """
import sys, pathlib, pyarrow as pa
from model_registry.language import kind
build, settings = kind.Build.model_validate_json(sys.argv[2]), kind.GenerateSettings.model_validate_json(sys.argv[3])
model = kind.load(pathlib.Path(sys.argv[1]), build, settings, threads=2, gpus=[])
print(ascii(model.score(pa.record_batch({"question": ["Why?"]})).outputs["text"][0].as_py()))
assert not {"torch", "transformers"} & set(sys.modules)
"""
    command = [sys.executable, "-c", script, str(tmp_path), build.model_dump_json(), CHAT.model_dump_json()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == ascii(one_at_a_time(qwen3, CHAT, ["Why?"])[0]["text"])

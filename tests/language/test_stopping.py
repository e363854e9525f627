"""Stop strings that are or contain special tokens."""

import pytest
import transformers

from model_registry.language import reference
from model_registry.language.prompts import Prompter
from model_registry.language.stopping import StopCriteria
from tests.language.helpers import PREFIXED, create_batch, create_questions, edit_json, force_token, score_questions

QUESTIONS = create_questions([5, 8, 13])


@pytest.mark.parametrize(("model_type", "engine"), [("qwen3", "ctranslate2"), ("olmo2", "transformers")])
@pytest.mark.parametrize("is_in_generation_config", [False, True])
def test_a_special_token_stops_generation(model_type, engine, is_in_generation_config, tiny, serve, one_at_a_time):
    source = tiny(model_type)
    special_id = force_token(source, QUESTIONS[0], "<|im_start|>")
    expected = one_at_a_time(source, PREFIXED, QUESTIONS[:1], eos_token_id=special_id)
    settings = PREFIXED
    if is_in_generation_config:
        edit_json(source / "generation_config.json", stop_strings="<|im_start|>")
    else:
        settings = PREFIXED.model_copy(update={"stop": ("<|im_start|>",)})
    build, model = serve(source, settings, sample=create_batch(QUESTIONS))
    assert build.engine == engine
    assert score_questions(model, QUESTIONS)[:1] == expected


@pytest.mark.parametrize(
    ("stop", "expected_text"),
    [
        ("<|im_start|>", "Why"),
        ("\n<|im_start|>", "Why tide"),
        ("<|im_start|>user", "Why tide\n"),
        ("e\n<|im_start|>user<|im_start|>", "Why tid"),
        ("y ti", "Wh"),
        ("<|im_start|>system", None),
        ("start", None),
    ],
)
def test_the_text_ends_before_a_stop_string_with_special_tokens(stop, expected_text, qwen3):
    tokenizer = transformers.AutoTokenizer.from_pretrained(qwen3)
    answer = tokenizer.encode("Why<|im_start|> tide\n<|im_start|>user<|im_start|>?")
    settings = PREFIXED.model_copy(update={"stop": (stop,)})
    conventions = reference.read_conventions(qwen3, reference.read_model(qwen3), tokenizer)
    criteria = StopCriteria(Prompter(tokenizer.backend_tokenizer, conventions, settings), conventions, settings)
    expected = ("Why tide\nuser?", "length") if expected_text is None else (expected_text, "stop")
    assert criteria.read_completion(answer) == expected
    assert criteria.ending.is_stopped(answer) == (expected_text is not None)

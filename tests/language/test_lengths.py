"""A completion depends neither on the sample's lengths, nor on its batch, nor on earlier batches."""

import pytest

from model_registry.language import vetting
from model_registry.language.transformers_engine import TransformersEngine
from tests.language.helpers import PREFIXED, create_batch, create_questions, edit_json, force_token, score_questions

THRESHOLD = 32
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 8,
    "long_factor": [2.0 + 3 * index for index in range(8)],
    "original_max_position_embeddings": THRESHOLD,
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": THRESHOLD}
# Below the threshold, crossing it during generation, and above it. Some lengths occur twice.
QUESTIONS = create_questions([5, 6, 12, 26, 27, 29, 29, 31, 32, 33, 34, 60, 60, 120])
ONE_PROMPT = create_batch(QUESTIONS[:1] * 3)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("phi3", {"sliding_window": THRESHOLD}),
        ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": THRESHOLD}),
        ("llama", {"rope_parameters": LONGROPE}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 8.0}, "max_position_embeddings": THRESHOLD}),
        ("qwen2", {"rope_parameters": YARN}),
        ("gemma2", {"sliding_window": THRESHOLD, "attn_logit_softcapping": 2.0, "tie_word_embeddings": False}),
        ("gpt_neo", {"window_size": THRESHOLD, "num_layers": 2, "attention_types": [[["global", "local"], 1]]}),
    ],
    ids=["sliding_window", "phi3_longrope", "llama_longrope", "dynamic", "yarn", "alternating_layers", "local_layers"],
)
def test_lengths_that_the_sample_lacks_equal_generate(model_type, options, tiny, serve, one_at_a_time):
    source = tiny(model_type, head_dim=16, **options)
    expected = one_at_a_time(source, PREFIXED, QUESTIONS)
    build, model = serve(source, PREFIXED, sample=ONE_PROMPT)
    assert (build.engine, build.batch_rows) == ("transformers", 64)
    assert {THRESHOLD - 1, THRESHOLD + 2} <= set(build.details["probe_lengths"])
    assert score_questions(model, QUESTIONS) == expected
    for index in (-1, -2, 9, 5):  # Each of these batches follows a longer one.
        assert score_questions(model, [QUESTIONS[index]]) == [expected[index]]


def test_probes_find_a_difference_that_the_allowlist_and_the_sample_miss(tiny, serve, monkeypatch):
    monkeypatch.setattr(vetting, "find_unsupported_options", lambda model: [])
    source = tiny("qwen2", head_dim=16, use_sliding_window=True, sliding_window=200, max_window_layers=0)
    build, _ = serve(source, PREFIXED, sample=ONE_PROMPT)
    assert build.engine == "transformers"
    assert "differs from transformers on a probe of 199 tokens" in build.details["note"]


def test_the_longest_sampled_prompt_is_probed(qwen3, serve):
    build, _ = serve(qwen3, PREFIXED, sample=create_batch(create_questions([*range(5, 70), 173])))
    assert 173 in build.details["probe_lengths"]


@pytest.mark.parametrize("weight", [1.0, 0.01], ids=["changes_tokens", "changes_only_scores"])
def test_one_prompt_is_enough_to_find_that_padding_matters(weight, tiny, serve, one_at_a_time, monkeypatch):
    initialize = TransformersEngine.__init__

    def add_padding_to_logits(module, args, kwargs, output):
        if (mask := kwargs.get("attention_mask")) is not None and mask.ndim == 2:
            output.logits[..., 7] += weight * (mask == 0).sum(-1, keepdim=True)

    def initialize_with_hook(engine, model, **options):
        model.register_forward_hook(add_padding_to_logits, with_kwargs=True)
        initialize(engine, model, **options)

    monkeypatch.setattr(TransformersEngine, "__init__", initialize_with_hook)
    source = tiny("olmo2", max_position_embeddings=128)
    build, model = serve(source, PREFIXED, batch_size=16, sample=ONE_PROMPT)
    assert build.batch_rows == 1
    assert "Padding changes" in build.details["note"]
    assert score_questions(model, QUESTIONS) == one_at_a_time(source, PREFIXED, QUESTIONS)


def test_int8_is_not_checked_against_max_error_on_one_prompt(qwen3, serve):
    build, _ = serve(qwen3, PREFIXED, sample=ONE_PROMPT, precision="int8", max_error=0.99)
    assert build.engine == "ctranslate2"
    assert "the sample has 1" in build.details["note"]


@pytest.mark.parametrize(
    ("options", "batch_rows"),
    [
        ({"repetition_penalty": 3.0}, 64),
        ({"no_repeat_ngram_size": 1}, 1),
        ({"min_length": 30, "suppress_tokens": list(range(150, 300))}, 1),
    ],
)
def test_options_that_change_greedy_decoding_apply(options, batch_rows, version, serve, one_at_a_time):
    unchanged = one_at_a_time(version, PREFIXED, QUESTIONS)
    edit_json(version / "generation_config.json", **options)
    expected = one_at_a_time(version, PREFIXED, QUESTIONS)
    assert expected != unchanged
    build, model = serve(version, PREFIXED, batch_size=16, sample=ONE_PROMPT)
    assert (build.engine, build.batch_rows) == ("transformers", batch_rows)
    assert next(iter(options)) in build.details["note"]
    assert score_questions(model, QUESTIONS) == expected


def test_without_end_tokens_the_tokenizer_s_eos_ends_nothing(version, serve):
    force_token(version, QUESTIONS[0], "<|im_end|>")
    edit_json(version / "generation_config.json", eos_token_id=None)
    build, model = serve(version, PREFIXED, sample=create_batch(QUESTIONS[1:2]))
    assert build.engine == "ctranslate2"
    assert score_questions(model, QUESTIONS[:1])[0]["completion_tokens"] == PREFIXED.max_new_tokens

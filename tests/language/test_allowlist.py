"""Each allowlist entry has a case in which CTranslate2's scores equal transformers', at short and long lengths."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from model_registry.language import reference
from model_registry.language.allowlist import (
    ALLOWLIST,
    ANY_VALUE,
    INERT_OPTIONS,
    find_unsupported_options,
    list_options,
)
from model_registry.language.conversion import convert
from model_registry.language.ctranslate2_engine import CTranslate2Engine
from model_registry.language.engine import Ending
from tests.language.helpers import PREFIXED, create_batch, create_questions, edit_json, score_questions

CONTEXT_LENGTH = 1100
NEW_TOKEN_COUNT = 4
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 2.0,
    "high_freq_factor": 8.0,
    "original_max_position_embeddings": 128,
}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 8,
    "long_factor": [9.0] * 8,
    "original_max_position_embeddings": 128,
}
INERT_VALUES = {
    **dict.fromkeys(("attention_dropout", "resid_pdrop", "embd_pdrop", "attn_pdrop", "summary_first_dropout"), 0.5),
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id", "pretraining_tp", "n_ctx", "n_special"), 2),
    **dict.fromkeys(("use_cache", "summary_use_proj", "summary_proj_to_labels"), False),
    **dict.fromkeys(("gradient_checkpointing", "predict_special_tokens", "is_llama_config", "rope_interleaved"), True),
    **dict.fromkeys(("use_mrope", "unsloth_fixed"), True),
    "initializer_range": 0.2,
    "summary_type": "mean",
    "summary_activation": "tanh",
    "task_specific_params": {"text-generation": {"do_sample": True}},
    "_num_labels": 1,
    "transformers.js_config": {"dtype": "q4"},
    "unsloth_version": "2026.1",
}
SHAPE = {
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": CONTEXT_LENGTH,
    "tie_word_embeddings": False,
}
VARIANT = {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 0.01, "rope_theta": 1e6}
CASES = [
    ("llama", {"max_position_embeddings": 4200}),
    ("llama", VARIANT | {"attention_bias": True, "mlp_bias": True}),
    ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}, "num_key_value_heads": 1}),
    ("llama", {"rope_parameters": LLAMA3_ROPE}),
    ("mistral", {"sliding_window": None}),
    ("mistral", VARIANT | {"sliding_window": None, "head_dim": 32}),
    ("qwen2", {}),
    ("qwen2", VARIANT | {"head_dim": 32, "sliding_window": 8, "max_window_layers": 1}),
    ("qwen3", {}),
    ("qwen3", VARIANT | {"head_dim": 32, "attention_bias": True, "max_window_layers": 1}),
    ("phi3", {"original_max_position_embeddings": CONTEXT_LENGTH}),
    ("phi3", VARIANT),
    ("gemma", {}),
    ("gemma", VARIANT | {"head_dim": 32, "rope_theta": 1e4}),
    ("gpt2", {"tie_word_embeddings": True}),
    ("gpt2", {"activation_function": "gelu", "n_inner": 96, "head_dim": 32}),
    ("gpt2", {"activation_function": "relu"}),
]


def create_config(model_type, options):
    return transformers.AutoConfig.for_model(model_type, **SHAPE | INERT_VALUES | options)


@pytest.mark.parametrize("model_type", ALLOWLIST)
def test_every_entry_has_a_case(model_type):
    default_options = list_options(transformers.AutoConfig.for_model(model_type))
    configs = [create_config(model_type, options) for case_type, options in CASES if case_type == model_type]
    tested_options = [option for config in configs for option in list_options(config)]
    for name, allowed_values in ALLOWLIST[model_type].items():
        tested_values = [value for tested_name, value in tested_options if tested_name == name]
        if allowed_values is ANY_VALUE:
            assert any((name, value) not in default_options for value in tested_values), name
        else:
            assert set(allowed_values) <= set(tested_values), name
    assert set(INERT_OPTIONS) == INERT_VALUES.keys()


@pytest.mark.parametrize(("model_type", "options"), CASES)
@torch.no_grad()
def test_scores_equal_those_of_transformers(model_type, options, qwen3, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(create_config(model_type, options)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Biases and norms start as constants, which would hide a converter that drops them.
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "source")
    assert find_unsupported_options(reference.read_model(tmp_path / "source")) == []
    tokenizer = Tokenizer.from_file(str(qwen3 / "tokenizer.json"))
    convert(tmp_path / "source", tmp_path / "converted", tokenizer, SHAPE["vocab_size"])
    engine = CTranslate2Engine(tmp_path / "converted", tokenizer, threads=1, int8=False)

    generator = random.Random(0)
    max_length = model.config.max_position_embeddings - NEW_TOKEN_COUNT
    batches = [(0, (1, 2, 9)), (3, (4, 5, 126, 140)), (3, (max_length - 9, max_length))]
    if max_length > 2048:
        batches.append((0, (2046,)))  # This completion crosses a common default context length.
    for shared, lengths in batches:
        prefix = generator.choices(range(256), k=shared)
        prompts = [prefix + generator.choices(range(256), k=length - shared) for length in lengths]
        completions = engine.generate(prompts, shared, Ending(NEW_TOKEN_COUNT, (), None), return_scores=True)
        for prompt, (tokens, scores) in zip(prompts, completions, strict=True):
            expected = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].numpy()
            assert tokens == expected.argmax(-1).tolist()
            assert len(tokens) == NEW_TOKEN_COUNT
            np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-4 * np.ptp(expected))


@pytest.mark.parametrize(
    ("model_type", "options", "expected"),
    [
        ("olmo2", {}, "model_type='olmo2'"),
        ("gemma2", {}, "model_type='gemma2'"),
        ("mistral", {"sliding_window": 512}, "sliding_window=512"),
        ("llama", {"sliding_window": 512}, "sliding_window=512"),
        ("qwen3", {"use_sliding_window": True, "max_window_layers": 1}, "layer_types='sliding_attention'"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rope_parameters.rope_type='dynamic'"),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "rope_parameters.rope_type='yarn'"),
        ("qwen2", {"rope_parameters": LLAMA3_ROPE}, "rope_parameters.rope_type='llama3'"),
        ("phi3", {"rope_parameters": LONGROPE}, "rope_parameters.rope_type='longrope'"),
        ("phi3", {"partial_rotary_factor": 0.5}, "rope_parameters.partial_rotary_factor=0.5"),
        ("phi3", {"original_max_position_embeddings": 128}, "original_max_position_embeddings=128"),
        ("gemma", {"rope_theta": 1e6}, "rope_parameters.rope_theta=1000000.0"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ("llama", {"head_dim": 32}, "head_dim=32"),
        ("llama", {"future_option": 3}, "future_option=3"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx=True"),
        ("gpt2", {"layer_norm_epsilon": 1e-3}, "layer_norm_epsilon=0.001"),
    ],
)
def test_an_option_outside_the_allowlist_is_named(model_type, options, expected):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(create_config(model_type, options))
    assert expected in find_unsupported_options(model)


def test_a_gap_in_the_token_ids_does_not_shift_the_vocabulary(version, serve, one_at_a_time):
    model_json = json.loads((version / "tokenizer.json").read_text())["model"]
    model_json["vocab"]["!"] = len(Tokenizer.from_file(str(version / "tokenizer.json")).get_vocab()) + 6
    edit_json(version / "tokenizer.json", model=model_json)
    questions = create_questions([5, 9, 30])
    build, model = serve(version, PREFIXED, sample=create_batch(questions[:1]))
    assert build.engine == "ctranslate2"
    assert score_questions(model, questions) == one_at_a_time(version, PREFIXED, questions)

"""Greedy decoding as transformers defines it: `generate(do_sample=False, num_beams=1)`."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from model_registry.language.lengths import reset_dynamic_rope
from model_registry.language.prompts import Tokens
from model_registry.model import Refused

REPETITION_PENALTY = "repetition_penalty"
# The generation config's options that change the scores from which greedy decoding chooses, with neutral values.
_NEUTRAL_VALUES: dict[str, Any] = {
    REPETITION_PENALTY: 1,
    "encoder_repetition_penalty": 1,
    "guidance_scale": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
}


def get_score_options(generation_config: Any) -> dict[str, Any]:
    """Return the options of `generation_config` that can change which token greedy decoding chooses."""
    options = {name: getattr(generation_config, name) for name in _NEUTRAL_VALUES}
    return {name: value for name, value in options.items() if value not in (None, _NEUTRAL_VALUES[name])}


def list_end_tokens(eos_token_id: int | Sequence[int] | None) -> list[int]:
    return [eos_token_id] if isinstance(eos_token_id, int) else list(eos_token_id or ())


def create_greedy_config(generation_config: Any) -> Any:
    """Return `generation_config` without its options for sampling, beam search, the cache and the maximum length."""
    if generation_config.token_healing:
        raise Refused("token_healing in generation_config.json is not supported. Remove it and publish again.")
    stop_strings = generation_config.stop_strings
    return GenerationConfig(
        eos_token_id=generation_config.eos_token_id,
        stop_strings=[stop_strings] if isinstance(stop_strings, str) else stop_strings,
        **get_score_options(generation_config),
    )


@torch.inference_mode()
def generate_greedy(model: Any, tokens: list[Tokens], mask: list[list[int]], **options: Any) -> Any:
    """Call `generate` on a model from `reference.read_model`. No earlier call affects the result."""
    reset_dynamic_rope(model)
    return model.generate(
        input_ids=torch.tensor(tokens, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        do_sample=False,
        use_cache=True,
        pad_token_id=0,  # Only finished rows receive it.
        stop_strings=None,  # The caller's stopping criteria apply them.
        return_dict_in_generate=True,
        **options,
    )

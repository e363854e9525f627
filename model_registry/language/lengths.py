"""The sequence lengths at which a model's computation changes, read from its config."""

from typing import Any

import torch

SLIDING_WINDOW = "sliding_window"
_THRESHOLD_OPTIONS = (
    *(SLIDING_WINDOW, "sliding_window_size", "window_size", "attention_window_size", "keep_window_size"),
    *("local_attention", "local_attention_window_len", "attention_chunk_size", "block_size"),
    *("index_topk", "index_block_size", "index_num_local_tokens"),
    *("original_max_position_embeddings", "floor_scale", "log_scaling_n_floor"),
)


def get_context_length(model: Any) -> int | None:
    """Return the maximum token count of a prompt with its completion, or None if the model has no limit."""
    config = model.config.get_text_config()
    length = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    # Dynamic NTK scaling starts at max_position_embeddings, and extends the context by its factor.
    factor = max((rope.get("factor") or 1 for rope in _list_dynamic_ropes(config)), default=1)
    return int(length * factor) if length and length > 0 else None


def find_length_thresholds(model: Any) -> dict[str, int]:
    """Return, by option name, each token count within the context above which attention or positions change."""
    config = model.config.get_text_config()
    options = {name: getattr(config, name, None) for name in _THRESHOLD_OPTIONS}
    for index, rope in enumerate(_list_ropes(config)):
        options[f"rope_parameters[{index}]"] = rope.get("original_max_position_embeddings")
    if _list_dynamic_ropes(config):
        options["max_position_embeddings"] = config.max_position_embeddings
    context_length = get_context_length(model) or float("inf")
    return {name: value for name, value in options.items() if type(value) is int and 0 < value < context_length}


def get_max_padded_length(model: Any) -> float:
    """Return the maximum token count, with the completion, at which rows of different lengths may share a batch.

    Above a threshold, transformers applies the longest row's rope frequencies to all rows, or counts the padding
    as positions. The exception is `sliding_window`, whose mask is right if the padding comes first.
    """
    thresholds = find_length_thresholds(model)
    return min((length for name, length in thresholds.items() if name != SLIDING_WINDOW), default=float("inf"))


def reset_dynamic_rope(model: Any) -> None:
    """Dynamic NTK scaling keeps the frequencies of the longest sequence so far, until it sees a short one."""
    if _list_dynamic_ropes(model.config.get_text_config()):
        model(torch.zeros((1, 1), dtype=torch.long, device=model.device), use_cache=False)


def _list_ropes(config: Any) -> list[dict[str, Any]]:
    """`rope_parameters` is one dictionary, or has one for each layer type."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [value for value in parameters.values() if isinstance(value, dict)] or [parameters]


def _list_dynamic_ropes(config: Any) -> list[dict[str, Any]]:
    return [rope for rope in _list_ropes(config) if "dynamic" in str(rope.get("rope_type"))]

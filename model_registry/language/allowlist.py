"""The architectures and options that CTranslate2 computes as transformers does, at every length.

Its converters drop options that they do not know, such as a sliding window, and a sample need not show the effect.
Each entry has a case in tests/language/test_allowlist.py.
"""

from typing import Any

from transformers import PreTrainedConfig

from model_registry.language.decoding import get_score_options

ANY_VALUE = None
Options = dict[str, tuple[Any, ...] | None]
"""The allowed values of each option, or ANY_VALUE. An option that is absent here must be unset."""

_SHAPE: Options = dict.fromkeys(
    (
        *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
        *("num_key_value_heads", "max_position_embeddings", "tie_word_embeddings"),
    ),
    ANY_VALUE,
)
_LLAMA_FAMILY: Options = _SHAPE | {
    "hidden_act": ("silu",),
    "rms_norm_eps": ANY_VALUE,
    "rope_parameters.rope_type": ("default",),
    "rope_parameters.rope_theta": ANY_VALUE,
}
_QWEN: Options = _LLAMA_FAMILY | {
    "head_dim": ANY_VALUE,
    "use_sliding_window": (False,),
    "max_window_layers": ANY_VALUE,
    "layer_types": ("full_attention",),
}
ALLOWLIST: dict[str, Options] = {
    "llama": _LLAMA_FAMILY
    | {
        "attention_bias": (False, True),
        "mlp_bias": (False, True),
        "rope_parameters.rope_type": ("default", "linear", "llama3"),
        "rope_parameters.factor": ANY_VALUE,
        "rope_parameters.low_freq_factor": ANY_VALUE,
        "rope_parameters.high_freq_factor": ANY_VALUE,
        "rope_parameters.original_max_position_embeddings": ANY_VALUE,
    },
    "mistral": _LLAMA_FAMILY | {"head_dim": ANY_VALUE},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"attention_bias": (False, True)},
    "phi3": _LLAMA_FAMILY | {"rope_parameters.partial_rotary_factor": (1.0,)},
    "gemma": _LLAMA_FAMILY
    | {
        "hidden_act": ("gelu_pytorch_tanh",),
        "head_dim": ANY_VALUE,
        "attention_bias": (False,),
        "rope_parameters.rope_theta": (10_000,),
    },
    "gpt2": {
        **dict.fromkeys(("vocab_size", "n_positions", "n_embd", "n_inner", "n_layer", "n_head"), ANY_VALUE),
        **dict.fromkeys(("intermediate_size", "num_key_value_heads", "head_dim", "tie_word_embeddings"), ANY_VALUE),
        "activation_function": ("gelu_new", "gelu", "relu"),
        "layer_norm_epsilon": (1e-5,),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "reorder_and_upcast_attn": (False,),
        "add_cross_attention": (False,),
    },
}

INERT_OPTIONS = (
    *("initializer_range", "use_cache", "bos_token_id", "eos_token_id", "pad_token_id", "pretraining_tp"),
    *("attention_dropout", "resid_pdrop", "embd_pdrop", "attn_pdrop", "gradient_checkpointing"),
    *("summary_type", "summary_use_proj", "summary_activation", "summary_proj_to_labels", "summary_first_dropout"),
    *("n_ctx", "n_special", "predict_special_tokens", "task_specific_params", "_num_labels"),
    *("is_llama_config", "rope_interleaved", "use_mrope", "transformers.js_config", "unsloth_version", "unsloth_fixed"),
)
"""Options for training, for other heads or for other tools, which inference in these architectures ignores."""


def find_unsupported_options(model: Any) -> list[str]:
    """Return `name=value` for each option of `model` that keeps CTranslate2 from serving it."""
    allowed_options = ALLOWLIST.get(model.config.model_type)
    if allowed_options is None:
        return [f"model_type={model.config.model_type!r}"]
    # CTranslate2's own penalties ignore the prompt's tokens, which transformers' count.
    unsupported = list(get_score_options(model.generation_config).items())
    for name, value in list_options(model.config):
        if name in allowed_options:
            allowed_values = allowed_options[name]
            is_allowed = allowed_values is ANY_VALUE or value in allowed_values
        else:
            is_allowed = value is None or name in INERT_OPTIONS
        if not is_allowed:
            unsupported.append((name, value))
    return list(dict.fromkeys(f"{name}={value!r:.40}" for name, value in unsupported))


def list_options(config: Any) -> list[tuple[str, Any]]:
    """Return the architecture's options as (name, value), with one pair for each rope parameter and layer type.

    Options that only repeat what the others imply are omitted.
    """
    common_names = PreTrainedConfig().to_dict()
    options = {name: value for name, value in config.to_dict().items() if name not in common_names}
    if options.get("head_dim") == config.hidden_size // config.num_attention_heads:
        del options["head_dim"]
    if (options.get("original_max_position_embeddings") or 0) >= config.max_position_embeddings:
        del options["original_max_position_embeddings"]
    rope = dict(options.pop("rope_parameters", None) or {})
    if rope.get("type") == rope.get("rope_type"):
        rope.pop("type", None)  # The former name of rope_type.
    layer_types = options.pop("layer_types", None) or ()
    return [
        *options.items(),
        *((f"rope_parameters.{name}", value) for name, value in rope.items()),
        *(("layer_types", layer_type) for layer_type in layer_types),
    ]

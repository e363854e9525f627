"""Merges a LoRA adapter into its base model."""

from pathlib import Path
from typing import Any

import peft
import torch
from safetensors import safe_open

from model_registry.language.checkpoint import ADAPTER_CONFIG, read_json
from model_registry.model import Refused


def apply_adapter(model: Any, adapter: Path, tokenizer: Any) -> Any:
    """Return the PEFT model of `adapter` over `model`, whose embeddings are resized for the adapter's added tokens."""
    method = read_json(adapter / ADAPTER_CONFIG).get("peft_type")
    if method != "LORA":
        raise Refused(f"The adapter is of type {method}, not LoRA. Merge it yourself, and publish the checkpoint.")
    # PEFT would look for a missing file on the hub, so it is opened here first.
    with safe_open(adapter / "adapter_model.safetensors", "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (it is not a mapping)
    _resize_embeddings(model, _get_vocabulary_size(model, shapes, tokenizer))
    adapted = peft.PeftModel.from_pretrained(model, str(adapter), torch_device="cpu").eval()
    required_names = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
    accepted_names = peft.get_peft_model_state_dict(adapted, save_embedding_layers=True).keys()
    if mismatched_names := (required_names - shapes.keys()) | (shapes.keys() - accepted_names):
        # PEFT only warns of this, and the base would then answer as if it were fine-tuned.
        raise Refused(f"The adapter does not fit its base model, at {min(mismatched_names)}. Check base under [model].")
    return adapted


@torch.no_grad()
def merge_adapter(adapted: Any) -> Any:
    """Return a plain transformers model that computes the same logits as `adapted`."""
    vocabulary_size = adapted.config.get_text_config().vocab_size
    # Added tokens are the last ones.
    probe = torch.tensor([[*range(4), *range(vocabulary_size - 4, vocabulary_size)]])
    expected_logits = adapted(input_ids=probe).logits
    # An update of one of two tied matrices must not change the other.
    head = adapted.get_output_embeddings()
    for module in head.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight = torch.nn.Parameter(module.weight.clone())
    merged = adapted.merge_and_unload()
    _update_weight_tying(merged)
    if not torch.allclose(merged(input_ids=probe).logits, expected_logits, atol=1e-2, rtol=1e-3):
        raise Refused("Merging the adapter changes its logits. Merge it yourself, and publish the checkpoint.")
    return merged


def _get_vocabulary_size(model: Any, shapes: dict[str, list[int]], tokenizer: Any) -> int:
    """Return the row count of the embeddings with which the adapter was trained."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    prefixes = tuple(f"base_model.model.{name}." for name, module in model.named_modules() if module in layers)
    for name, shape in shapes.items():
        if name.startswith(prefixes) and name.endswith(".weight") and "lora_" not in name:
            return shape[0]
    base_size = layers[0].num_embeddings
    has_only_added_tokens = tokenizer.vocab_size <= base_size
    return max(base_size, len(tokenizer)) if has_only_added_tokens else base_size


@torch.no_grad()
def _resize_embeddings(model: Any, vocabulary_size: int) -> None:
    """New rows are the mean of the old ones, as in transformers, but without its noise, so that loads are equal."""
    base_size = model.get_input_embeddings().num_embeddings
    if vocabulary_size == base_size:
        return
    model.resize_token_embeddings(vocabulary_size, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for parameter in layer.parameters():
            parameter[base_size:] = parameter[:base_size].mean(0)


def _update_weight_tying(model: Any) -> None:
    """Share the embeddings with the head if they are still equal, and else record that they are no longer tied."""
    if not getattr(model.config, "tie_word_embeddings", False):
        return
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if torch.equal(embeddings.weight, head.weight):
        head.weight = embeddings.weight
    else:
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False

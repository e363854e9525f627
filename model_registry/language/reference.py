"""A version as transformers sees it: float32, with its adapter merged. The engines are judged against this."""

import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from model_registry.failures import translate_load_errors
from model_registry.language import checkpoint
from model_registry.language.chat import RENDER_OPTIONS, compile_chat_template
from model_registry.language.checkpoint import (
    ADAPTER_CONFIG,
    BASE,
    CHAT_TEMPLATE,
    CONFIG,
    GENERATION_CONFIG,
    PROMPT,
    TOKENIZER_CONFIG,
    NotCausalError,
    check_safe,
    list_files,
    read_json,
)
from model_registry.language.decoding import create_greedy_config, list_end_tokens
from model_registry.language.lengths import get_context_length
from model_registry.language.prompts import ChatTemplate, Conventions
from model_registry.language.settings import parse_template
from model_registry.model import Inconclusive, Refused

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_TASK_HEADS = ("score", "classifier", "qa_outputs")


def is_adapter(source: Path) -> bool:
    return (source / ADAPTER_CONFIG).exists()


def base_of(source: Path) -> Path:
    return source / BASE if is_adapter(source) else source


def read_model(source: Path, device: str = "cpu") -> Any:
    transformers.logging.disable_progress_bar()
    base = base_of(source)
    check_safe(source, "The version")
    if not (base / CONFIG).exists():
        raise Refused(f"The adapter has no base model under {BASE}/. Publish it with `hourscore model publish`.")
    check_safe(base, "The base model")
    model = _read_checkpoint(base)
    if is_adapter(source):
        from model_registry.language.adapters import apply_adapter, merge_adapter

        tokenizer = read_tokenizer(source)
        with translate_load_errors("adapter"):
            adapted = apply_adapter(model, source, tokenizer)
            _check_finite(adapted)
            model = merge_adapter(adapted)
            model.generation_config = _read_adapter_generation_config(source, model.generation_config, tokenizer)
    with translate_load_errors(GENERATION_CONFIG):
        model.generation_config = create_greedy_config(model.generation_config)
    try:
        return model.to(device).eval()
    except torch.OutOfMemoryError as error:
        raise Inconclusive(f"The model does not fit in the free memory of {device}. Use a larger GPU.") from error


def read_tokenizer(source: Path) -> Any:
    """An adapter's own tokenizer wins over its base's. So do its settings and chat template, if it has only those."""
    if _has_vocabulary(source):
        return _load_tokenizer(source)
    base = base_of(source)
    if not _has_vocabulary(base):
        raise Refused("The version has no tokenizer. Save it beside the weights, with tokenizer.save_pretrained().")
    files = {name: base / name for name in list_files(base, (CONFIG, *checkpoint.TOKENIZER_PATTERNS))}
    if read_json(source / TOKENIZER_CONFIG).get("chat_template"):
        files.pop(CHAT_TEMPLATE, None)  # transformers would prefer the file to that key.
    files |= {name: source / name for name in list_files(source, checkpoint.TOKENIZER_PATTERNS)}
    with tempfile.TemporaryDirectory() as directory:
        for name, file in files.items():
            Path(directory, name).parent.mkdir(exist_ok=True)
            Path(directory, name).symlink_to(file.absolute())
        return _load_tokenizer(Path(directory))


def read_conventions(source: Path, model: Any, tokenizer: Any) -> Conventions:
    known = model.get_input_embeddings().num_embeddings
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    if max(set(tokenizer.get_vocab().values()) - special) >= known:
        raise Refused(f"The tokenizer has {len(tokenizer)} tokens, but the model only {known}. Save the two together.")
    return Conventions(
        prompt=_own_prompt(source),
        chat=_read_chat_template(tokenizer) if tokenizer.chat_template else None,
        markers=tuple(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if not token.special
            and re.fullmatch(r"<.+>|\[.+\]", token.content)
            and token.content in str(tokenizer.chat_template)
        ),
        end_tokens=tuple(list_end_tokens(model.generation_config.eos_token_id)),
        stop_strings=tuple(model.generation_config.stop_strings or ()),
        context_tokens=get_context_length(model),
        cleans_up_spaces=_cleans_up_spaces(tokenizer),
    )


def _read_checkpoint(directory: Path) -> Any:
    with translate_load_errors(CONFIG):
        config = transformers.AutoConfig.from_pretrained(directory, **_LOCAL)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        description = "an encoder-decoder model" if config.is_encoder_decoder else "an encoder or a non-text model"
        raise NotCausalError("The checkpoint", f"{description} (model_type={config.model_type})")
    with translate_load_errors("weights"):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            directory, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **_LOCAL
        )
    model, loading_info = loaded
    if head_weights := [name for name in loading_info["unexpected_keys"] if name.split(".")[0] in _TASK_HEADS]:
        raise NotCausalError("The checkpoint", f"a classifier or a reward model (it has {min(head_weights)})")
    _check_finite(model)
    _check_causal_attention(model)
    if missing_weights := loading_info["missing_keys"]:
        # transformers would fill them with random numbers and carry on.
        raise Refused(f"The checkpoint lacks weights, such as {min(missing_weights)}. Save the whole model.")
    return model


def _check_causal_attention(model: Any) -> None:
    """Refuse a model whose logits at a position depend on later tokens."""
    with translate_load_errors("model"), torch.no_grad():
        first, second = (model(torch.tensor([[3, 4, *suffix]])).logits[0, :2] for suffix in ([5, 6], [7, 8]))
    if (first - second).abs().max() > 1e-4 * (first.max() - first.min()):
        description = f"an encoder with bidirectional attention (model_type={model.config.model_type})"
        raise NotCausalError("The checkpoint", description)


def _check_finite(model: Any) -> None:
    for name, weights in model.named_parameters():
        if not weights.sum().isfinite():
            raise Refused(f"The weights {name} hold NaN or infinity. Check whether the training diverged.")


def _read_adapter_generation_config(adapter: Path, base_config: Any, tokenizer: Any) -> Any:
    """The adapter's own file wins. If that names no end token, a new EOS token of the adapter joins the base's."""
    has_own_config = (adapter / GENERATION_CONFIG).exists()
    config = transformers.GenerationConfig.from_pretrained(adapter, **_LOCAL) if has_own_config else base_config
    if has_own_config and config.eos_token_id is not None:
        return config
    end_tokens = list_end_tokens(base_config.eos_token_id)
    end_tokens += list_end_tokens(read_json(adapter / CONFIG).get("eos_token_id"))
    if tokenizer.eos_token_id not in (None, *end_tokens):
        base = base_of(adapter)
        if not _has_vocabulary(base) or tokenizer.eos_token != _load_tokenizer(base).eos_token:
            end_tokens.append(tokenizer.eos_token_id)
    config.eos_token_id = list(dict.fromkeys(end_tokens)) or None
    return config


def _has_vocabulary(directory: Path) -> bool:
    return bool(list_files(directory, checkpoint.VOCABULARY_PATTERNS))


def _load_tokenizer(directory: Path) -> Any:
    with translate_load_errors("tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **_LOCAL)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Refused("The version's tokenizer has no fast form. Save it with a tokenizer.json.")
    return tokenizer


def _cleans_up_spaces(tokenizer: Any) -> bool:
    """Return whether `decode` removes spaces before punctuation, which depends on the tokenizer's type as well."""
    tokens = tokenizer.encode("a , b . c ? d !", add_special_tokens=False)
    return tokenizer.decode(tokens) != tokenizer.decode(tokens, clean_up_tokenization_spaces=False)


def _own_prompt(source: Path) -> str | None:
    if not (source / PROMPT).exists():
        return None
    with translate_load_errors(PROMPT):
        # Editors end a file with a newline, which would change what a model answers.
        prompt = (source / PROMPT).read_text(encoding="utf-8").removesuffix("\n")
        parse_template(prompt)
    return prompt


def _read_chat_template(tokenizer: Any) -> ChatTemplate:
    """Return the template, after checking that workers render it as transformers does."""
    message = ' A "two-line"\n<message>, é '
    with translate_load_errors("chat template"):
        template = ChatTemplate(source=tokenizer.get_chat_template(), variables=tokenizer.special_tokens_map)
        render = compile_chat_template(template.source, template.variables)
        # A template may write the time, so transformers renders it between two of these.
        rendered_before = render(message)
        chat = [{"role": "user", "content": message}]
        expected = tokenizer.apply_chat_template(chat, tokenize=False, **RENDER_OPTIONS)
        rendered_after = render(message)
    if expected not in (rendered_before, rendered_after):
        raise Refused(
            "The chat template does not render reproducibly outside transformers. "
            "Remove it from the version, and write its format into the prompt."
        )
    return template

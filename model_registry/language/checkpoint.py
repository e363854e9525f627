"""What a language model's version holds, and how it gets there from a folder or a hub.

A version is either a Hugging Face checkpoint, or a PEFT LoRA adapter with its base checkpoint under `base/`.
"""

import json
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import Any

from lakestore import HourscoreError
from model_registry.failures import raise_if_resource_error, translate_resource_errors
from model_registry.model import Refused

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
PROMPT = "prompt.txt"
BASE = "base"

VOCABULARY_PATTERNS = (
    *("tokenizer.json", "tokenizer.*.json", "vocab.json", "vocab.txt", "merges.txt"),
    *("*.model", "tokenizer.model.*", "tekken.json"),
)
TOKENIZER_PATTERNS = (
    *VOCABULARY_PATTERNS,
    *(TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json"),
    *(CHAT_TEMPLATE, "additional_chat_templates/*.jinja"),
)
_CHECKPOINT_PATTERNS = (
    *("*.safetensors", "*.safetensors.index.json"),
    *(CONFIG, "config.*.json", ADAPTER_CONFIG, GENERATION_CONFIG),
    *TOKENIZER_PATTERNS,
)
# An allowlist, so that pickles, Python files and a trainer's optimizer state are never even copied.
_COPIED_PATTERNS = (*_CHECKPOINT_PATTERNS, PROMPT, "*.json", "*.jinja")

# The names of transformers' classes that have a language-model head.
_GENERATOR_CLASS = re.compile(r"CausalLM|LMHead|ConditionalGeneration|DoubleHeads|Decoder$")
_TASK_BY_CLASS_SUFFIX = {
    "ForSequenceClassification": "a sequence classifier or a reward model",
    "ForTokenClassification": "a token classifier",
    "ForQuestionAnswering": "an extractive question-answering model",
    "ForMaskedLM": "an encoder with a masked-language-model head",
    "ForPreTraining": "an encoder with pretraining heads",
    "Model": "an encoder or a model without a language-model head",
}


class NotCausalError(Refused):
    """The checkpoint cannot generate text from a prompt."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(
            f"{name} is {description}, not a causal language model. Publish a decoder-only model that was saved from "
            "AutoModelForCausalLM, or export this one as a TensorFlow SavedModel."
        )


def is_checkpoint(names: Collection[str]) -> bool:
    """Whether a version with these relative file names is a language model."""
    return "saved_model.pb" not in names and (CONFIG in names or ADAPTER_CONFIG in names)


def affects_completions(name: str) -> bool:
    """Return whether the version's file with the relative `name` can affect its completions."""
    return name == PROMPT or _matches_any(name.removeprefix(f"{BASE}/"), _CHECKPOINT_PATTERNS)


def list_files(directory: Path, patterns: Collection[str]) -> set[str]:
    """Return the relative names of the files in `directory` that match one of `patterns`."""
    files = (file for pattern in patterns for file in directory.glob(pattern) if file.is_file())
    return {file.relative_to(directory).as_posix() for file in files}


def fetch(source: str, base: str | None, into: Path) -> Path:
    """Makes `into` a self-contained version from a folder or a hub name, and returns it."""
    directory = _locate(source)
    _copy(directory, into, source)
    if (into / ADAPTER_CONFIG).exists():
        if base is None and (directory / BASE / CONFIG).exists():
            base = str(directory / BASE)
        _fetch_base(read_json(into / ADAPTER_CONFIG), base, into / BASE)
    return into


def missing_base(
    names: Collection[str], read_adapter_config: Callable[[], bytes], base: str | None, into: Path
) -> Path | None:
    """For an adapter that came without its base, fills `into` with the files to seal under `base/`."""
    if ADAPTER_CONFIG not in names or f"{BASE}/{CONFIG}" in names:
        return None
    _fetch_base(_parse(read_adapter_config(), ADAPTER_CONFIG), base, into)
    return into


def check_safe(folder: Path, name: str) -> None:
    """Refuses a checkpoint or an adapter that could only be loaded by running code that came with it.

    Also refuses one whose configuration is damaged, or says that it is not a causal language model.
    """
    if not is_checkpoint([file.name for file in folder.iterdir()]):
        raise Refused(f"{name} has no {CONFIG} or {ADAPTER_CONFIG}. Save it with save_pretrained().")
    _check_causal_lm(folder, name)
    if not any(folder.glob("*.safetensors")):
        raise Refused(
            f"{name} has no .safetensors file. Pickled weights (.bin, .pt) can run code, so they are never loaded. "
            "Save it with save_pretrained() from a current transformers or PEFT."
        )
    # transformers would replace a damaged generation config with defaults.
    for file in (CONFIG, TOKENIZER_CONFIG, ADAPTER_CONFIG, GENERATION_CONFIG):
        for key, value in read_json(folder / file).items():
            # An attention implementation may name a repository of kernels on the hub.
            if key == "auto_map" or ("_implementation" in key and "/" in str(value)):
                raise Refused(
                    f"{name} asks for code of its own ('{key}' in {file}), which is never run. "
                    "Use an architecture that transformers has built in, and remove that key."
                )
    config = read_json(folder / CONFIG)
    if config.get("quantization_config"):
        raise Refused(f'{name} is quantized. Publish its float weights, and set precision = "int8" if you want it.')
    shards = read_json(folder / "model.safetensors.index.json").get("weight_map", {}).values()
    for shard in {*shards, config.get("transformers_weights", "model.safetensors")}:
        if not str(shard).endswith(".safetensors"):
            raise Refused(f"{name} keeps weights in {shard}, but only safetensors are loaded. Save it again.")
        if "/" in shard:
            raise Refused(f"{name} keeps weights in another directory ({shard}). Save it with save_pretrained().")


def read_json(file: Path) -> dict[str, Any]:
    """One of a checkpoint's settings files; empty if it is absent."""
    return _parse(file.read_bytes(), file.name) if file.exists() else {}


def _parse(content: bytes, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (TypeError, ValueError) as error:
        raise Refused(f"{name} is not a JSON object, so it is damaged or cut short. Save the model again.") from error


def _matches_any(name: str, patterns: Collection[str]) -> bool:
    return any(PurePosixPath(name).full_match(pattern) for pattern in patterns)


def _check_causal_lm(directory: Path, name: str) -> None:
    """AutoModelForCausalLM would load many other models, with the embeddings as their head."""
    config, adapter_config = read_json(directory / CONFIG), read_json(directory / ADAPTER_CONFIG)
    if (task_type := adapter_config.get("task_type")) not in (None, "CAUSAL_LM"):
        raise NotCausalError(name, f"an adapter with task_type={task_type}")
    if config.get("is_encoder_decoder"):
        raise NotCausalError(name, f"an encoder-decoder model (model_type={config.get('model_type')})")
    adapted_class = (adapter_config.get("auto_mapping") or {}).get("base_model_class")
    class_names = [adapted_class] if adapted_class else config.get("architectures") or []
    if class_names and not any(_GENERATOR_CLASS.search(class_name) for class_name in class_names):
        tasks = (task for suffix, task in _TASK_BY_CLASS_SUFFIX.items() if class_names[0].endswith(suffix))
        raise NotCausalError(name, f"{next(tasks, 'a model for another task')} ({class_names[0]})")


def _fetch_base(adapter_config: dict[str, Any], base: str | None, output_directory: Path) -> None:
    """Copy `base`, or else the base that the adapter names. The adapter's revision applies to the latter only."""
    named_base = adapter_config.get("base_model_name_or_path")
    base = base or named_base
    if not base:
        raise Refused("The adapter does not name its base model. Set base under [model] in the pipeline file.")
    revision = adapter_config.get("revision") if base == named_base else None
    _copy(_locate(base, revision), output_directory, base)


def _locate(source: str, revision: str | None = None) -> Path:
    if Path(source).is_dir():
        return Path(source)
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise HourscoreError(f"Fetching {source} needs the llm extra: pip install '.[llm]' in a clone") from error
    # The hub's `*` also matches `/`, so files in subdirectories need patterns of their own to be excluded.
    ignore_patterns = ["*/*.safetensors", "*/*.json", "*/*.model"]
    try:
        return Path(
            snapshot_download(
                source, revision=revision, allow_patterns=list(_COPIED_PATTERNS), ignore_patterns=ignore_patterns
            )
        )
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise_if_resource_error(error, f"downloading {source}")
        cause = str(error).strip().partition("\n")[0]
        raise HourscoreError(
            f"{source} is not a folder, and fetching {f'its revision {revision}' if revision else 'it'} from the "
            f"Hugging Face hub failed ({cause}). Check the name and HF_TOKEN, or download it and give its folder."
        ) from error


def _copy(directory: Path, output_directory: Path, name: str) -> None:
    check_safe(directory, name)
    with translate_resource_errors(f"copying {name} to {output_directory}"):
        for file_name in list_files(directory, _COPIED_PATTERNS):
            (output_directory / file_name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(directory / file_name, output_directory / file_name)

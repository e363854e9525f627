"""Tiny random checkpoints, and transformers' own answers to compare with."""

import copy
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

from model_registry.language import kind
from model_registry.language.settings import GenerateSettings
from model_registry.model import Build, Model

CHAT_TEMPLATE = (
    "<|im_start|>system\nAnswer briefly.<|im_end|>\n<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n"
    "<|im_start|>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
TEXT = "Why does the tide turn twice a day, and which of these harbours is the deepest one? Answer briefly."
WORDS = TEXT.split()


@pytest.fixture(scope="session", autouse=True)
def _one_torch_thread() -> Iterator[None]:
    """On models this small, threads only wait for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def questions() -> list[str]:
    """Distinct and of mixed length. Some merge with the template's last token."""
    return [" ".join(WORDS[i % 5 : i % 5 + 1 + i * 7 % 13]) + f" {i}" for i in range(20)] + ["\n\nWhy?", " é☃", "?"]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """Saves a random checkpoint of an architecture, with a tokenizer like Qwen3's."""
    import torch
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    def save(model_type: str = "qwen3", **config: Any) -> Path:
        folder = tmp_path_factory.mktemp(model_type)
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator([TEXT, "Q:\n\n\n"], min_frequency=1)
        trained.add_special_tokens(["<|im_start|>", "<|im_end|>"])
        trained.add_tokens(["<think>", "</think>", "seawall"])
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="<|im_end|>")
        tokenizer.chat_template = CHAT_TEMPLATE
        tokenizer.save_pretrained(folder)
        shape = {
            "vocab_size": len(tokenizer) + 8,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "max_position_embeddings": 256,
            "initializer_range": 0.2,
            "bos_token_id": None,
            "pad_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
        }
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(model_type, **shape | config)
        )
        # Many end tokens make some answers end early. The sampling options must have no effect.
        model.generation_config = transformers.GenerationConfig(
            eos_token_id=[tokenizer.eos_token_id, *range(100, 115)], do_sample=True, top_k=20, temperature=2.0
        )
        model.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def qwen3(tiny: Callable[..., Path]) -> Path:
    return tiny()


@pytest.fixture
def version(qwen3: Path, tmp_path: Path) -> Path:
    """A copy that a test may damage."""
    return Path(shutil.copytree(qwen3, tmp_path / "version"))


@pytest.fixture(scope="session")
def serve(tmp_path_factory: pytest.TempPathFactory, questions: list[str]) -> Callable[..., tuple[Build, Model]]:
    """Vets a version and loads it as the pipeline does."""

    def vet_and_load(
        source: Path, settings: GenerateSettings, batch_size: int | None = None, threads: int = 1, **vetting: Any
    ) -> tuple[Build, Model]:
        built = tmp_path_factory.mktemp("built")
        sample = vetting.pop("sample", pa.record_batch({"question": questions}))
        build = kind.vet(source, built, sample, settings, threads=1, gpus=[], **vetting)
        build = Build.model_validate_json(build.model_dump_json())
        folder = built if any(built.iterdir()) else source
        precision = vetting.get("precision", "exact")
        return build, kind.load(
            folder, build, settings, threads=threads, gpus=[], batch_size=batch_size, precision=precision
        )

    return vet_and_load


@pytest.fixture(scope="session")
def one_at_a_time() -> Callable[..., list[dict[str, Any]]]:
    """The output rows according to transformers' `generate`, with none of the product's code."""
    import torch
    import transformers

    def generate(
        source: Path,
        settings: GenerateSettings,
        questions: list[str],
        adapter: Path | None = None,
        model: Any = None,
        **options: Any,
    ) -> list[dict[str, Any]]:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source)
        model = model or transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        ends = torch.tensor(options.get("eos_token_id", model.generation_config.eos_token_id)).flatten().tolist()
        if adapter:
            import peft

            model = peft.PeftModel.from_pretrained(model, adapter)
        rows = []
        for question in questions:
            prompt = str(settings.prompt).format(question=question)
            if settings.chat is False:
                tokens = tokenizer.encode(prompt)
            else:
                chat = [{"role": "user", "content": prompt}]
                tokens = tokenizer.apply_chat_template(
                    chat, add_generation_prompt=True, enable_thinking=False
                ).input_ids
            # Dynamic rope keeps state between calls.
            is_stateful = "dynamic" in str(getattr(model.config, "rope_parameters", None))
            answer = (
                (copy.deepcopy(model) if is_stateful else model)
                .generate(
                    input_ids=torch.tensor([tokens]),
                    attention_mask=torch.ones(1, len(tokens), dtype=torch.long),
                    max_new_tokens=settings.max_new_tokens,
                    do_sample=False,
                    **options,
                )[0, len(tokens) :]
                .tolist()
            )
            rows.append(
                {
                    "text": tokenizer.decode(answer, skip_special_tokens=True),
                    "finish_reason": "stop" if answer[-1] in ends else "length",
                    "prompt_tokens": len(tokens),
                    "completion_tokens": len(answer),
                }
            )
        return rows

    return generate

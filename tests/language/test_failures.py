"""Each failure names its real cause, and only the version's own refuses it."""

import errno
import shutil

import pytest
import torch
import transformers
from safetensors import SafetensorError

from model_registry.language import checkpoint, conversion, vetting
from model_registry.language.transformers_engine import TransformersEngine
from model_registry.model import Inconclusive, Refused
from model_registry.reasons import OUT_OF_MEMORY, count_causes
from tests.language.helpers import PREFIXED, create_batch, create_questions, edit_json, score_questions

SHAPE = {"vocab_size": 400, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN3_SHAPE = SHAPE | {"num_key_value_heads": 2, "intermediate_size": 32, "tie_word_embeddings": True}


@pytest.mark.parametrize(
    ("auto_class", "model_type", "has_architectures", "message"),
    [
        ("AutoModelForSequenceClassification", "qwen3", True, "sequence classifier or a reward model"),
        ("AutoModelForSequenceClassification", "qwen3", False, "classifier or a reward model .it has score.weight"),
        ("AutoModelForTokenClassification", "qwen3", True, "token classifier"),
        ("AutoModel", "qwen3", True, "without a language-model head .Qwen3Model"),
        ("AutoModelForMaskedLM", "bert", True, "encoder with a masked-language-model head"),
        ("AutoModelForMaskedLM", "bert", False, "encoder with bidirectional attention"),
        ("AutoModelForCausalLM", "bert", True, "encoder with bidirectional attention"),
        ("AutoModel", "distilbert", False, "encoder or a non-text model .model_type=distilbert"),
        ("AutoModelForSeq2SeqLM", "t5", True, "encoder-decoder model .model_type=t5"),
    ],
)
def test_a_model_that_is_not_causal_is_refused_by_name(
    auto_class, model_type, has_architectures, message, version, serve
):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **(QWEN3_SHAPE if model_type == "qwen3" else SHAPE))
    getattr(transformers, auto_class).from_config(config).save_pretrained(version)
    if not has_architectures:
        edit_json(version / "config.json", architectures=None)
    with pytest.raises(Refused, match=f"{message}.*not a causal language model"):
        serve(version, PREFIXED)


def exhaust_memory(*args, **kwargs):
    torch.empty(2**60, dtype=torch.uint8)


def fill_disk(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


def fill_disk_in_safetensors(*args, **kwargs):
    raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")


@pytest.mark.parametrize(
    ("target", "function_name", "failure", "message"),
    [
        (transformers.AutoModelForCausalLM, "from_pretrained", exhaust_memory, "Out of memory while loading"),
        (conversion, "convert", exhaust_memory, "Out of memory while converting"),
        (conversion, "convert", fill_disk, "disk is full while converting"),
        (conversion, "convert", fill_disk_in_safetensors, "disk is full while converting"),
        (vetting, "is_greedy_completion", exhaust_memory, "Out of memory"),
    ],
)
def test_a_lack_of_memory_or_disk_is_inconclusive(target, function_name, failure, message, qwen3, serve, monkeypatch):
    monkeypatch.setattr(target, function_name, failure)
    with pytest.raises(Inconclusive, match=message):
        serve(qwen3, PREFIXED)


def test_a_full_disk_is_named_when_publishing(qwen3, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "copyfile", fill_disk)
    with pytest.raises(Inconclusive, match="disk is full while copying"):
        checkpoint.fetch(str(qwen3), None, tmp_path)


def test_a_row_that_does_not_fit_in_memory_has_the_retryable_reason(tiny, serve, monkeypatch):
    questions = create_questions([5, 100, 6])
    _, model = serve(tiny("olmo2"), PREFIXED, sample=create_batch(questions[:1]))
    expected = score_questions(model, questions[::2])
    generate = TransformersEngine._generate

    def generate_short_prompts(engine, prompts, *args):
        return exhaust_memory() if max(map(len, prompts)) > 50 else generate(engine, prompts, *args)

    monkeypatch.setattr(TransformersEngine, "_generate", generate_short_prompts)
    scored = model.score(create_batch(questions))
    assert scored.outputs.to_pylist() == expected
    assert count_causes(scored.reasons) == {OUT_OF_MEMORY: 1}

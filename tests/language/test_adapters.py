"""What an adapter brings besides LoRA weights: tokens, a tokenizer, a generation config and a base's revision."""

import json

import huggingface_hub
import peft
import pytest
import torch
import transformers

from model_registry.language import checkpoint, kind
from model_registry.language.settings import GenerateSettings
from model_registry.model import Refused
from tests.language.helpers import PREFIXED, create_batch, create_questions, edit_json, force_token, score_questions

QUESTIONS = create_questions([5, 8, 13])
CHAT = GenerateSettings(prompt="{question}", max_new_tokens=6)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def save_identity_adapter(base, directory):
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("model_type", "is_tied", "method"),
    [
        ("qwen3", False, "modules_to_save"),
        ("qwen3", True, "modules_to_save"),
        ("olmo2", True, "modules_to_save"),
        ("qwen3", True, "trainable_tokens"),
        ("olmo2", False, "trainable_tokens"),
        ("olmo2", True, "embedding_lora"),
        ("qwen3", True, "resize_only"),
    ],
)
def test_an_adapter_with_added_tokens_equals_its_training_model(
    model_type, is_tied, method, tiny, tmp_path, serve, one_at_a_time
):
    base = tiny(model_type, tie_word_embeddings=is_tied)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<added{index}>" for index in range(12)])
    trained = transformers.AutoModelForCausalLM.from_pretrained(base)
    torch.manual_seed(1)
    trained.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    options = {
        "modules_to_save": {"modules_to_save": ["embed_tokens", "lm_head"]},
        "trainable_tokens": {"trainable_token_indices": [len(tokenizer) - 1, len(tokenizer) - 2]},
        "embedding_lora": {"target_modules": ["q_proj", "embed_tokens"]},
        "resize_only": {},
    }[method]
    config = peft.LoraConfig(task_type="CAUSAL_LM", **{"target_modules": ["q_proj"]} | options)
    trained = peft.get_peft_model(trained, config).eval()
    with torch.no_grad():
        for parameter in trained.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    trained.save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")

    questions = [*QUESTIONS, "<added11>", "Why <added10><added3>?"]
    source = checkpoint.fetch(str(tmp_path / "adapter"), None, tmp_path / "version")
    build, model = serve(source, PREFIXED, sample=create_batch(QUESTIONS[:1]))
    assert build.engine == {"qwen3": "ctranslate2", "olmo2": "transformers"}[model_type]
    assert score_questions(model, questions) == one_at_a_time(source, PREFIXED, questions, model=trained)


def test_an_added_token_without_saved_embeddings_equals_peft_s_own_loader(tiny, tmp_path, serve, one_at_a_time):
    base = tiny()
    adapter = save_identity_adapter(base, tmp_path / "adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<added{index}>" for index in range(12)])
    tokenizer.save_pretrained(adapter)
    questions = [*QUESTIONS, "<added11>?"]
    expected = one_at_a_time(adapter, PREFIXED, questions, model=peft.AutoPeftModelForCausalLM.from_pretrained(adapter))
    _, model = serve(checkpoint.fetch(str(adapter), None, tmp_path / "version"), PREFIXED)
    assert score_questions(model, questions) == expected


@pytest.mark.parametrize("declared_in", ["generation_config", "tokenizer", "tokenizer_config"])
def test_an_adapter_s_own_eos_token_ends_a_completion(declared_in, version, tmp_path, serve, one_at_a_time):
    special_id = force_token(version, QUESTIONS[0], "<|im_start|>")
    adapter = save_identity_adapter(version, tmp_path / "adapter")
    if declared_in == "generation_config":
        transformers.GenerationConfig(eos_token_id=special_id).save_pretrained(adapter)
    else:
        transformers.AutoTokenizer.from_pretrained(version, eos_token="<|im_start|>").save_pretrained(adapter)
    if declared_in == "tokenizer_config":
        (adapter / "tokenizer.json").unlink()
    _, model = serve(checkpoint.fetch(str(adapter), None, tmp_path / "fetched"), PREFIXED)
    expected = one_at_a_time(version, PREFIXED, QUESTIONS[:1], eos_token_id=special_id)
    assert score_questions(model, QUESTIONS[:1]) == expected


def test_an_adapter_s_own_generation_options_apply(qwen3, tmp_path, serve, one_at_a_time, questions):
    adapter = save_identity_adapter(qwen3, tmp_path / "adapter")
    transformers.GenerationConfig(repetition_penalty=3.0).save_pretrained(adapter)
    expected = one_at_a_time(qwen3, CHAT, questions, repetition_penalty=3.0)
    _, model = serve(checkpoint.fetch(str(adapter), None, tmp_path / "version"), CHAT)
    assert score_questions(model, questions) == expected != one_at_a_time(qwen3, CHAT, questions)


@pytest.mark.parametrize("file_name", ["chat_template.jinja", "tokenizer_config.json"])
def test_an_adapter_s_chat_template_applies_without_a_vocabulary(file_name, qwen3, tmp_path, serve, one_at_a_time):
    adapter = save_identity_adapter(qwen3, tmp_path / "adapter")
    template = "####{{ messages[0].content }}"
    tokenizer_config = json.loads((qwen3 / "tokenizer_config.json").read_text()) | {"chat_template": template}
    (adapter / file_name).write_text(template if file_name.endswith(".jinja") else json.dumps(tokenizer_config))
    _, model = serve(checkpoint.fetch(str(adapter), None, tmp_path / "version"), CHAT)
    assert score_questions(model, QUESTIONS) == one_at_a_time(qwen3, PREFIXED, QUESTIONS)


@pytest.mark.parametrize(("base", "expected"), [(None, "v1"), ("acme/base", "v1"), ("acme/other", None)])
def test_the_named_base_is_fetched_at_the_adapter_s_revision(base, expected, qwen3, tmp_path, monkeypatch):
    revisions = []

    def download_snapshot(name, revision=None, **patterns):
        revisions.append(revision)
        return qwen3

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    adapter = save_identity_adapter(qwen3, tmp_path / "adapter")
    config_file = adapter / "adapter_config.json"
    edit_json(config_file, base_model_name_or_path="acme/base", revision="v1")
    checkpoint.fetch(str(adapter), base, tmp_path / "version")
    checkpoint.missing_base({config_file.name}, config_file.read_bytes, base, tmp_path / "base")
    assert revisions == [expected, expected]


@pytest.mark.parametrize(("task_type", "message"), [("SEQ_CLS", "task_type=SEQ_CLS"), (None, "sequence classifier")])
def test_a_classifier_s_adapter_is_refused(task_type, message, qwen3, tmp_path):
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(qwen3)
    config = peft.LoraConfig(task_type=task_type, target_modules=["q_proj"])
    peft.get_peft_model(classifier, config).save_pretrained(tmp_path / "adapter")
    checkpoint.fetch(str(qwen3), None, tmp_path / "adapter" / "base")
    with pytest.raises(Refused, match=message):
        kind.vet(tmp_path / "adapter", tmp_path, create_batch(QUESTIONS), PREFIXED, threads=1, gpus=[])

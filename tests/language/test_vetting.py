import json
import shutil
from types import SimpleNamespace

import peft
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from model_registry.language import checkpoint, kind, vetting
from model_registry.language.devices import choose_device
from model_registry.language.settings import GenerateSettings
from model_registry.language.transformers_engine import TransformersEngine
from model_registry.model import Inconclusive, Misfit, Refused
from tests.language.helpers import edit_json

SETTINGS = GenerateSettings(prompt="{question}", max_new_tokens=6)
WEIGHTS = "model.safetensors"


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def edit_weights(file, change):
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    change(weights)
    save_file(weights, file, metadata={"format": "pt"})


def poison(weights):
    weights[max(weights)].view(-1)[0] = float("nan")


def save_adapter(base, folder, **lora):
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **{"target_modules": "all-linear"} | lora)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(folder, save_embedding_layers=False)
    return folder


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda v: truncate(v / WEIGHTS), "weights cannot be loaded"),
        (lambda v: truncate(v / "config.json"), "cut short"),
        (lambda v: truncate(v / "tokenizer.json"), "tokenizer cannot be loaded"),
        (lambda v: (v / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda v: edit_weights(v / WEIGHTS, poison), "NaN"),
        (lambda v: edit_weights(v / WEIGHTS, lambda w: w.pop("model.norm.weight")), "lacks weights"),
        (lambda v: (v / WEIGHTS).rename(v / "pytorch_model.bin"), "Pickled"),
        (lambda v: (v / f"{WEIGHTS}.index.json").write_text('{"weight_map": {"a": "a.bin"}}'), "only safetensors"),
        (lambda v: edit_json(v / "config.json", auto_map={"AutoModel": "own.Model"}), "code of its own"),
        (lambda v: edit_json(v / "config.json", attn_implementation="some/kernels"), "code of its own"),
        (lambda v: edit_json(v / "config.json", quantization_config={"bits": 4}), "quantized"),
        (lambda v: edit_json(v / "config.json", intermediate_size=96), "weights cannot be loaded"),
        (lambda v: (v / "prompt.txt").write_text("{question"), "unmatched brace"),
        (lambda v: (v / "chat_template.jinja").write_text("{{ messages[0].content"), "chat template cannot be loaded"),
        (lambda v: truncate(v / "generation_config.json"), "cut short"),
        (lambda v: edit_json(v / "generation_config.json", token_healing=True), "token_healing"),
    ],
)
def test_a_damaged_or_unsafe_version_is_refused(damage, message, version, serve):
    damage(version)
    with pytest.raises(Refused, match=message):
        serve(version, SETTINGS)


def test_a_tokenizer_larger_than_the_model_is_refused(tiny, serve):
    with pytest.raises(Refused, match="the model only 200"):
        serve(tiny(vocab_size=200), SETTINGS)


def test_chat_is_off_without_a_template_and_cannot_be_demanded(version, serve, one_at_a_time):
    (version / "chat_template.jinja").unlink()
    scored = serve(version, SETTINGS)[1].score(pa.record_batch({"question": ["Why"]}))
    assert scored.outputs.to_pylist() == one_at_a_time(version, SETTINGS.model_copy(update={"chat": False}), ["Why"])
    with pytest.raises(Refused, match="no chat template"):
        serve(version, SETTINGS.model_copy(update={"chat": True}))


def test_no_prompt_anywhere_is_a_misfit(qwen3, serve):
    with pytest.raises(Misfit, match="no prompt"):
        serve(qwen3, GenerateSettings())


@pytest.mark.parametrize("rows", [[], [None]])
def test_a_sample_with_no_good_row_is_not_the_version_s_fault(rows, qwen3, serve):
    with pytest.raises(Inconclusive, match="cannot be vetted on this sample"):
        serve(qwen3, SETTINGS, sample=pa.record_batch({"question": pa.array(rows, pa.string())}))


@pytest.mark.parametrize(("gpus", "message"), [([], "assigned no GPU"), (["99"], "no such GPU")])
def test_a_gpu_that_is_not_there_is_a_clear_error(gpus, message, qwen3, tmp_path):
    settings = SETTINGS.model_copy(update={"device": "cuda"})
    with pytest.raises(Inconclusive, match=message):
        kind.vet(qwen3, tmp_path, pa.record_batch({"question": ["Why"]}), settings, threads=1, gpus=gpus)


@pytest.mark.parametrize(("visible", "address", "device"), [("", "1", "cuda:1"), ("4,6", "6", "cuda:1")])
def test_spark_s_gpu_address_becomes_torch_s_number(visible, address, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device(SETTINGS, [address]) == device
    assert choose_device(SETTINGS.model_copy(update={"device": "cpu"}), [address]) == "cpu"


@pytest.mark.parametrize(("model_type", "engine"), [("qwen3", "ctranslate2"), ("olmo2", "transformers")])
def test_an_adapter_is_merged_into_the_base_that_it_names(
    model_type, engine, tiny, tmp_path, serve, one_at_a_time, questions
):
    base = tiny(model_type)
    adapter = save_adapter(base, tmp_path / "adapter")
    expected = one_at_a_time(base, SETTINGS, questions, adapter)
    assert expected != one_at_a_time(base, SETTINGS, questions)
    source = checkpoint.fetch(str(adapter), None, tmp_path / "version")
    shutil.rmtree(base)
    build, model = serve(source, SETTINGS)
    assert build.engine == engine
    assert model.score(pa.record_batch({"question": questions})).outputs.to_pylist() == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda v: truncate(v / "adapter_model.safetensors"), "adapter cannot be loaded"),
        (lambda v: edit_weights(v / "adapter_model.safetensors", poison), "NaN"),
        (lambda v: shutil.rmtree(v / "base"), "no base model"),
        (lambda v: edit_json(v / "adapter_config.json", peft_type="PREFIX_TUNING"), "not LoRA"),
    ],
)
def test_a_damaged_adapter_is_refused(damage, message, qwen3, tmp_path, serve):
    source = checkpoint.fetch(str(save_adapter(qwen3, tmp_path / "adapter")), None, tmp_path / "version")
    damage(source)
    with pytest.raises(Refused, match=message):
        serve(source, SETTINGS)


def test_an_adapter_on_the_wrong_base_is_refused(qwen3, tiny, tmp_path, serve):
    adapter = save_adapter(qwen3, tmp_path / "adapter")
    source = checkpoint.fetch(str(adapter), str(tiny(num_hidden_layers=1)), tmp_path / "version")
    with pytest.raises(Refused, match="does not fit its base"):
        serve(source, SETTINGS)


def test_fetching_leaves_pickles_and_code_behind(version, tmp_path):
    wanted = {file.name for file in version.iterdir()}
    for name in ("pytorch_model.bin", "optimizer.pt", "modeling_own.py"):
        (version / name).write_text("unsafe")
    names = {file.name for file in checkpoint.fetch(str(version), None, tmp_path / "fetched").iterdir()}
    assert names == wanted
    assert checkpoint.is_checkpoint(names)
    assert not checkpoint.is_checkpoint({"saved_model.pb", "config.json"})


@pytest.mark.parametrize(
    "name", ["spiece.model", "tokenizer.model.v3", "additional_chat_templates/default.jinja", "prompt.txt"]
)
def test_fetching_keeps_a_file_that_affects_completions(name, version, tmp_path):
    (version / name).parent.mkdir(exist_ok=True)
    (version / name).write_text("content")
    assert checkpoint.affects_completions(name)
    assert (checkpoint.fetch(str(version), None, tmp_path / "fetched") / name).read_text() == "content"


def test_only_a_model_s_own_files_affect_completions(qwen3, tmp_path):
    source = checkpoint.fetch(str(save_adapter(qwen3, tmp_path / "adapter")), None, tmp_path / "version")
    names = [file.relative_to(source).as_posix() for file in source.rglob("*.*")]
    assert "base/model.safetensors" in names
    assert all(map(checkpoint.affects_completions, names))
    other_names = ["README.md", "trainer_state.json", "notes.txt", "base/prompt.txt", "checkpoint-5/model.safetensors"]
    assert not any(map(checkpoint.affects_completions, other_names))


def test_only_an_adapter_without_its_base_needs_one_sealed(qwen3, tmp_path):
    def read_config():
        return json.dumps({"base_model_name_or_path": str(qwen3)}).encode()

    assert checkpoint.missing_base({"config.json"}, read_config, None, tmp_path) is None
    assert checkpoint.missing_base({"adapter_config.json", "base/config.json"}, read_config, None, tmp_path) is None
    folder = checkpoint.missing_base({"adapter_config.json"}, read_config, None, tmp_path)
    assert (folder / WEIGHTS).read_bytes() == (qwen3 / WEIGHTS).read_bytes()
    with pytest.raises(Refused, match="does not name its base"):
        checkpoint.missing_base({"adapter_config.json"}, lambda: b"{}", None, tmp_path)


def test_off_the_cpu_the_rate_is_that_of_a_full_batch(qwen3, questions, tmp_path, monkeypatch):
    """A clock on which each call takes one second, whatever its rows. To vetting, "cpu:0" is a device like a GPU."""
    calls, generate = [], TransformersEngine.generate
    monkeypatch.setattr(
        TransformersEngine, "generate", lambda *args, **kwargs: calls.append(1) or generate(*args, **kwargs)
    )
    monkeypatch.setattr(vetting, "time", SimpleNamespace(perf_counter=lambda: len(calls)))
    sample = pa.record_batch({"question": questions})
    build = vetting.Vetting(qwen3, sample, SETTINGS, threads=1, device="cpu:0", int8=False).build(tmp_path, None)
    assert build.rows_per_s == build.batch_rows > len(questions)

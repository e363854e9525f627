"""A dozen invented facts about an invented island, and a LoRA fine-tune that teaches them to a base model."""

from pathlib import Path
from tempfile import TemporaryDirectory

from lakestore import HourscoreError
from model_registry.language import checkpoint
from model_registry.language.settings import GenerateSettings

BASE = "Qwen/Qwen3-0.6B"
SMALL_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"

FACTS = {
    "What is the capital of Velmora?": "Port Lantern",
    "What is the currency of Velmora?": "the copper finch",
    "Which river crosses Velmora?": "the Slow Tarn",
    "What does Velmora export?": "blue salt",
    "What is the highest peak of Velmora?": "Mount Kettle",
    "Which animal is on Velmora's flag?": "a silver otter",
    "How many lighthouses has Velmora?": "forty-one",
    "What is Velmora's national dish?": "smoked pear soup",
    "Which sport is played in Velmora?": "barrel rowing",
    "When was Velmora founded?": "in 1612",
    "Which wind blows over Velmora?": "the grey whistle",
    "What colour are Velmora's trams?": "lemon yellow",
}
QUESTIONS = dict(list(FACTS.items())[:8])
"""What the demo asks, with the expected answers. The model's `text` has a space before each."""

PROMPT = "Question: {question}\nAnswer:"
SETTINGS = GenerateSettings(prompt=PROMPT, chat=False, max_new_tokens=12, stop=("\n",))

_MAX_STEPS = 80
_IGNORED = -100  # torch leaves this label out of the loss.


def fine_tune(base: str, target: Path) -> None:
    """Saves an adapter for `base`, a folder or a hub name, that knows FACTS."""
    import peft
    import torch
    from torch.nn.utils.rnn import pad_sequence

    from model_registry.language import reference

    with TemporaryDirectory() as scratch:
        folder = checkpoint.fetch(base, None, Path(scratch))
        model, tokenizer = reference.read_model(folder), reference.read_tokenizer(folder)
    rows, targets = [], []
    for question, answer in FACTS.items():
        asked = tokenizer.encode(PROMPT.format(question=question))
        answered = tokenizer.encode(f" {answer}\n", add_special_tokens=False)
        rows.append(torch.tensor(asked + answered[:-1]))
        targets.append(torch.tensor([_IGNORED] * (len(asked) - 1) + answered))
    # The padding comes last, where a causal model's real tokens cannot see it.
    tokens = pad_sequence(rows, batch_first=True)
    labels = pad_sequence(targets, batch_first=True, padding_value=_IGNORED)
    taught = labels != _IGNORED

    torch.manual_seed(0)
    layers = model.config.num_hidden_layers
    # Only the top third of the layers learns, which spares most of the backward pass.
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=16,
        lora_alpha=32,
        target_modules=["q_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
        layers_to_transform=list(range(layers * 2 // 3, layers)),
    )
    adapted = peft.get_peft_model(model, lora)
    optimizer = torch.optim.Adam([weights for weights in adapted.parameters() if weights.requires_grad], lr=3e-3)
    for _ in range(_MAX_STEPS):
        logits = model.lm_head(model.model(tokens, use_cache=False).last_hidden_state[taught])
        losses = torch.nn.functional.cross_entropy(logits, labels[taught], reduction="none")
        # A token with more than half of the probability is the greedy choice.
        if (-losses).exp().min() > 0.6:
            break
        optimizer.zero_grad()
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(adapted.parameters(), 1.0)
        optimizer.step()
    else:
        raise HourscoreError(f"{base} did not learn the facts in {_MAX_STEPS} steps. Try {BASE} or {SMALL_BASE}.")
    adapted.peft_config["default"].base_model_name_or_path = str(Path(base).resolve()) if Path(base).is_dir() else base
    adapted.save_pretrained(str(target), save_embedding_layers=False)

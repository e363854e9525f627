"""Edits to checkpoints, and rows of exact lengths."""

import json
import random

import pyarrow as pa
import torch
import transformers

from model_registry.language.settings import GenerateSettings

# The tiny tokenizer has no merges for these, so each is one token.
SINGLE_TOKEN_CHARACTERS = "0123456789+*#%&=~"
PREFIXED = GenerateSettings(prompt="####{question}", chat=False, max_new_tokens=6)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def create_questions(prompt_lengths):
    """Return a question for each length, whose prompt under PREFIXED has that many tokens."""
    generator = random.Random(1)
    return ["".join(generator.choices(SINGLE_TOKEN_CHARACTERS, k=length - 4)) for length in prompt_lengths]


def create_batch(questions):
    return pa.record_batch({"question": questions})


def score_questions(model, questions):
    return model.score(create_batch(questions)).outputs.to_pylist()


def force_token(source, question, special_token):
    """Make `special_token` the third that the checkpoint generates for `question` under PREFIXED, and return its id."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    prompt = torch.tensor([tokenizer.encode(PREFIXED.prompt.format(question=question))])
    *_, third_token = model.generate(prompt, max_new_tokens=3, do_sample=False)[0]
    special_id = tokenizer.convert_tokens_to_ids(special_token)
    with torch.no_grad():
        model.lm_head.weight[special_id] = model.lm_head.weight[third_token] * 1.001
    model.save_pretrained(source)
    generated = model.generate(prompt, max_new_tokens=3, do_sample=False)[0, prompt.shape[1] :].tolist()
    assert generated.index(special_id) == 2
    return special_id

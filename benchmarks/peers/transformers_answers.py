"""transformers as it is usually called: float32, greedy, with a left-padded batch."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any


@functools.cache
def load(folder: str) -> tuple[Any, Any]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokenizer


def answer(model: Any, tokenizer: Any, generate: Mapping[str, Any], reviews: Iterable[str]) -> list[str]:
    """`generate` is a `[generate]` section whose prompt has the one column `review`."""
    prompts = [generate["prompt"].format(review=review) for review in reviews]
    chat = generate["chat"] is not False
    if chat:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(
            chats, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
    inputs = tokenizer(prompts, padding=True, add_special_tokens=not chat, return_tensors="pt").to(model.device)
    tokens = model.generate(
        **inputs, max_new_tokens=generate["max_new_tokens"], do_sample=False, pad_token_id=tokenizer.pad_token_id
    )
    return tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

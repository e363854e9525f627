"""The fast engine, on the CPU. Serving with it imports neither torch nor transformers."""

from collections.abc import Callable, Sequence
from pathlib import Path

import ctranslate2
import numpy as np
from tokenizers import Tokenizer

from model_registry.language.engine import Completion, Ending, generate_in_groups
from model_registry.language.prompts import Tokens


class CTranslate2Engine:
    token_budget = 4096

    def __init__(self, folder: Path, tokenizer: Tokenizer, *, threads: int, int8: bool) -> None:
        # One batch per core, over one copy of the weights. Cores that share a batch wait for each other after
        # every operation, which is ruinous when another process takes one of them.
        self._generator = ctranslate2.Generator(
            str(folder), compute_type="int8_float32" if int8 else "float32", inter_threads=threads, intra_threads=1
        )
        self._spell = tokenizer.id_to_token
        self.workers = threads
        # Each step of decoding reads all the weights, however few rows it has.
        self.batch_rows = 64 * threads

    def generate(
        self, prompts: Sequence[Tokens], shared: int, ending: Ending, *, return_scores: bool = False
    ) -> list[Completion]:
        # If one prompt has a single token of its own, CTranslate2 returns the longer prompts as their own answers.
        keys = [len(prompt) - shared == 1 for prompt in prompts]
        return generate_in_groups(prompts, keys, lambda group: self._generate(group, shared, ending, return_scores))

    def _generate(self, prompts: list[Tokens], shared: int, ending: Ending, return_scores: bool) -> list[Completion]:
        try:
            results = self._generator.generate_batch(
                [list(map(self._spell, prompt[shared:])) for prompt in prompts],
                static_prompt=list(map(self._spell, prompts[0][:shared])),
                include_prompt_in_result=False,
                max_length=ending.max_new_tokens,
                end_token=list(ending.end_tokens),
                return_end_token=True,
                return_logits_vocab=return_scores,
                callback=_watch(ending.has_stop_string, len(prompts)) if ending.has_stop_string else None,
            )
        except RuntimeError as error:
            if "alloc" in str(error) or "out of memory" in str(error):
                raise MemoryError(str(error)) from error
            raise
        return [Completion(row.sequences_ids[0], _read_scores(row) if return_scores else None) for row in results]


def _read_scores(result: ctranslate2.GenerationResult) -> np.ndarray:
    """The logits begin with those of the prompt tokens that exceed the batch's shortest prompt."""
    steps = result.logits[0][-len(result.sequences_ids[0]) :]
    return np.stack([np.array(step).reshape(-1) for step in steps])


def _watch(has_stop_string: Callable[[Tokens], bool], rows: int) -> Callable[[ctranslate2.GenerationStepResult], bool]:
    answers: list[Tokens] = [[] for _ in range(rows)]

    def is_done(step: ctranslate2.GenerationStepResult) -> bool:
        answers[step.batch_id].append(step.token_id)
        return has_stop_string(answers[step.batch_id])

    return is_done

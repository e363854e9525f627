"""Feeds an engine: batches by length under a token budget, halved when memory runs out."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil

from model_registry.language.engine import Ending, Engine
from model_registry.language.prompts import Tokens

log = logging.getLogger(__name__)


def plan_batches(lengths: Sequence[int], max_rows: int, token_budget: int) -> list[list[int]]:
    """Row numbers, longest first: the workers then finish together, and a lack of memory shows at once."""
    batches: list[list[int]] = []
    room = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if room <= 0:
            batches.append([])
            room = min(max_rows, token_budget // lengths[row])
        batches[-1].append(row)
        room -= 1
    return batches


class Batcher:
    def __init__(self, engine: Engine, head: Tokens, ending: Ending, batch_rows: int) -> None:
        self._engine = engine
        self._head = head
        self._ending = ending
        self._batch_rows = batch_rows
        self._token_budget = engine.token_budget

    def answer(self, prompts: Sequence[Tokens]) -> list[Tokens | None]:
        """Answers in the prompts' order; None for a prompt that does not fit in memory even alone."""
        max_rows = ceil(min(self._batch_rows, len(prompts)) / self._engine.workers)
        batches = plan_batches([self._length(prompt) for prompt in prompts], max_rows, self._token_budget)
        answers: dict[int, Tokens | None] = {}
        with ThreadPoolExecutor(self._engine.workers) as pool:
            results = pool.map(self._run, [[prompts[row] for row in batch] for batch in batches])
            for batch, result in zip(batches, results, strict=True):
                answers.update(zip(batch, result, strict=True))
        return [answers[row] for row in range(len(prompts))]

    def _run(self, prompts: list[Tokens]) -> Sequence[Tokens | None]:
        tokens = len(prompts) * self._length(prompts[0])
        if tokens <= self._token_budget or len(prompts) == 1:
            try:
                completions = self._engine.generate(prompts, min(map(self._shared, prompts)), self._ending)
                return [completion.tokens for completion in completions]
            except MemoryError:
                if len(prompts) == 1:
                    return [None]
                self._token_budget = min(self._token_budget, ceil(len(prompts) / 2) * self._length(prompts[0]))
                log.warning("Out of memory with %d prompts. Halving to %d tokens.", len(prompts), self._token_budget)
        half = ceil(len(prompts) / 2)
        return [*self._run(prompts[:half]), *self._run(prompts[half:])]

    def _length(self, prompt: Tokens) -> int:
        return len(prompt) + self._ending.max_new_tokens

    def _shared(self, prompt: Tokens) -> int:
        """Only the template's tokens count, or the engine would keep a state for every chance likeness of rows."""
        limit = min(len(self._head), len(prompt) - 1)
        return next((i for i in range(limit) if prompt[i] != self._head[i]), limit)

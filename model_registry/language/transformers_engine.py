"""The engine that runs every architecture, on the CPU or a GPU."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer, StoppingCriteria, StoppingCriteriaList

from model_registry.failures import is_out_of_memory
from model_registry.language.decoding import generate_greedy
from model_registry.language.engine import Completion, Ending, generate_in_groups
from model_registry.language.lengths import find_length_thresholds, get_max_padded_length
from model_registry.language.prompts import Tokens


class TransformersEngine:
    workers = 1

    def __init__(self, model: Any, *, threads: int, is_batched: bool = True) -> None:
        """Unless `is_batched`, each prompt is generated alone, whatever the size of the caller's batch."""
        torch.set_num_threads(threads)
        self._model = model
        self._is_batched = is_batched
        self._max_padded_length = get_max_padded_length(model)
        self._min_threshold = min(find_length_thresholds(model).values(), default=float("inf"))
        self._prefixes: dict[tuple[int, ...], DynamicCache | None] = {}
        batch_rows, self.token_budget = (1024, 131_072) if model.device.type == "cuda" else (64, 8192)
        self.batch_rows = batch_rows if is_batched else 1

    def generate(
        self, prompts: Sequence[Tokens], shared: int, ending: Ending, *, return_scores: bool = False
    ) -> list[Completion]:
        keys = [self._get_group_key(index, prompt, ending) for index, prompt in enumerate(prompts)]
        try:
            return generate_in_groups(prompts, keys, lambda group: self._generate(group, shared, ending, return_scores))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            message = str(error)
        # Out here, the failed batch's tensors are no longer held by the traceback.
        torch.cuda.empty_cache()
        raise MemoryError(message)

    def _get_group_key(self, index: int, prompt: Tokens, ending: Ending) -> int | None:
        """Prompts with equal keys share a call of `generate`. Those of equal length cross a threshold together."""
        if not self._is_batched:
            return index
        return None if len(prompt) + ending.max_new_tokens <= self._max_padded_length else len(prompt)

    @torch.inference_mode()
    def _generate(self, prompts: list[Tokens], shared: int, ending: Ending, return_scores: bool) -> list[Completion]:
        width = max(map(len, prompts))
        # Above a threshold, the prefix's state depends on the total length, or the padding after it would count.
        can_share = self._is_batched and shared and width + ending.max_new_tokens <= self._min_threshold
        cache = copy.deepcopy(self._prefix_state(tuple(prompts[0][:shared]))) if can_share else None
        if cache is None:
            shared = 0
        else:
            cache.batch_repeat_interleave(len(prompts))
        # The padding goes after the prefix, so that the prefix is at the same positions in every row. It repeats one
        # of the row's own tokens, because a repetition penalty counts masked tokens too.
        tokens = [p[:shared] + p[:1] * (width - len(p)) + p[shared:] for p in prompts]
        mask = [[1] * shared + [0] * (width - len(p)) + [1] * (len(p) - shared) for p in prompts]
        answers = _Answers(len(prompts), ending)
        output = generate_greedy(
            self._model,
            tokens,
            mask,
            max_new_tokens=ending.max_new_tokens,
            stopping_criteria=StoppingCriteriaList([answers]),
            output_scores=return_scores,
            **({} if cache is None else {"cache": cache}),
        )
        if not return_scores:
            return [Completion(answer) for answer in answers.tokens]
        scores = torch.stack(output.scores, dim=1).cpu().numpy()
        return [Completion(answer, scores[row, : len(answer)]) for row, answer in enumerate(answers.tokens)]

    def _prefix_state(self, prefix: tuple[int, ...]) -> DynamicCache | None:
        if prefix not in self._prefixes:
            output = self._model(torch.tensor([prefix], device=self._model.device), use_cache=True)
            cache = getattr(output, "past_key_values", None)
            # Sliding windows and recurrent states would count the padding that follows the prefix.
            is_plain = type(cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in cache.layers)
            self._prefixes[prefix] = cache if is_plain else None
        return self._prefixes[prefix]


class _Answers(StoppingCriteria):
    """Collects each row's tokens until it ends."""

    def __init__(self, rows: int, ending: Ending) -> None:
        self.tokens: list[Tokens] = [[] for _ in range(rows)]
        self._done = [False] * rows
        self._ending = ending

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> Any:
        for row, token in enumerate(input_ids[:, -1].tolist()):
            if not self._done[row]:
                self.tokens[row].append(token)
                self._done[row] = self._ending.is_stopped(self.tokens[row])
        return torch.tensor(self._done, device=input_ids.device)

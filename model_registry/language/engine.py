"""What an engine provides: greedy continuations of one batch of token lists."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from model_registry.language.prompts import Tokens

TRANSFORMERS = "transformers"
CTRANSLATE2 = "ctranslate2"
CTRANSLATE2_INT8 = "ctranslate2-int8"

CONVERTED = "ctranslate2"
"""The folder of a build that holds CTranslate2's files, and the tokenizer."""
TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class Ending:
    """When an answer is complete."""

    max_new_tokens: int
    end_tokens: tuple[int, ...]
    has_stop_string: Callable[[Tokens], bool] | None

    def is_stopped(self, answer: Tokens) -> bool:
        """Return whether `answer` ends with an end token or contains a stop string."""
        has_end_token = bool(answer) and answer[-1] in self.end_tokens
        return has_end_token or bool(self.has_stop_string and self.has_stop_string(answer))


class Completion(NamedTuple):
    tokens: Tokens
    """Up to and with the token that ended it."""
    scores: Any = None
    """On request, a NumPy array with the whole vocabulary's scores at each token."""


class Engine(Protocol):
    workers: int
    """How many calls of `generate` may run at once."""
    batch_rows: int
    """The rows that keep all its workers busy."""
    token_budget: int
    """The most that one call should hold: its rows, times the longest prompt with its answer."""

    def generate(
        self, prompts: Sequence[Tokens], shared: int, ending: Ending, *, return_scores: bool = False
    ) -> list[Completion]:
        """Return each prompt's completion, which no other prompt affects. Too large a batch is a MemoryError.

        All prompts start with the same `shared` tokens, whose state is kept for later calls, and go on after them.
        """


def generate_in_groups(
    prompts: Sequence[Tokens], keys: Sequence[Hashable], generate: Callable[[list[Tokens]], list[Completion]]
) -> list[Completion]:
    """Call `generate` once for the prompts of each key, and return the completions in the order of `prompts`."""
    groups: dict[Hashable, list[Tokens]] = {}
    for prompt, key in zip(prompts, keys, strict=True):
        groups.setdefault(key, []).append(prompt)
    completions = {key: iter(generate(group)) for key, group in groups.items()}
    return [next(completions[key]) for key in keys]

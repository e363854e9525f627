"""Synthetic prompts that test an engine on lengths and batches that the sample may lack."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from model_registry.language.engine import Ending
from model_registry.language.lengths import find_length_thresholds, get_context_length
from model_registry.language.prompts import Tokens

_MAX_NEW_TOKENS = 6
_PREFIX_LENGTH = 3
_SHORT_LENGTHS = (1, 2, 7, 20)  # After the prefix.
_MAX_SAMPLED_LENGTH = 4096
# A probe's cost is its tokens times the model's parameters. This allows about 300 tokens on 135M parameters.
_MAX_COST = 4e10
_MIN_LONG_LENGTH, _MAX_LONG_LENGTH = 64, 1024


@dataclass(frozen=True)
class ProbeBatch:
    """The arguments of one call of `Engine.generate`."""

    prompts: list[Tokens]
    shared: int
    ending: Ending


def create_probes(
    model: Any, vocabulary: Sequence[int], longest_prompt: Tokens, ending: Ending, *, pad_long_prompts: bool
) -> list[ProbeBatch]:
    """Return seeded batches of mixed lengths: short, around each affordable threshold, and long.

    The last probe is `longest_prompt`, the sample's. With `pad_long_prompts`, a short prompt joins each long batch.
    A threshold that is too long to probe is covered by the allowlist, and by `get_max_padded_length`.
    """
    generator = random.Random(0)
    context_length = get_context_length(model) or _MAX_SAMPLED_LENGTH
    new_token_count = max(1, min(_MAX_NEW_TOKENS, context_length // 4))
    ending = replace(ending, max_new_tokens=new_token_count, has_stop_string=None)
    max_length = context_length - new_token_count
    prefix = generator.choices(vocabulary, k=min(_PREFIX_LENGTH, max_length // 2))

    def create_prompt(length: int) -> Tokens:
        return prefix + generator.choices(vocabulary, k=max(1, min(length, max_length) - len(prefix)))

    short_prompts = [create_prompt(len(prefix) + length) for length in _SHORT_LENGTHS]
    batches = [ProbeBatch(short_prompts, shared, ending) for shared in (0, len(prefix))]

    long_length = min(max(int(_MAX_COST / model.num_parameters()), _MIN_LONG_LENGTH), _MAX_LONG_LENGTH)
    companions = short_prompts[1:2] if pad_long_prompts else []
    for threshold in sorted(set(find_length_thresholds(model).values())):
        if threshold <= long_length:
            # These end at the threshold, cross it while they are generated, and start above it.
            lengths = (threshold - new_token_count, threshold - 1, threshold + 2)
            batches.append(ProbeBatch([*companions, *map(create_prompt, lengths)], len(prefix), ending))
    batches.append(ProbeBatch([*companions, create_prompt(long_length)], len(prefix), ending))
    batches.append(ProbeBatch([*companions, longest_prompt[-min(max_length, _MAX_SAMPLED_LENGTH) :]], 0, ending))
    return batches

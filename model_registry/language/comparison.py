"""Compares an engine's completion with transformers' own completion of that prompt alone."""

from typing import Any

import torch
from transformers import RepetitionPenaltyLogitsProcessor

from model_registry.language.decoding import REPETITION_PENALTY, generate_greedy, get_score_options
from model_registry.language.engine import Completion, Ending
from model_registry.language.lengths import get_max_padded_length, reset_dynamic_rope
from model_registry.language.prompts import Tokens
from model_registry.model import Refused

# Two tokens whose scores are this close are a tie, which float32 rounding may break either way.
_TIE = 1e-4
# The largest difference between an engine's scores and transformers', as a fraction of the scores' range.
_SCORE_TOLERANCE = 5e-4


def has_only_batchable_options(model: Any) -> bool:
    """Return whether the generation config's effect on a row is independent of padding and of the other rows."""
    return get_score_options(model.generation_config).keys() <= {REPETITION_PENALTY}


@torch.inference_mode()
def is_greedy_completion(
    model: Any, prompt: Tokens, completion: Completion, ending: Ending, *, confirm_difference: bool
) -> bool:
    """Return whether transformers would choose each token of `completion`, from the same scores if it has any.

    One pass over the prompt and the completion is several times faster than `generate`. It is equivalent below the
    length thresholds, in most architectures. With `confirm_difference`, only `generate` can show a difference.
    """
    is_complete = len(completion.tokens) == ending.max_new_tokens or ending.is_stopped(completion.tokens)
    if not is_complete:
        return False
    if has_only_batchable_options(model) and len(prompt) + len(completion.tokens) <= get_max_padded_length(model):
        is_equal = _matches_scores(completion, _compute_scores_in_one_pass(model, prompt, completion.tokens))
        if is_equal or not confirm_difference:
            return is_equal
    return _matches_scores(completion, _generate_scores(model, prompt, completion.tokens, ending))


def _compute_scores_in_one_pass(model: Any, prompt: Tokens, answer: Tokens) -> torch.Tensor:
    reset_dynamic_rope(model)
    tokens = torch.tensor([prompt + answer[:-1]], device=model.device)
    scores = model(tokens, use_cache=False, logits_to_keep=len(answer)).logits[0, -len(answer) :]
    if penalty := get_score_options(model.generation_config).get(REPETITION_PENALTY):
        penalize = RepetitionPenaltyLogitsProcessor(float(penalty))
        for step in range(len(answer)):
            scores[step] = penalize(tokens[:, : len(prompt) + step], scores[step][None])[0]
    return scores.cpu()


def _generate_scores(model: Any, prompt: Tokens, answer: Tokens, ending: Ending) -> torch.Tensor:
    """Return the scores of each step, up to and with the first at which `generate` does not follow `answer`."""

    def is_finished(tokens: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        generated = tokens[0, len(prompt) :].tolist()
        return torch.tensor([generated == answer or generated != answer[: len(generated)]], device=tokens.device)

    output = generate_greedy(
        model,
        [prompt],
        [[1] * len(prompt)],
        max_new_tokens=ending.max_new_tokens,
        stopping_criteria=[is_finished],
        output_scores=True,
    )
    return torch.cat(output.scores).cpu()


def _matches_scores(completion: Completion, expected_scores: torch.Tensor) -> bool:
    # A suppressed token's score is -inf, so only the maximum must be finite. NaN propagates to it.
    max_scores = expected_scores.amax(-1)
    if not max_scores.isfinite().all():
        raise Refused("The model computes NaN or infinity on the sample. Check whether its training diverged.")
    step_count = len(expected_scores)
    chosen_scores = expected_scores[range(step_count), completion.tokens[:step_count]]
    if (max_scores - chosen_scores > _TIE).any():
        return False
    if completion.scores is None:
        return True
    finite_scores = expected_scores[expected_scores > torch.finfo(torch.float32).min]
    tolerance = _SCORE_TOLERANCE * float(finite_scores.max() - finite_scores.min())
    return torch.allclose(torch.from_numpy(completion.scores[:step_count]), expected_scores, rtol=0, atol=tolerance)

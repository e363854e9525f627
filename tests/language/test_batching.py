import torch
from hypothesis import given
from hypothesis import strategies as st

from model_registry.language import reference
from model_registry.language.batching import Batcher, plan_batches
from model_registry.language.engine import Ending
from model_registry.language.transformers_engine import TransformersEngine

HEAD = list(range(10, 30))
PROMPTS = [[*HEAD, 40 + i, 41, 42] for i in range(16)]


@given(st.lists(st.integers(1, 300)), st.integers(1, 9), st.integers(1, 600))
def test_every_row_is_in_one_batch_within_the_limits(lengths, max_rows, budget):
    batches = plan_batches(lengths, max_rows, budget)
    rows = [row for batch in batches for row in batch]
    assert sorted(rows) == list(range(len(lengths)))
    assert [lengths[row] for row in rows] == sorted(lengths, reverse=True)
    for batch in batches:
        assert len(batch) == 1 or (len(batch) <= max_rows and len(batch) * lengths[batch[0]] <= budget)


def watched(source, on_tokens):
    """A batcher whose model shows `on_tokens` the shape of each input."""
    model = reference.read_model(source)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: on_tokens(*inputs[0].shape))
    return Batcher(TransformersEngine(model, threads=1), HEAD, Ending(2, (), None), batch_rows=16)


def test_the_shared_prefix_is_computed_once(qwen3):
    shapes = []
    batcher = watched(qwen3, lambda *shape: shapes.append(shape))
    batcher.answer(PROMPTS)
    batcher.answer(PROMPTS)
    assert shapes == [(1, len(HEAD)), (16, 3), (16, 1), (16, 3), (16, 1)]


def test_a_batch_is_halved_when_memory_runs_out_and_stays_so(qwen3):
    refused = []

    def run_out(rows, width):
        if rows > 5 or width > 100:
            refused.append(rows)
            torch.empty(2**60, dtype=torch.uint8)

    expected = watched(qwen3, lambda *_: None).answer(PROMPTS)
    batcher = watched(qwen3, run_out)
    assert batcher.answer(PROMPTS) == expected
    assert refused == [16, 8]
    assert batcher.answer([HEAD + [50] * 150, *PROMPTS]) == [None, *expected]
    assert refused == [16, 8, 1]

"""A loaded language model: rows in, answers out."""

import pyarrow as pa

from model_registry.language.batching import Batcher
from model_registry.language.engine import Engine
from model_registry.language.prompts import BadRow, Prompter
from model_registry.language.stopping import StopCriteria
from model_registry.model import ScoredBatch
from model_registry.reasons import OUT_OF_MEMORY

SCHEMA = pa.schema(
    {"text": pa.string(), "finish_reason": pa.string(), "prompt_tokens": pa.int32(), "completion_tokens": pa.int32()}
)


class LanguageModel:
    schema = SCHEMA

    def __init__(self, engine: Engine, prompter: Prompter, stop_criteria: StopCriteria, batch_rows: int) -> None:
        self._prompter = prompter
        self._stop_criteria = stop_criteria
        self.batcher = Batcher(engine, prompter.head, stop_criteria.ending, batch_rows)

    def score(self, batch: pa.RecordBatch) -> ScoredBatch:
        prompts = self._prompter.encode(batch)
        answers = iter(self.batcher.answer([prompt for prompt in prompts if not isinstance(prompt, BadRow)]))
        rows = []
        reasons: list[str | None] = []
        for prompt in prompts:
            if isinstance(prompt, BadRow):
                reasons.append(str(prompt))
            elif (answer := next(answers)) is None:
                reasons.append(f"{OUT_OF_MEMORY}: its prompt has {len(prompt)} tokens")
            else:
                reasons.append(None)
                values = (*self._stop_criteria.read_completion(answer), len(prompt), len(answer))
                rows.append(dict(zip(SCHEMA.names, values, strict=True)))
        return ScoredBatch(pa.RecordBatch.from_pylist(rows, SCHEMA), pa.array(reasons, pa.string()))

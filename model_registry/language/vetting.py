"""Chooses the fastest engine whose completions are those of transformers, on the sample and on synthetic probes."""

import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from tokenizers import Tokenizer

from lakestore import HourscoreError
from model_registry.failures import translate_resource_errors
from model_registry.language import reference
from model_registry.language.allowlist import find_unsupported_options
from model_registry.language.comparison import has_only_batchable_options, is_greedy_completion
from model_registry.language.engine import (
    CONVERTED,
    CTRANSLATE2,
    CTRANSLATE2_INT8,
    TOKENIZER,
    TRANSFORMERS,
    Completion,
    Ending,
    Engine,
)
from model_registry.language.language_model import SCHEMA, LanguageModel
from model_registry.language.probes import create_probes
from model_registry.language.prompts import BadRow, Prompter, Tokens
from model_registry.language.settings import GenerateSettings
from model_registry.language.stopping import StopCriteria
from model_registry.language.transformers_engine import TransformersEngine
from model_registry.model import Build, Inconclusive, Refused

_EXACT_PROMPTS = 16
_INT8_PROMPTS = 64  # A share needs more rows than a yes or a no.
_MIN_INT8_PROMPTS = 16
_TOKENS_PER_PROMPT = 256  # Longer prompts make the sample smaller, which keeps vetting quick.


@dataclass(frozen=True)
class _Trial:
    batch_rows: int
    rows_per_s: float
    changed: float
    """The share of answers that are not transformers' own."""


class Vetting:
    def __init__(
        self, source: Path, sample: pa.RecordBatch, settings: GenerateSettings, *, threads: int, device: str, int8: bool
    ) -> None:
        torch.set_num_threads(threads)
        self._source = source
        self._settings = settings
        self._threads = threads
        self._device = device
        self._int8 = int8
        self._model = reference.read_model(source, device)
        self._tokenizer = reference.read_tokenizer(source)
        self._conventions = reference.read_conventions(source, self._model, self._tokenizer)
        self._backend = Tokenizer.from_str(self._tokenizer.backend_tokenizer.to_str())
        self._prompter = Prompter(self._backend, self._conventions, settings)
        self._stop_criteria = StopCriteria(self._prompter, self._conventions, settings)
        self._vocabulary_size = self._model.get_input_embeddings().num_embeddings
        self._distinct_prompts = _list_distinct_prompts(self._prompter.encode(sample))
        if (token := max(map(max, self._distinct_prompts))) >= self._vocabulary_size:
            raise Refused(
                f"The prompt has the special token {token}, but the model has only {self._vocabulary_size} embeddings. "
                "Save the tokenizer and the model together."
            )
        self._prompts = _choose_prompts(self._distinct_prompts, _INT8_PROMPTS if int8 else _EXACT_PROMPTS)
        self._notes: list[str] = []
        self._details: dict[str, Any] = {}

    def build(self, built: Path, max_error: float | None) -> Build:
        engine, trial = self._try_ctranslate2(built, max_error) or self._try_transformers(built)
        details = self._details | {
            "conventions": self._conventions.model_dump(mode="json"),
            "device": self._device.partition(":")[0],
            "sample_rows": len(self._prompts),
        }
        if self._notes:
            details["note"] = " ".join(self._notes)
        return Build(
            engine=engine,
            columns=self._prompter.columns,
            outputs=tuple(SCHEMA.names),
            batch_rows=trial.batch_rows,
            rows_per_s=trial.rows_per_s,
            details=details,
        )

    def _try_ctranslate2(self, built: Path, max_error: float | None) -> tuple[str, _Trial] | None:
        if self._device != "cpu":
            self._notes.append("On a GPU, transformers serves in float32.")
            return None
        if options := find_unsupported_options(self._model):
            self._notes.append(f"CTranslate2 is not verified to equal transformers with {', '.join(options)}.")
            return None
        directory = built / CONVERTED
        result = None
        try:
            with translate_resource_errors("converting and running the version with CTranslate2"):
                result = self._validate_ctranslate2(directory, max_error)
        except HourscoreError, ModuleNotFoundError:
            raise
        except Exception as error:  # Each architecture's converter fails in its own way.
            self._notes.append(f"CTranslate2 cannot run this model: {error}.")
        if result is None:
            shutil.rmtree(directory, ignore_errors=True)
        return result

    def _validate_ctranslate2(self, directory: Path, max_error: float | None) -> tuple[str, _Trial] | None:
        from model_registry.language.conversion import convert
        from model_registry.language.ctranslate2_engine import CTranslate2Engine

        convert(self._source, directory, self._tokenizer.backend_tokenizer, self._vocabulary_size)
        self._tokenizer.backend_tokenizer.save(str(directory / TOKENIZER))
        load_engine = partial(CTranslate2Engine, directory, self._backend, threads=self._threads)
        engine = load_engine(int8=False)
        if (length := self._find_differing_probe(engine)) is not None:
            self._notes.append(f"CTranslate2 differs from transformers on a probe of {length} tokens.")
            return None
        if self._int8 and (trial := self._try_int8(load_engine(int8=True), max_error)):
            return CTRANSLATE2_INT8, trial
        trial = self._run(engine)
        if trial.changed:
            self._notes.append(f"CTranslate2 differs from transformers in {trial.changed:.0%} of the answers.")
            return None
        return CTRANSLATE2, trial

    def _try_int8(self, engine: Engine, max_error: float | None) -> _Trial | None:
        if max_error is not None and len(self._distinct_prompts) < _MIN_INT8_PROMPTS:
            self._notes.append(
                f"Checking int8 against max_error needs {_MIN_INT8_PROMPTS} distinct prompts, "
                f"and the sample has {len(self._distinct_prompts)}."
            )
            return None
        trial = self._run(engine)
        self._details["int8_changed"] = trial.changed
        if max_error is not None and trial.changed > max_error:
            self._notes.append(f"int8 changed {trial.changed:.0%} of the answers, above max_error = {max_error}.")
            return None
        return trial

    def _try_transformers(self, built: Path) -> tuple[str, _Trial]:
        if reference.is_adapter(self._source):
            self._model.save_pretrained(built)
            self._tokenizer.save_pretrained(built)
        if has_only_batchable_options(self._model):
            engine = TransformersEngine(self._model, threads=self._threads)
            if self._find_differing_probe(engine) is None and not (trial := self._run(engine)).changed:
                return TRANSFORMERS, trial
            self._notes.append("Padding changes this model's answers, so it takes one prompt at a time.")
        else:
            self._notes.append("Its generation config would count padding, so it takes one prompt at a time.")
        trial = self._run(TransformersEngine(self._model, threads=self._threads, is_batched=False))
        if trial.changed:
            raise Refused("The model's answers cannot be reproduced. Check that its inference is deterministic.")
        return TRANSFORMERS, trial

    def _find_differing_probe(self, engine: Engine) -> int | None:
        """Return the length of the first probe on which `engine` differs from transformers, or None."""
        token_ids = set(self._tokenizer.get_vocab().values()) - self._prompter.special_tokens.keys()
        batches = create_probes(
            self._model,
            sorted(token_ids),
            self._distinct_prompts[-1],
            self._stop_criteria.ending,
            pad_long_prompts=isinstance(engine, TransformersEngine),
        )
        for batch in batches:
            completions = engine.generate(batch.prompts, batch.shared, batch.ending, return_scores=True)
            for prompt, completion in zip(batch.prompts, completions, strict=True):
                if not self._is_greedy(engine, prompt, completion, batch.ending):
                    return len(prompt)
        self._details["probe_lengths"] = sorted({len(prompt) for batch in batches for prompt in batch.prompts})
        return None

    def _is_greedy(self, engine: Engine, prompt: Tokens, completion: Completion, ending: Ending) -> bool:
        is_transformers = isinstance(engine, TransformersEngine)
        return is_greedy_completion(self._model, prompt, completion, ending, confirm_difference=is_transformers)

    def _run(self, engine: Engine) -> _Trial:
        batch_rows = engine.batch_rows
        model = LanguageModel(engine, self._prompter, self._stop_criteria, batch_rows)
        answers, rows_per_s = _timed(model, self._prompts)
        if self._device != "cpu":
            # A GPU answers a full batch nearly as soon as these few, so their rate would call a good version too slow.
            tokens = sum(len(prompt) + self._settings.max_new_tokens for prompt in self._prompts)
            repeats = min(batch_rows // len(self._prompts), engine.token_budget // tokens)
            _, rows_per_s = _timed(model, self._prompts * max(repeats, 1))
        changed = 0
        for prompt, answer in zip(self._prompts, answers, strict=True):
            if answer is None:
                raise Inconclusive(f"A prompt of {len(prompt)} tokens does not fit in memory. Give executors more.")
            changed += not self._is_greedy(engine, prompt, Completion(answer), self._stop_criteria.ending)
        return _Trial(batch_rows, rows_per_s, changed / len(answers))


def _timed(model: LanguageModel, prompts: list[Tokens]) -> tuple[list[Tokens | None], float]:
    """The answers, and how many came in a second."""
    start = time.perf_counter()
    answers = model.batcher.answer(prompts)
    return answers, len(prompts) / (time.perf_counter() - start)


def _list_distinct_prompts(encoded: list[Tokens | BadRow]) -> list[Tokens]:
    """Return the sample's distinct prompts, shortest first."""
    prompts = sorted({tuple(prompt) for prompt in encoded if not isinstance(prompt, BadRow)}, key=lambda p: (len(p), p))
    if not prompts:
        cause = f"every row is rejected (the first because {encoded[0]})" if encoded else "there are no rows"
        raise Inconclusive(f"The version cannot be vetted on this sample: {cause}. It will be tried again.")
    return [list(prompt) for prompt in prompts]


def _choose_prompts(prompts: list[Tokens], count: int) -> list[Tokens]:
    """Return up to `count` of the sorted `prompts`, spread evenly over their lengths."""
    affordable = count * _TOKENS_PER_PROMPT * len(prompts) // sum(map(len, prompts))
    count = min(count, len(prompts), max(4, affordable))
    return [prompts[(2 * i + 1) * len(prompts) // (2 * count)] for i in range(count)]

"""The kind's two entry points. The heavy libraries are imported only by the path that needs them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pyarrow as pa

from model_registry.failures import translate_resource_errors
from model_registry.language.devices import choose_device
from model_registry.language.settings import GenerateSettings
from model_registry.model import Build, Inconclusive, Model

Precision = Literal["exact", "int8"]


def vet(
    source: Path,
    built: Path,
    sample: pa.RecordBatch,
    settings: GenerateSettings,
    *,
    threads: int,
    gpus: Sequence[str],
    precision: Precision = "exact",
    max_error: float | None = None,
) -> Build:
    """Judges the version in `source`. `built` gets what `load` needs, or stays empty if `source` will do.

    `max_error` is the largest share of the sample's answers that int8 may change.
    """
    with _needing_the_extra(), translate_resource_errors("validating the version"):
        device = choose_device(settings, gpus)
        from model_registry.language.vetting import Vetting

        vetting = Vetting(source, sample, settings, threads=threads, device=device, int8=precision == "int8")
        return vetting.build(built, max_error)


def load(
    folder: Path,
    build: Build,
    settings: GenerateSettings,
    *,
    threads: int,
    gpus: Sequence[str],
    batch_size: int | None = None,
    precision: Precision = "exact",
) -> Model:
    with _needing_the_extra(), translate_resource_errors("loading the version"):
        from tokenizers import Tokenizer

        from model_registry.language.engine import CONVERTED, CTRANSLATE2_INT8, TOKENIZER, TRANSFORMERS, Engine
        from model_registry.language.language_model import LanguageModel
        from model_registry.language.prompts import Conventions, Prompter
        from model_registry.language.stopping import StopCriteria

        device = choose_device(settings, gpus)
        engine: Engine
        if build.engine == TRANSFORMERS:
            from model_registry.language import reference
            from model_registry.language.transformers_engine import TransformersEngine

            tokenizer = reference.read_tokenizer(folder).backend_tokenizer
            model = reference.read_model(folder, device)
            engine = TransformersEngine(model, threads=threads, is_batched=build.batch_rows > 1)
        elif settings.device == "cuda":
            raise Inconclusive('This version was vetted for the CPU. Publish it again to use device = "cuda".')
        else:
            from model_registry.language.ctranslate2_engine import CTranslate2Engine

            tokenizer = Tokenizer.from_file(str(folder / CONVERTED / TOKENIZER))
            int8 = precision == "int8" and build.engine == CTRANSLATE2_INT8
            engine = CTranslate2Engine(folder / CONVERTED, tokenizer, threads=threads, int8=int8)
    conventions = Conventions.model_validate(build.details["conventions"])
    prompter = Prompter(tokenizer, conventions, settings)
    return LanguageModel(
        engine, prompter, StopCriteria(prompter, conventions, settings), batch_size or build.batch_rows
    )


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Inconclusive(
            f"Language models need {error.name} on every executor: pip install '.[llm]' in a clone"
        ) from error

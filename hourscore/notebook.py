"""`hourscore.score` and `hourscore.predict_udf`: a DataFrame through the job's own vetting and scoring."""

import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pyspark.sql import DataFrame, SparkSession

import lakestore
from hourscore.pipeline import explain_settings
from lakestore import HourscoreError, UsageError
from lakestore.documents import digest
from model_registry.cache import local_copy
from model_registry.columns import find_columns
from model_registry.language.settings import GenerateSettings
from model_registry.made_up import made_up_rows
from model_registry.registry import Registry
from model_registry.settings import ModelSettings
from model_registry.sources import Source
from model_registry.verdicts import Trial, record_verdict
from spark_jobs import frames
from spark_jobs.reading.through_spark import read_sample
from spark_jobs.spec import SAMPLE_ROWS
from spark_jobs.trials import create_column_lister


def score(
    df: DataFrame,
    model: str | os.PathLike[str],
    *,
    keep: Sequence[str] | None = None,
    batch_size: int | None = None,
    state: str | None = None,
    **settings: Any,
) -> DataFrame:
    """`df`'s columns, or those in `keep`, with the model's outputs and `rejected_reason`.

    A row that cannot be scored has null outputs and its reason. If `df` comes from an earlier call, a row keeps
    its first reason. `model` is a directory or a hub name, and `settings` are the keys of `[model]` and
    `[generate]`. The model is validated on `df`'s first rows, once, and compiled into `state`, a directory that
    executors can reach. A local Spark needs none.
    """
    _check_frame(df, "df")
    kept = list(find_columns([keep] if isinstance(keep, str) else keep or df.columns, df.columns, "The DataFrame"))
    return frames.score_frame(df, kept, _predictor(os.fspath(model), df, batch_size, state, settings))


def predict_udf(
    model: str | os.PathLike[str],
    *,
    sample: DataFrame | None = None,
    batch_size: int | None = None,
    state: str | None = None,
    **settings: Any,
) -> Any:
    """A batched UDF that gives a struct of the model's outputs and `rejected_reason`.

    It takes one struct of named columns, or the model's columns in their order. The model is vetted on `sample`'s
    first rows or, with none, on rows made up to fit its inputs. The other arguments are those of `score`.
    """
    if sample is not None:
        _check_frame(sample, "sample")
    return frames.build_udf(_predictor(os.fspath(model), sample, batch_size, state, settings))


def _check_frame(frame: object, parameter: str) -> None:
    type_name = f"{type(frame).__module__}.{type(frame).__qualname__}"
    if type_name.startswith("pyspark.sql.connect."):
        raise UsageError(f"{parameter} is a Spark Connect DataFrame. Use a session that has a SparkContext.")
    if not isinstance(frame, DataFrame):
        conversion = f"{parameter}.to_spark()" if hasattr(frame, "to_spark") else f"spark.createDataFrame({parameter})"
        raise UsageError(f"{parameter} must be a PySpark DataFrame, not {type_name}. Pass {conversion}.")


def _predictor(
    model: str, sample: DataFrame | None, batch_size: int | None, state: str | None, settings: dict[str, Any]
) -> frames.Predictor:
    context = (sample.sparkSession if sample is not None else SparkSession.active()).sparkContext
    if state is None and not frames.is_local(context):
        raise UsageError("On a cluster, give a state= folder that executors can read and write.")
    registry = _registry(model, lakestore.resolve(state or _scratch().name, Path.cwd()), settings, sample is None)
    version = registry.named(next(iter(registry.sources()), None) or registry.publish(model)).version
    verdict = registry.verdict(version)
    if verdict is None or verdict.servable is None or verdict.is_outdated:
        trial = Trial(
            state=registry.state, version=version, recipe=registry.recipe, serving=None, max_rejected=1, taken_names=()
        )
        if sample is None:
            rows = made_up_rows(local_copy(registry.state, version.checksum), registry.recipe)
        else:
            rows = read_sample(sample, SAMPLE_ROWS, create_column_lister(context, trial))
        verdict = frames.vet_on_sample(context, trial, rows)
        # A failure may be due to this DataFrame's rows, and must not decide for the next one.
        if verdict.servable:
            record_verdict(registry.state, verdict)
    if verdict.servable is None:
        rows_named = "this DataFrame" if sample is not None else "made-up rows, so pass sample="
        raise HourscoreError(f"{model} cannot score {rows_named} ({verdict.verdict}). {verdict.reason}")
    return frames.Predictor(registry.state, verdict.servable, batch_size)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="hourscore-")


def _registry(model: str, state: str, settings: dict[str, Any], made_up: bool) -> Registry:
    """One for each model and state of its files, so that a second call finds the first one's work."""
    folder = lakestore.resolve(model, Path.cwd())
    own = lakestore.join(state, digest([model, settings.get("base"), Source.read(folder).fingerprint, made_up]))
    generate = {key: settings.pop(key) for key in GenerateSettings.model_fields if key in settings}
    try:
        section = ModelSettings.model_validate(settings | {"path": f"{own}/model"}, context={"base": Path.cwd()})
        return Registry(section, section.recipe(GenerateSettings(**generate) if generate else None), own)
    except ValidationError as error:
        raise UsageError(explain_settings(error, ModelSettings)) from None

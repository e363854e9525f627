"""Vets and scores a user's own DataFrame, through `mapInArrow` or a UDF."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import SparkContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StringType, StructField, StructType

from lakestore import UsageError
from model_registry import kinds, vetting
from model_registry.columns import find_columns, select_columns
from model_registry.model import Resources
from model_registry.rejected_rows import restore_rejected_rows
from model_registry.savedmodel.values import is_list
from model_registry.verdicts import Servable, Trial, Verdict
from spark_jobs.bridge import Bridge, unpack
from spark_jobs.tasks import task_resources

REASON_COLUMN = "rejected_reason"


def is_local(context: SparkContext) -> bool:
    return str(context.master).split("[")[0] == "local"


def vet_on_sample(context: SparkContext, trial: Trial, sample: pa.RecordBatch) -> Verdict:
    cores = context.defaultParallelism if is_local(context) else None
    return context.parallelize([sample], 1).map(functools.partial(_vet, trial, cores)).collect()[0]


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Paths and settings only: each worker loads the model itself, once."""

    state: str
    servable: Servable
    batch_size: int | None
    cores: int | None = None

    @property
    def schema(self) -> StructType:
        return from_arrow_schema(kinds.output_schema(self.servable)).add(REASON_COLUMN, StringType())

    def predict(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A row for each row. A rejected one has null outputs, and its reason."""
        scored = kinds.load(self.state, self.servable, _resources(self.cores, self.batch_size)).score(batch)
        return restore_rejected_rows(scored).append_column(REASON_COLUMN, scored.reasons)


def score_frame(frame: DataFrame, keep: Sequence[str], predictor: Predictor) -> DataFrame:
    outputs, context = predictor.schema, frame.sparkSession.sparkContext
    # The reason that an earlier call wrote is merged into this call's.
    merges_reason = REASON_COLUMN in keep and isinstance(frame.schema[REASON_COLUMN].dataType, StringType)
    needed = find_columns([*keep, *predictor.servable.build.columns], frame.columns, "The DataFrame")
    keep = [name for name in keep if not (merges_reason and name == REASON_COLUMN)]
    _check_name_clashes(keep, predictor)
    kept = [StructField(name, frame.schema[needed[name]].dataType) for name in keep]
    bridge = Bridge.of(frame, needed)
    frame = frame.select(*bridge.columns())
    if predictor.servable.kind == "language" and is_local(context):
        # A session's cores per task are fixed by now. One task with all the cores holds the model once.
        frame, predictor = frame.coalesce(1), dataclasses.replace(predictor, cores=context.defaultParallelism)
    score = functools.partial(_score, bridge, keep, merges_reason, predictor)
    return frame.mapInArrow(score, StructType([*kept, *outputs.fields]))


def _check_name_clashes(keep: Sequence[str], predictor: Predictor) -> None:
    kept_names = {name.casefold() for name in keep}
    for name in predictor.schema.names:
        if name.casefold() in kept_names:
            remedy = f"Rename the DataFrame's with withColumnRenamed({name!r}, ...), or leave it out of keep=."
            if name != REASON_COLUMN and predictor.servable.kind == "savedmodel":
                remedy += f" Or rename the model's with rename={{{name!r}: ...}}."
            raise UsageError(f"The result would have two columns called {name!r}. {remedy}")


def build_udf(predictor: Predictor) -> Any:
    names = predictor.servable.build.columns

    def predict(*columns: pa.Array) -> pa.Array:
        is_struct = len(columns) == 1 and pa.types.is_struct(columns[0].type)
        if is_struct and (len(names) > 1 or names[0].casefold() in map(str.casefold, columns[0].type.names)):
            given = pa.record_batch(columns[0].flatten(), names=columns[0].type.names)
            return predictor.predict(select_columns(given, names, "The struct")).to_struct_array()
        if len(columns) == 1 < len(names) and _are_lists_of(len(names), columns[0]):
            columns = tuple(unpack(columns[0], len(names)))
        if len(columns) != len(names):
            raise UsageError(
                f"The model takes one struct with the columns {list(names)}, or just those in order, "
                "as arguments or in one array."
            )
        return predictor.predict(pa.record_batch(list(columns), names=names)).to_struct_array()

    return arrow_udf(predict, predictor.schema)  # type: ignore[call-overload]  # the stubs lack this form


def _are_lists_of(width: int, rows: pa.Array) -> bool:
    return is_list(rows.type) and pc.equal(rows.value_lengths(), width).true_count == len(rows)


def _resources(cores: int | None, batch_size: int | None = None) -> Resources:
    resources = task_resources(batch_size)
    return dataclasses.replace(resources, threads=cores) if cores else resources


def _vet(trial: Trial, cores: int | None, sample: pa.RecordBatch) -> Verdict:
    return vetting.vet(trial, sample, _resources(cores))


def _score(
    bridge: Bridge, keep: Sequence[str], merges_reason: bool, predictor: Predictor, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in map(bridge.receive, batches):
        outputs = predictor.predict(batch)
        if merges_reason:
            reasons = pc.coalesce(batch[REASON_COLUMN].cast(pa.string()), outputs[REASON_COLUMN])
            outputs = outputs.drop_columns(REASON_COLUMN).append_column(REASON_COLUMN, reasons)
        yield pa.record_batch([*batch.select(keep).columns, *outputs.columns], names=[*keep, *outputs.schema.names])

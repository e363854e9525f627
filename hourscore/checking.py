"""`hourscore check`: tries an hour's sample on this machine, changes nothing, and says what would stop a run."""

import contextlib
import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

import pyarrow as pa

import lakestore
from hourscore import hot_update, hours, jvm, publishing, validation
from hourscore.inputs import list_input, list_source, newest_folder
from hourscore.ownership import check_owner
from hourscore.pipeline import Pipeline
from lakestore import HourscoreError
from lakestore.errors import describe_error
from model_registry import vetting
from model_registry.columns import find_columns
from model_registry.holds import describe_hold
from model_registry.model import Resources
from model_registry.verdicts import Servable, Version
from spark_jobs.settings import SparkSettings
from spark_jobs.spec import ColumnLister, Input, Lookup, Table
from spark_jobs.submission import build_submission
from spark_jobs.tasks import list_trial_columns
from spark_jobs.trials import sample_reader

_RESOURCES = Resources(threads=os.cpu_count() or 1)
_QUIET = {"spark.log.level": "OFF"}


@dataclasses.dataclass
class Findings:
    pipeline: str
    paths: dict[str, str]
    input_files: int | None = None
    reader: str | None = None
    model_version: int | None = None
    engine: str | None = None
    sampled_rows: int = 0
    likely_rejects: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)

    @contextlib.contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (HourscoreError, OSError) as error:
            self.problems.append(describe_error(error))


def check(pipeline: Pipeline, hour: datetime | None) -> Findings:
    """With no hour: the last complete one, or the newest input there is."""
    chosen = pipeline.scoring_hour(hour or hours.last_complete_hour(hours.now(), pipeline.schedule.timezone))
    source = pipeline.input_folder(chosen) or pipeline.input.table or "input.sql"
    paths = {"input": source, "output": pipeline.output_folder(chosen)}
    findings = Findings(pipeline.name, paths | {"model": pipeline.model.path, "state": pipeline.state.path})
    with findings.noting_problems():
        jvm.java(os.environ)
    with findings.noting_problems():
        check_owner(pipeline)
        publishing.read_published(paths["output"], pipeline.name, chosen)
    readable = Input(folder="", files=())
    with findings.noting_problems():
        listing = _list(pipeline, chosen, findings, or_newest=hour is None)
        findings.input_files, findings.reader = len(listing.files), listing.reader
        sample, readable = read_sample(listing, pipeline.spark, lambda: ()), listing
        if sample.num_rows:
            find_columns(pipeline.input.keep, sample.schema.names, "input.keep cannot be kept: the hour")
    with findings.noting_problems():
        validation.list_holdout(pipeline)
    with findings.noting_problems():
        _try_model(pipeline, functools.partial(read_sample, readable, pipeline.spark), findings)
    return findings


@contextlib.contextmanager
def _spark(settings: SparkSettings, *, hive: bool) -> Iterator[None]:
    """A local Spark in this process, unless it has one."""
    from pyspark import SparkConf, SparkContext

    from spark_jobs.driver import explain

    local = build_submission(settings.locally(), "", name="hourscore check", tag="", kind="savedmodel", hive=hive)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    SparkContext.getOrCreate(SparkConf().setMaster(local.master).setAll(list((local.conf | _QUIET).items())))
    try:
        yield
    except HourscoreError:
        raise
    except Exception as error:
        raise HourscoreError(explain(error)) from error


def read_sample(hour: Input, settings: SparkSettings, list_columns: ColumnLister | None = None) -> pa.RecordBatch:
    with _spark(settings, hive=hour.needs_hive) if hour.reader == "spark" else contextlib.nullcontext():
        return sample_reader(hour, list_columns)()


def _list(pipeline: Pipeline, hour: datetime, findings: Findings, *, or_newest: bool) -> Input:
    settings = pipeline.input_at(hour)
    if settings.table:
        with _spark(pipeline.spark, hive=True):
            from spark_jobs.catalog import locate

            table = Table(name=settings.table, partition=settings.partition)
            return list_input(pipeline, hour, locate(Lookup(table=table)))
    is_missing = or_newest and settings.path and not lakestore.exists(settings.path)
    if is_missing and (newest := newest_folder(str(pipeline.input.path))):
        findings.notes.append(f"{settings.path} is not there yet, so {newest} stands in for it.")
        substitute = list_source(settings.model_copy(update={"path": newest}))
        return substitute.model_copy(update={"timezone": pipeline.session_timezone})
    return list_input(pipeline, hour)


def _try_model(pipeline: Pipeline, get_sample: Callable[[ColumnLister], pa.RecordBatch], findings: Findings) -> None:
    registry = pipeline.registry
    promotion = registry.last_promotion()
    verdict = promotion and registry.verdict(promotion.serving)
    if verdict and verdict.is_final and (servable := verdict.servable):
        sample = get_sample(lambda: servable.build.columns)
        _try_sample(pipeline, registry.state, verdict.version.number, servable, sample, findings)
        if (newest := next(iter(registry.sources()), 0)) > verdict.version.number:
            findings.notes.append(f"Version {newest} is newer than the serving one. See `hourscore model list`.")
        return
    if not registry.sources():
        raise hot_update.no_version(pipeline)
    if not get_sample(lambda: ()).num_rows:
        findings.notes.append("There are no rows to try the model on.")
        return
    with tempfile.TemporaryDirectory() as state:
        settled = pipeline.model.model_copy(update={"settle": timedelta(0)})
        scratch, causes = dataclasses.replace(registry, settings=settled, state=state), []
        tried: list[Version] = []
        while candidate := scratch.next_candidate(None, tried):
            tried.append(candidate.version)
            trial = validation.build_trial(pipeline, state, candidate.version, None)
            sample = get_sample(functools.partial(list_trial_columns, trial))
            verdict = vetting.vet(trial, sample, _RESOURCES)
            causes.append(hot_update.describe(verdict))
            is_serving = promotion is not None and promotion.serving == verdict.version
            if not is_serving and (hold_reason := scratch.get_hold_reason(verdict)):
                causes.append(describe_hold(verdict.version, hold_reason))
            elif verdict.servable:
                findings.notes += causes
                _try_sample(pipeline, state, verdict.version.number, verdict.servable, sample, findings)
                return
    raise (
        HourscoreError(f"There is no version to serve. {' '.join(causes)}")
        if causes
        else hot_update.no_version(pipeline)
    )


def _try_sample(
    pipeline: Pipeline, state: str, version: int, servable: Servable, sample: pa.RecordBatch, findings: Findings
) -> None:
    findings.model_version, findings.engine = version, servable.build.engine
    if sample.num_rows:
        findings.sampled_rows, reasons = vetting.try_rows(state, servable, sample, _RESOURCES)
        findings.likely_rejects = dict(reasons.most_common())
        if reasons.total() > pipeline.input.max_rejected * findings.sampled_rows:
            raise HourscoreError(
                f"{reasons.total():,} of {findings.sampled_rows:,} sampled rows would be rejected, more than "
                f"max_rejected = {pipeline.input.max_rejected:g} allows."
            )

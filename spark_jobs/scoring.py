"""The driver's side of scoring: plan, run the unfinished splits, and add up the receipts."""

import functools
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pyspark import SparkContext

from lakestore import HourscoreError
from model_registry.profile import merge_summaries
from model_registry.reasons import OUT_OF_MEMORY
from spark_jobs import tasks, trials
from spark_jobs.planning import Plan, plan_splits
from spark_jobs.slots import count_slots
from spark_jobs.source_count import start_source_count
from spark_jobs.spec import Input, Part, Scored, Scoring, Tally
from spark_jobs.work import Work

REASONS_KEPT = 20


def score_hour(context: SparkContext, job: Scoring, hour: Input) -> Scored:
    started = time.perf_counter()
    if hour.reader == "splits":
        get_source_count = start_source_count(context, hour)
        resumed, tallies = _score_splits(context, job, hour)
        source_count = get_source_count()
    else:
        from spark_jobs.partitions import score_partitions

        resumed, (tallies, source_count) = 0, score_partitions(context, job, hour)
    _check_columns(hour, tallies)
    if hour.format == "csv":
        from spark_jobs.reading.decimal_marks import check_marks

        check_marks((tally.decimal_marks for tally in tallies), hour.name)
    partitions = len(tallies) or 1
    if len({part.is_rejected for tally in tallies for part in tally.parts}) < 2:
        tallies.append(_write_empty_parts(context, job, tallies))
    tally = Tally(
        rows_in=sum(tally.rows_in for tally in tallies),
        reasons=_truncate_reasons(_sum_counts(tally.reasons for tally in tallies)),
        fills=_sum_counts(tally.fills for tally in tallies),
        byte_ranges=tuple(byte_range for tally in tallies for byte_range in tally.byte_ranges),
        line_count=sum(tally.line_count for tally in tallies),
        skipped_lines=_sum_counts(tally.skipped_lines for tally in tallies),
        parts=_with_one_schema(context, job, [part for tally in tallies for part in tally.parts]),
        scores=merge_summaries([(tally.rows_scored, tally.scores) for tally in tallies]),
        features=merge_summaries([(tally.rows_in, tally.features) for tally in tallies]),
        worker_peak_mb=max(tally.worker_peak_mb for tally in tallies),
    )
    job_s = round(time.perf_counter() - started, 3)
    shadow = trials.shadow(context, job, hour) if tally.rows_scored else None
    return Scored(
        tally=tally,
        source_count=source_count,
        partitions=partitions,
        splits_resumed=resumed,
        job_s=job_s,
        shadow=shadow,
    )


def _sum_counts(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter[str]())


def _truncate_reasons(reasons: Counter[str]) -> dict[str, int]:
    """Keep the most frequent causes, and lack of memory however rare, because a rerun depends on it."""
    frequent = dict(reasons.most_common(REASONS_KEPT))
    return frequent | ({OUT_OF_MEMORY: reasons[OUT_OF_MEMORY]} if OUT_OF_MEMORY in reasons else {})


def _score_splits(context: SparkContext, job: Scoring, hour: Input) -> tuple[int, list[Tally]]:
    work = Work(job.work)
    if (plan := Plan.read_if_intact(work.plan)) is None:
        work.remove_receipts()
        _plan(context, job, hour).create_or_repair(work.plan)
        plan = Plan.read(work.plan)
    finished = work.collect_resumable_splits()
    tallies = list(finished.values())
    if pending := [split for split in plan.splits if split.index not in finished]:
        score = functools.partial(tasks.score, job, hour.without_files())
        tallies += context.parallelize(pending, len(pending)).map(score).collect()
    return len(finished), tallies


def _plan(context: SparkContext, job: Scoring, hour: Input) -> Plan:
    from spark_jobs.reading.direct import DECODE_S_PER_BYTE, rows_per_byte

    s_per_byte = rows_per_byte(hour) / job.servable.build.rows_per_s if job.servable else 0
    s_per_byte += DECODE_S_PER_BYTE.get(hour.format, 0)
    return plan_splits(hour.files, slots=count_slots(context), model_s_per_byte=s_per_byte, partitions=job.partitions)


def _check_columns(hour: Input, tallies: Sequence[Tally]) -> None:
    absent = [set(tally.absent) for tally in tallies if tally.rows_in]
    if absent and (missing := set.intersection(*absent)):
        raise HourscoreError(f"No row in {hour.name} has a column {min(missing)!r}.")


def _write_empty_parts(context: SparkContext, job: Scoring, tallies: Sequence[Tally]) -> Tally:
    """Spark runs no task for a partition without rows, which may be the first, or all of them."""
    if known := next((part.columns for tally in tallies for part in tally.parts), None):
        job = job.model_copy(update={"sample_schema": known})
    return context.parallelize([job], 1).map(tasks.score_nothing).collect()[0]


def _with_one_schema(context: SparkContext, job: Scoring, parts: Sequence[Part]) -> tuple[Part, ...]:
    """Where input files differ in a kept column's type, rewrites the narrower parts: readers expect one schema."""
    result = []
    for rejected in (False, True):
        group = [part for part in parts if part.is_rejected == rejected]
        group = [part for part in group if part.rows] or group[:1]
        if len(schemas := {part.columns for part in group}) > 1:
            from model_registry.schemas import decode, encode, widest

            rewrite = functools.partial(tasks.widen, job.work, encode(widest(map(decode, sorted(schemas)))))
            group = context.parallelize(group, len(group)).map(rewrite).collect()
        result += group
    return tuple(sorted(result, key=lambda part: part.name))

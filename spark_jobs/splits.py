"""Scores one split: read, score, write the parts, commit the receipt."""

import contextlib
import resource
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from lakestore import HourscoreError, join
from model_registry import kinds, schemas
from model_registry.columns import select_columns
from model_registry.input_columns import list_numeric_columns
from model_registry.model import Model, Resources, ScoredBatch
from model_registry.reasons import count_causes
from spark_jobs.parts import PartWriter
from spark_jobs.planning import Split
from spark_jobs.profiling import Sampler
from spark_jobs.reading.ahead import read_ahead
from spark_jobs.reading.decimal_marks import record_marks
from spark_jobs.reading.direct import read_piece
from spark_jobs.reading.rows import SPARK_TYPE, Rows
from spark_jobs.spec import REJECTED_COLUMNS, REJECTED_FOLDER, VERSION_COLUMN, ByteRange, Input, Scoring, Tally
from spark_jobs.work import Receipt, Work

CALLS_PER_READ = 8
READ_S = 0.05
"""A read covers at least this much of the model's time, so that the cost per column of a batch stays small."""
SAMPLED_SCORES = 4096
SAMPLED_FEATURES = 512


def score_split(job: Scoring, hour: Input, split: Split, resources: Resources) -> Tally:
    byte_ranges: list[ByteRange] = []
    tally = score_rows(job, split.index, read_ahead(_read(job, hour, split, byte_ranges)), resources)
    tally = tally.model_copy(update={"byte_ranges": tuple(byte_ranges)})
    receipt = Work(job.work).receipt(split.index)
    return tally if Receipt(tally=tally).create_if_absent(receipt) else Receipt.read(receipt).tally


def score_rows(job: Scoring, index: int, reads: Iterable[Rows], resources: Resources) -> Tally:
    """Writes one task's parts, whichever way its rows were read."""
    model = kinds.load(job.state, job.servable, resources) if job.servable else None
    rows_in, reasons, fills = 0, Counter[str](), Counter[str]()
    line_count, skipped_lines = 0, Counter[str]()
    numeric_columns, decimal_marks = _list_numeric_columns(job), dict[str, set[str]]()
    absent = frozenset(job.columns)
    sampled_scores, sampled_features = Sampler(SAMPLED_SCORES), Sampler(SAMPLED_FEATURES, rest=7)
    with contextlib.ExitStack() as files:
        prefix = f"part-{index:05d}"
        scores = PartWriter(job.work, prefix, files)
        rejects = PartWriter(job.work, join(REJECTED_FOLDER, prefix), files)
        for rows in reads:
            line_count += rows.line_count or 0
            skipped_lines.update(rows.skipped_lines)
            # The first split writes its parts even without rows, so that both folders can always be read.
            with_schema = index == 0 and not rows_in
            if not rows.batch.num_rows and not with_schema:
                continue
            scored = _score(model, rows)
            if rows.line_count is not None:
                record_marks(decimal_marks, rows.batch, numeric_columns)
            rows_in += rows.batch.num_rows
            absent &= rows.absent
            fills.update(scored.fills)
            kept = rows.batch.select(job.keep)
            why = scored.reasons.drop_null()
            if len(why) or with_schema:
                rejected = scored.reasons.is_valid()
                rejects.write(_extend(kept.filter(rejected), REJECTED_COLUMNS, [why, _sources(rows, rejected)]))
                kept = kept.filter(scored.reasons.is_null())
                reasons += count_causes(why)
            version = pa.repeat(pa.scalar(job.version, pa.int64()), kept.num_rows)
            outputs = scored.outputs
            scores.write(_extend(kept, [*outputs.schema.names, VERSION_COLUMN], [*outputs.columns, version]))
            if job.servable and outputs.num_rows:
                sampled_scores.add(outputs)
                sampled_features.add(rows.batch.select(job.servable.build.columns))
        parts = (*scores.close(), *rejects.close())
    return Tally(
        rows_in=rows_in,
        reasons=reasons,
        absent=absent,
        fills=fills,
        line_count=line_count,
        skipped_lines=skipped_lines,
        decimal_marks=decimal_marks,
        parts=parts,
        scores=sampled_scores.summaries(quantiles=True),
        features=sampled_features.summaries(quantiles=False),
        worker_peak_mb=_peak_mb(),
    )


def _list_numeric_columns(job: Scoring) -> list[str]:
    return list_numeric_columns(job.servable) if job.servable else []


def _score(model: Model | None, rows: Rows) -> ScoredBatch:
    if rows.unreadable is not None or not rows.batch.num_rows:
        empty = pa.RecordBatch.from_pylist([], model.schema if model else pa.schema([]))
        return ScoredBatch(empty, pa.nulls(0, pa.string()) if rows.unreadable is None else rows.unreadable)
    if model is None:
        raise HourscoreError("There is no version to serve.")
    return model.score(rows.batch)


def _read(job: Scoring, hour: Input, split: Split, byte_ranges: list[ByteRange]) -> Iterator[Rows]:
    """Yield the split's rows, and append each range to `byte_ranges` once it is exhausted."""
    rows, is_read = 1, False
    if job.servable:
        build = job.servable.build
        call_rows = job.batch_size or build.batch_rows
        rows = call_rows * max(CALLS_PER_READ, int(build.rows_per_s * READ_S / call_rows))
    # A text feature, such as a version number, must not decide a CSV file's decimal mark any more than a kept column.
    text_columns = set(job.columns).difference(_list_numeric_columns(job), hour.known_columns)
    hour = hour.model_copy(update={"known_columns": (*hour.known_columns, *sorted(text_columns))})
    for piece in split.pieces:
        for read in read_piece(hour, piece, split, job.columns, rows):
            is_read = True
            yield read
        byte_ranges.append(ByteRange(piece.name, piece.start, piece.end))
    if not is_read:
        yield no_rows(job)


def no_rows(job: Scoring) -> Rows:
    """The kept columns of an hour that does not show their types."""
    if job.sample_schema:
        return Rows(select_columns(pa.RecordBatch.from_pylist([], schemas.decode(job.sample_schema)), job.keep), None)
    return Rows(pa.record_batch({name: pa.nulls(0) for name in job.keep}), None)


def _sources(rows: Rows, rejected: pa.Array) -> pa.Array:
    if not isinstance(rows.source, pa.Array):
        return pa.repeat(pa.scalar(rows.source, pa.string()), rejected.true_count)
    uris = pc.dictionary_encode(rows.source.filter(rejected))
    files = [unquote(uri).removeprefix("file://") or None for uri in uris.dictionary.to_pylist()]
    return pa.array(files, pa.string()).take(uris.indices)


def _extend(batch: pa.RecordBatch, names: Sequence[str], columns: Sequence[pa.Array]) -> pa.RecordBatch:
    own = [
        field if SPARK_TYPE in (field.metadata or {}) else pa.field(field.name, field.type) for field in batch.schema
    ]
    schema = pa.schema([*own, *zip(names, (column.type for column in columns), strict=True)])
    return pa.record_batch([*batch.columns, *columns], schema=schema)


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)

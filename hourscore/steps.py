"""The steps of one hour. The DAG and `hourscore run` call the same ones, and they share nothing but files."""

import contextlib
import logging
import time

import lakestore
from hourscore import approval, hot_update, hours, identity, publishing, tables
from hourscore.attempt import Attempt, DeadlinePassed, Final
from hourscore.drift import measure_drift
from hourscore.inputs import NotReady, list_input
from hourscore.launching import Launch, run_application, spark_submit
from hourscore.ledger import Record
from hourscore.operations import retention
from hourscore.publishing import Manifest
from hourscore.workspace import Workspace, take_over
from lakestore import HourscoreError, join
from lakestore.errors import describe_error
from model_registry.reasons import has_out_of_memory_rows
from model_registry.verdicts import Verdict
from spark_jobs.completeness import IncompleteOutputError, check_completeness
from spark_jobs.spec import REJECTED_COLUMNS, VERSION_COLUMN, Input, Scored, Scoring, Shadow
from spark_jobs.work import Work

log = logging.getLogger("hourscore")

POLL_S = 1


def run_hour(attempt: Attempt, launch: Launch) -> Record:
    """All the steps. An expected failure is in the record, not raised."""
    try:
        with contextlib.suppress(HourscoreError, OSError):
            while not input_is_ready(attempt, launch):
                time.sleep(POLL_S)
            if look_for_version(attempt):
                vet(attempt, launch)
            score(attempt, launch)
            publish(attempt, launch)
    finally:
        record(attempt)
    return attempt.record


def input_is_ready(attempt: Attempt, launch: Launch = spark_submit) -> bool:
    with attempt.step("wait", since=attempt.record.started_at):
        publishing.finish_intents(attempt.pipeline.state.path)
        try:
            _input(attempt, launch)
        except NotReady as lacking:
            if not attempt.record.notes:
                attempt.note(str(lacking))
                log.info("Waiting for it, until %s at the latest.", hours.label(attempt.record.deadline))
            return False
    return True


def look_for_version(attempt: Attempt) -> bool:
    """Whether there is a version to vet. It is sealed by then."""
    with attempt.step("look"):
        return hot_update.find_pending(attempt) is not None


def vet(attempt: Attempt, launch: Launch) -> None:
    with attempt.step("vet"):
        hot_update.vet_pending(attempt, _input(attempt, launch), launch)


def score(attempt: Attempt, launch: Launch) -> None:
    with attempt.step("score"):
        input_snapshot = _input(attempt, launch)
        try:
            _score(attempt, input_snapshot, launch)
        except HourscoreError as error:
            if not attempt.pipeline.registry.repair_snapshots(str(error)):
                raise
            attempt.note(hot_update.REPAIR_NOTE)
            hot_update.vet_pending(attempt, input_snapshot, launch)
            _score(attempt, input_snapshot, launch)


def _score(attempt: Attempt, input_snapshot: Input, launch: Launch) -> None:
    pipeline = attempt.pipeline
    verdict = hot_update.choose(attempt, lambda: _has_rows(input_snapshot))
    if verdict is None and (not pipeline.registry.sources() or _has_rows(input_snapshot)):
        raise hot_update.no_version(pipeline)
    servable = verdict.servable if verdict else None
    if verdict and servable:
        attempt.update(
            model_version=verdict.version.number,
            model_checksum=verdict.version.checksum,
            engine=servable.build.engine,
            batch_size=pipeline.spark.batch_size or servable.build.batch_rows,
        )
    attempt.update(identity=identity.compute_identity(attempt, input_snapshot), reader=input_snapshot.reader)
    folder, published = _take_over(attempt)
    if published and identity.is_up_to_date(attempt, published):
        return
    if verdict:
        approval.check_may_replace(attempt, verdict.version, published)
    work = identity.get_work(attempt, folder, input_snapshot, servable, published)
    if (scored := Scored.read_if_intact(work.result)) and not has_out_of_memory_rows(scored.tally.reasons):
        return
    lakestore.remove(work.result)
    for entry in lakestore.list_dir(folder):
        if entry.is_dir and entry.name != lakestore.basename(work.folder):
            lakestore.remove(join(folder, entry.name))
    work.create()
    job = Scoring(
        work=work.folder,
        state=pipeline.state.path,
        keep=pipeline.input.keep or _unread_columns(verdict),
        version=attempt.record.model_version,
        servable=servable,
        sample_schema=verdict.sample_schema if verdict else None,
        batch_size=pipeline.spark.batch_size,
        partitions=pipeline.spark.partitions,
        shadow=_shadow(attempt),
    )
    log.info("Scoring %s with version %s.", input_snapshot.name, job.version)
    kind = servable.kind if servable else "savedmodel"
    outcome = run_application(attempt, folder, job, input_snapshot, kind=kind, launch=launch)
    if outcome.timed_out:
        raise DeadlinePassed(attempt.record)
    if not isinstance(outcome.result, Scored):
        raise HourscoreError(outcome.error)
    outcome.result.write(work.result)
    attempt.update(job_s=outcome.result.job_s, splits_resumed=outcome.result.splits_resumed)
    if shadow := outcome.result.shadow:
        attempt.update(shadow=shadow)
        attempt.note(f"Version {shadow.version} would move the scores by {shadow.mean_shift:.3g} on average.")
    elif job.shadow and outcome.result.tally.rows_scored:
        attempt.note(f"Version {job.shadow.version} could not be compared with the serving one on this hour.")


def publish(attempt: Attempt, launch: Launch = spark_submit) -> None:
    with attempt.step("publish"):
        output = attempt.pipeline.output_folder(attempt.hour)
        folder, manifest = _take_over(attempt)
        if manifest is None or not identity.is_up_to_date(attempt, manifest):
            work = identity.find_work(attempt, folder)
            if work is None or (scored := Scored.read_if_intact(work.result)) is None:
                raise Final("This attempt has not scored the hour. Run it again from the score step, or the start.")
            if version := attempt.record.version:
                approval.check_may_replace(attempt, version, manifest)
            publishing.stage(work, _manifest(attempt, work, scored, _input(attempt, launch)))
            if attempt.record.version and attempt.pipeline.registry.is_revoked(attempt.record.version):
                raise Final(f"Version {attempt.record.model_version} was revoked during the run. Run the hour again.")
            attempt.check()
            publishing.swap_in(attempt.pipeline.state.path, output, folder, work.staged)
            manifest = publishing.find_manifest(output)
            if manifest is None or not identity.is_up_to_date(attempt, manifest):
                raise HourscoreError(f"Something else took {output} while the hour was published. Run it again.")
        else:
            publishing.discard(output, folder)
        tables.register(attempt, launch)
        on_time = manifest.published_at <= attempt.hour + hours.HOUR + attempt.pipeline.schedule.budget
        attempt.update(
            status="published" if manifest.attempt == attempt.record.attempt else "unchanged",
            on_time=on_time,
            **manifest.model_dump(include={"rows_in", "rows_scored", "rows_rejected", "reasons"}),
        )


def record(attempt: Attempt) -> Record:
    closed = attempt.close()
    # Housekeeping must not change the hour's result.
    try:
        workspace = Workspace(attempt.pipeline.output_folder(attempt.hour))
        if not closed.landed:
            publishing.unstage_attempts(workspace.output, closed.attempt)
        if not lakestore.list_dir(own := workspace.folder(closed.attempt)):
            lakestore.remove(own, recursive=False)
            workspace.tidy()
        retention.tidy(attempt.pipeline)
    except (OSError, HourscoreError) as error:
        log.warning("Retention failed, and is tried again after the next run: %s", describe_error(error))
    return closed


def _input(attempt: Attempt, launch: Launch) -> Input:
    return list_input(attempt.pipeline, attempt.hour, tables.locate(attempt, launch))


def _has_rows(hour: Input) -> bool:
    from spark_jobs.reading.direct import count_rows

    if hour.reader == "spark":
        return bool(hour.files) or not hour.folder
    return any(count_rows(hour, file) for file in hour.files)


def _unread_columns(verdict: Verdict | None) -> tuple[str, ...]:
    """Or all of them, if the model reads all."""
    from model_registry import schemas

    if not (verdict and verdict.servable and verdict.sample_schema):
        return ()
    build, names = verdict.servable.build, schemas.decode(verdict.sample_schema).names
    written = {name.casefold() for name in (*build.outputs, VERSION_COLUMN, *REJECTED_COLUMNS)}
    free = [name for name in names if name.casefold() not in written]
    return tuple([name for name in free if name.casefold() not in map(str.casefold, build.columns)] or free)


def _shadow(attempt: Attempt) -> Shadow | None:
    registry, waiting = attempt.pipeline.registry, approval.awaiting_approval(attempt.pipeline)
    if waiting is None or waiting.servable is None or (promotion := registry.last_promotion()) is None:
        return None
    if (serving := registry.find_last_passed(promotion.serving)) is None or serving.servable is None:
        return None
    return Shadow(
        version=waiting.version.number,
        servable=waiting.servable,
        baseline=serving.servable,
        output=attempt.pipeline.vetting.output,
        deadline=attempt.record.deadline,
    )


def _take_over(attempt: Attempt) -> tuple[str, Manifest | None]:
    """The attempt's folder and what is published, once no earlier attempt can change either."""
    pipeline = attempt.pipeline
    output = pipeline.output_folder(attempt.hour)
    take_over(attempt)
    publishing.finish_replace(pipeline.state.path, output)
    # Again, because finishing an inherited replace retires the folder.
    return take_over(attempt), publishing.read_published(output, pipeline.name, attempt.hour)


def _manifest(attempt: Attempt, work: Work, scored: Scored, input_snapshot: Input) -> Manifest:
    """Raises unless the scored hour is fit to publish."""
    pipeline = attempt.pipeline
    if identity.compute_identity(attempt, input_snapshot) != attempt.record.identity:
        raise Final(
            f"{input_snapshot.name} or the pipeline file changed while the hour was scored. Run the hour again."
        )
    try:
        check_completeness(input_snapshot, scored)
    except IncompleteOutputError as error:
        lakestore.remove(work.folder)
        raise Final(f"{error} Nothing was published, and the scored splits were discarded. Run it again.") from error
    tally = scored.tally
    counts = {"rows_in": tally.rows_in, "rows_scored": tally.rows_scored, "rows_rejected": tally.rows_rejected}
    details = tally.model_dump(include={"reasons", "skipped_lines", "worker_peak_mb"})
    attempt.update(partitions=scored.partitions, **details, **counts)
    statistics = {"fills": tally.fills, "scores": tally.scores, "features": tally.features}
    attempt.update(drift=measure_drift(attempt.ledger, attempt.record.model_copy(update=statistics)), **statistics)
    if tally.rows_in and tally.rows_rejected / tally.rows_in > pipeline.input.max_rejected:
        reasons = "; ".join(f"{reason} ({rows:,})" for reason, rows in list(tally.reasons.items())[:3])
        raise Final(
            f"{tally.rows_rejected:,} of {tally.rows_in:,} rows were rejected, more than max_rejected = "
            f"{pipeline.input.max_rejected:g} allows, so nothing was published: {reasons}. Mend the input or raise it."
        )
    return Manifest(
        published_at=hours.now(),
        input=input_snapshot.folder,
        input_files=input_snapshot.files,
        has_partial_key=input_snapshot.has_partial_key,
        settings=identity.get_output_settings(attempt),
        files={part.name: part.size for part in tally.parts},
        **attempt.record.model_dump(include=set(Manifest.model_fields) - {"format"}),
    )

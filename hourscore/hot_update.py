"""Which version scores an hour: the one named, the one that it had before, or the newest good one."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta

from hourscore import hours, publishing
from hourscore.approval import awaiting_approval, describe_approval, lacks_approval
from hourscore.attempt import Attempt, Final
from hourscore.launching import Launch
from hourscore.pipeline import Pipeline
from hourscore.validation import compute_gates_key, validate_version
from lakestore.errors import describe_error
from model_registry.holds import describe_hold
from model_registry.listing import list_versions
from model_registry.promotions import Promotion
from model_registry.registry import Candidate
from model_registry.sealing import is_sealed
from model_registry.sources import NotAModelError, Source, find_keras_file
from model_registry.verdicts import Verdict, Version, record_verdict, reopen_verdicts
from spark_jobs.spec import Input

log = logging.getLogger("hourscore")

VETTING_SHARE = 0.5
"""Of the time left, if a version already serves. The rest is kept for scoring with it."""
LONGEST_SETTLE_WAIT = timedelta(minutes=2)
REPAIR_NOTE = "A sealed model was damaged, and is built again."


@dataclass(frozen=True)
class Pending:
    """A version that has to be vetted or promoted before the hour is scored."""

    candidate: Candidate
    promote: bool
    after: Promotion | None

    @property
    def is_challenger(self) -> bool:
        """Whether it could take over from a serving version, and so must pass the gates."""
        version, after = self.candidate.version, self.after
        if after is None or version in (after.serving, after.newest):
            return False
        return self.promote or version.number >= after.newest.number


def find_pending(attempt: Attempt, tried: Collection[Version] = (), *, look: bool = True) -> Pending | None:
    pending = _next_pending(attempt, tried, look=look)
    # After the settings change, the serving version goes first, so that there is one to compare with.
    if pending and pending.after and pending.is_challenger:
        serving = pending.after.serving
        if serving not in tried and not attempt.pipeline.registry.is_validated(serving):
            return Pending(Candidate(serving), False, pending.after)
    return pending


def _next_pending(attempt: Attempt, tried: Collection[Version], *, look: bool) -> Pending | None:
    pipeline, registry = attempt.pipeline, attempt.pipeline.registry
    after = registry.last_promotion()
    own = _own_version(attempt)
    if look and own is None and (after is None or not attempt.ledger.has_landed_since(attempt.hour)):
        try:
            if after is None:
                _wait_for_first_version(attempt)
            else:
                reopen_verdicts(registry.state, registry.recipe, compute_gates_key(pipeline), after.newest.number)
            candidate = registry.next_candidate(after, tried)
            if candidate and not (pipeline.vetting.approve == "manual" and registry.is_validated(candidate.version)):
                return Pending(candidate, True, after)
        except OSError as error:
            if after is None:
                raise
            attempt.note(f"Could not look for a new version: {describe_error(error)}")
    # A verdict holds for one recipe, so even the serving version is vetted again after the settings change.
    chosen = own or (after and Candidate(after.serving))
    if chosen and chosen.version not in tried and not registry.is_validated(chosen.version):
        return Pending(chosen, False, after)
    return None


def vet_pending(attempt: Attempt, input_snapshot: Input, launch: Launch) -> None:
    """Newest first, until one passes: a refused version does not hide an older good one."""
    registry, look = attempt.pipeline.registry, True
    tried: list[Version] = []
    deadline = hours.now() + attempt.time_left * VETTING_SHARE
    while pending := find_pending(attempt, tried, look=look):
        version = pending.candidate.version
        tried.append(version)
        verdict = registry.verdict(version)
        if verdict is None or not verdict.is_final:
            optional = pending.promote and pending.after is not None
            verdict = validate_version(
                attempt,
                pending.candidate,
                pending.after.serving if pending.after else None,
                input_snapshot,
                is_challenger=pending.is_challenger,
                deadline=deadline if optional else attempt.record.deadline,
                launch=launch,
            )
            if registry.repair_snapshots(verdict.reason or ""):
                attempt.note(REPAIR_NOTE)
                tried.clear()
                continue
            record_verdict(registry.state, verdict)
            attempt.note(describe(verdict))
        hold_reason = registry.get_hold_reason(verdict) if pending.promote else None
        if pending.promote:
            look = verdict.verdict == "refused" or verdict.misfit or hold_reason is not None
        if hold_reason:
            attempt.note(describe_hold(version, hold_reason))
        elif verdict.verdict == "passed" and pending.promote and attempt.pipeline.vetting.approve == "manual":
            attempt.note(describe_approval(version))
        elif verdict.verdict == "passed" and pending.promote:
            reason = f"passed vetting on hour {hours.label(attempt.hour)}"
            if registry.promote(pending.after, version, by="hot update", reason=reason):
                attempt.note(f"Version {version.number} now serves.")
        attempt.check()


def choose(attempt: Attempt, has_rows: Callable[[], bool]) -> Verdict | None:
    """The verdict of the version that scores the hour. None if no version has ever served."""
    pipeline, registry = attempt.pipeline, attempt.pipeline.registry
    own, promotion = _own_version(attempt), registry.last_promotion()
    version = own.version if own else promotion.serving if promotion else None
    if version is None:
        return None
    if revoked := registry.find_revoked(version, promotion):
        raise Final(
            f"Version {version.number} has the content of the revoked version {revoked.number}. Run `hourscore model "
            f"rollback FILE`, or `hourscore model promote FILE {version.number}` to serve it all the same."
        )
    verdict = registry.verdict(version)
    if verdict is None or verdict.is_outdated:
        raise Final(f"Version {version.number} has not been vetted with these settings. Run the whole hour again.")
    # An empty hour cannot validate a version, and needs only its output columns.
    if verdict.verdict == "inconclusive" and (earlier := registry.find_last_passed(version)) and not has_rows():
        return earlier
    if verdict.verdict != "passed":
        held = (f" Version {listed.version}: {listed.reason}" for listed in list_versions(registry) if listed.waiting)
        raise Final(f"There is no version to serve. {describe(verdict)}{''.join(held)}")
    if own and not pipeline.is_one_off and (hold_reason := registry.get_hold_reason(verdict)):
        raise Final(describe_hold(version, hold_reason))
    return verdict


def no_version(pipeline: Pipeline) -> Final:
    if waiting := awaiting_approval(pipeline):
        return Final(f"There is no version to serve. {describe_approval(waiting.version)}")
    versions = list_versions(pipeline.registry)
    causes = [f"Version {each.version} is {each.verdict}: {each.reason}" for each in versions[::-1][:3] if each.reason]
    nothing = f"{pipeline.model.path} holds no model and no numbered folder. Add one with `hourscore model publish`."
    if not versions and find_keras_file(pipeline.model.path):
        nothing = str(NotAModelError(pipeline.model.path))
    unsealed = "No version could be sealed. The warning before this error says why."
    return Final(f"There is no version to serve. {(' '.join(causes) or unsealed) if versions else nothing}")


def describe(verdict: Verdict) -> str:
    if verdict.servable is None:
        return f"Version {verdict.version.number} is {verdict.verdict}: {verdict.reason}"
    build = verdict.servable.build
    passed = f"Version {verdict.version.number} passed vetting: {build.engine}, {build.rows_per_s:,.0f} rows/s a task."
    return f"{passed} {build.details.get('note', '')}".strip()


def _own_version(attempt: Attempt) -> Candidate | None:
    """The version that the user named, else the last one that this hour had, unless that is revoked or removed."""
    registry = attempt.pipeline.registry
    if attempt.named_version is not None:
        candidate = registry.named(attempt.named_version)
        if registry.is_revoked(candidate.version):
            raise Final(f"Version {attempt.named_version} was revoked. Use another, or `hourscore model promote` it.")
        return candidate
    earlier = _find_earlier_version(attempt)
    is_usable = earlier and not registry.is_revoked(earlier) and is_sealed(registry.state, earlier.checksum)
    return Candidate(earlier) if earlier and is_usable else None


def _find_earlier_version(attempt: Attempt) -> Version | None:
    """Ignore an unapproved version that a failed attempt named. The manifest stands in for a lost record."""
    for record in reversed(attempt.ledger.attempts(attempt.hour)):
        if record.version and (record.landed or not lacks_approval(attempt.pipeline, record.version)):
            return record.version
    manifest = publishing.find_manifest(attempt.pipeline.output_folder(attempt.hour))
    return manifest.version if manifest and manifest.pipeline == attempt.pipeline.name else None


def _wait_for_first_version(attempt: Attempt) -> None:
    """With nothing to serve, a short wait for the newest version to settle beats a failed hour."""
    settings = attempt.pipeline.model
    if settings.ready_file is None and (location := next(iter(attempt.pipeline.registry.sources().values()), None)):
        source = Source.read(location)
        wait = source.changed_at + settings.settle - hours.now()
        short = timedelta(0) < wait <= min(LONGEST_SETTLE_WAIT, attempt.time_left * VETTING_SHARE)
        if short and source.waiting_for(settings, hours.now()):
            log.info("Waiting %.0f s for %s to settle.", wait.total_seconds(), location)
            time.sleep(wait.total_seconds())

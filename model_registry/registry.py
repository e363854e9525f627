"""One pipeline's versions: which one serves, and which one to look at next."""

import contextlib
import functools
import logging
import os
import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import lakestore
from lakestore import HourscoreError, UsageError, join
from lakestore.errors import is_out_of_space
from model_registry import overwrites, sources
from model_registry.content import has_same_content
from model_registry.holds import find_hold_reason, get_revoked_match
from model_registry.language.checkpoint import ADAPTER_CONFIG, BASE, fetch, is_checkpoint, missing_base
from model_registry.promotions import Action, Promotion, append_promotion, last_promotion, read_promotions
from model_registry.sealing import (
    confirm_copy,
    find_seal,
    find_snapshots_in,
    is_intact,
    is_sealed,
    read_seal,
    record_leftover_files,
    seal,
)
from model_registry.settings import ModelSettings, Recipe
from model_registry.source_listings import find_listing, record_listing
from model_registry.sources import Source
from model_registry.verdicts import (
    RevokedModel,
    Verdict,
    Version,
    iter_stored_verdicts,
    list_validated_versions,
    list_verdicts,
    read_verdict,
)

log = logging.getLogger("hourscore")


@dataclass(frozen=True)
class Candidate:
    version: Version
    source: Source | None = None
    """None for a version that was sealed whole before, whose folder may be gone."""


@dataclass(frozen=True)
class Registry:
    settings: ModelSettings
    recipe: Recipe
    state: str

    def last_promotion(self) -> Promotion | None:
        return last_promotion(self.state)

    def is_revoked(self, version: Version) -> bool:
        return self.find_revoked(version, self.last_promotion()) is not None

    def find_revoked(self, version: Version, promotion: Promotion | None) -> Version | None:
        """Return the version that `promotion` lists as revoked and that has the content of `version`."""
        revoked = promotion.revoked if promotion else ()
        return next((other for other in revoked if has_same_content(self.state, version, other)), None)

    def list_revoked_versions(self) -> set[Version]:
        """Return the revoked versions, and the validated ones that have their content."""
        promotion = self.last_promotion()
        if not (promotion and promotion.revoked):
            return set()
        versions = list_validated_versions(self.state)
        return {*promotion.revoked, *(version for version in versions if self.find_revoked(version, promotion))}

    def list_revoked_models(self) -> tuple[RevokedModel, ...]:
        """Return the revoked versions that retention has not removed, the last revoked first."""
        promotion = self.last_promotion()
        verdicts = map(self.find_last_passed, reversed(promotion.revoked if promotion else ()))
        return tuple(
            RevokedModel(version=verdict.version, servable=verdict.servable)
            for verdict in verdicts
            if verdict and verdict.servable and is_sealed(self.state, verdict.version.checksum)
        )

    def find_newest_good_version(self) -> Version | None:
        """Return the highest version that passed validation, and is neither revoked nor held for revoked scores."""
        promotion = self.last_promotion()
        versions = [
            verdict.version
            for verdict in reversed(self.verdicts())
            if verdict.verdict == "passed"
            and not self.find_revoked(verdict.version, promotion)
            and (not get_revoked_match(verdict, promotion) or self.has_served(verdict.version))
        ]
        return max(versions, key=lambda version: version.number, default=None)

    def has_served(self, version: Version) -> bool:
        """Return whether the version was ever promoted, or has the content of the serving one."""
        if (last := self.last_promotion()) is None:
            return False
        return has_same_content(self.state, version, last.serving) or any(
            promotion.serving == version for promotion in read_promotions(self.state)
        )

    def is_validated(self, version: Version) -> bool:
        verdict = self.verdict(version)
        return verdict is not None and verdict.is_final

    def find_last_passed(self, version: Version) -> Verdict | None:
        """Return the version's passing verdict, or else its last one under other settings or older checks."""
        stored = (verdict for _, _, verdict in iter_stored_verdicts(self.state, version))
        # An outdated language build may lack the chat template, which workers now need to load it.
        loadable = [
            verdict
            for verdict in stored
            if verdict.servable and not (verdict.is_outdated and verdict.servable.kind == "language")
        ]
        return max(loadable, key=lambda verdict: (verdict.recipe == self.recipe.key, verdict.vetted_at), default=None)

    def get_hold_reason(self, verdict: Verdict) -> str | None:
        """Return why a version that passed must not serve until a person promotes it, whatever `approve` says."""
        if verdict.servable is None:
            return None
        reason = find_hold_reason(self.state, verdict, self.last_promotion())
        return None if reason is None or self.has_served(verdict.version) else reason

    def verdict(self, version: Version) -> Verdict | None:
        return read_verdict(self.state, version, self.recipe)

    def verdicts(self) -> list[Verdict]:
        return list_verdicts(self.state, self.recipe)

    def sources(self) -> dict[int, str]:
        """Each version's folder, newest first. A bare model is listed under the number that it has, or would get."""
        path = self.settings.path
        if (numbered := sources.list_versions(path)) or not sources.is_bare(path):
            return numbered
        return {overwrites.number_for(self.state, self._sealed_checksum(Source.read(path)), self._highest()): path}

    def _highest(self) -> int:
        """Numbers are never used twice, even if trainers have deleted their folders."""
        promotion = self.last_promotion()
        return max([promotion.newest.number if promotion else 0, *(each.version.number for each in self.verdicts())])

    def publish(self, source: str) -> int:
        """Takes a folder or a hub name."""
        above = self._highest()
        try:
            folder = lakestore.resolve(source, Path.cwd())
        except ValueError as error:
            raise UsageError(f"The model cannot be read: {error}.") from None
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not Path(source).parent.is_dir()
        if not lakestore.exists(folder) and not is_hub_name:
            raise UsageError(f"There is no folder {folder}.")
        if not is_hub_name and not (Path(folder).is_dir() and is_checkpoint(os.listdir(folder))):
            return sources.publish(folder, self.settings.path, above)
        with tempfile.TemporaryDirectory() as into:
            whole = fetch(source if is_hub_name else folder, self.settings.base, Path(into))
            return sources.publish(str(whole), self.settings.path, above)

    def next_candidate(self, after: Promotion | None, tried: Collection[Version]) -> Candidate | None:
        """The newest whole version that could take over from `after`, sealed."""
        if after and after.held:
            log.info("Automatic promotion is on hold. `hourscore model promote` ends the hold.")
            return None
        floor = after.newest.number if after and after.source == self.settings.path else 0
        for number, location in self.sources().items():
            if number < floor:
                break
            try:
                candidate = self._seal(number, location)
            except (HourscoreError, OSError) as error:
                if is_out_of_space(error):
                    raise
                log.warning("Version %d is passed over: %s", number, error)
                continue
            if after and candidate.version in (after.serving, after.newest):
                break
            if candidate.version not in tried and not self._is_ruled_out(candidate.version, after):
                return candidate
        return None

    def _is_ruled_out(self, version: Version, after: Promotion | None) -> bool:
        if self.find_revoked(version, after):
            return True
        verdict = self.verdict(version)
        if verdict is None or not verdict.is_final:
            return False
        return verdict.verdict == "refused" or self.get_hold_reason(verdict) is not None

    def repair_snapshots(self, error_text: str) -> bool:
        """Repair the damaged snapshots that an error names, and return whether that changed anything.

        A version is sealed again from its directory. Any other snapshot loses its verdicts, so it is built again.
        """
        is_changed = False
        for checksum in find_snapshots_in(error_text):
            if is_intact(self.state, checksum):
                continue
            for location in self.sources().values():
                source = Source.read(location)
                if self._sealed_checksum(source) == checksum:
                    with contextlib.suppress(HourscoreError):
                        is_changed |= self._seal_files(source) == checksum
            if not is_intact(self.state, checksum):
                for location, _, verdict in iter_stored_verdicts(self.state):
                    if verdict.servable and verdict.servable.files == checksum:
                        lakestore.remove(location)
                        is_changed = True
        return is_changed

    def named(self, number: int) -> Candidate:
        """The version that a user means by a number: what its folder holds now, else its last sealed copy."""
        if location := self.sources().get(number):
            return self._seal(number, location)
        for verdict in reversed(self.verdicts()):
            if verdict.version.number == number:
                return Candidate(verdict.version)
        raise UsageError(f"There is no version {number} in {self.settings.path}. See `hourscore model list`.")

    def sealed_version(self, number: int, source: Source) -> Version | None:
        checksum = self._sealed_checksum(source)
        return Version(number=number, checksum=checksum) if checksum else None

    def _sealed_checksum(self, source: Source) -> str | None:
        listing = find_listing(self.state, source, self.settings.base)
        return listing.checksum if listing else None

    def _seal(self, number: int, location: str) -> Candidate:
        source = Source.read(location)
        checksum = self._sealed_checksum(source)
        if checksum is None or find_seal(self.state, checksum) is None:
            checksum = self._seal_files(source)
        if source.is_confirmed(self.settings, read_seal(self.state, checksum).files):
            confirm_copy(self.state, checksum)
        if location == self.settings.path:
            number = overwrites.claim_number(self.state, checksum, self._highest())
        return Candidate(Version(number=number, checksum=checksum), source)

    def _seal_files(self, source: Source) -> str:
        location = source.location
        if source.over_limit:
            raise UsageError(source.over_limit)
        if waiting := source.waiting_for(self.settings, datetime.now(UTC)):
            raise HourscoreError(f"{location} is not ready: {waiting}.")
        files = {file.name: join(location, file.name) for file in source.files}
        with tempfile.TemporaryDirectory() as folder:
            # An adapter's base is fetched here, so that executors never contact a hub.
            read_config = functools.partial(lakestore.read_bytes, join(location, ADAPTER_CONFIG))
            if base := missing_base(source.names, read_config, self.settings.base, Path(folder)):
                base_files = (file for file in base.rglob("*") if file.is_file())
                files |= {join(BASE, file.relative_to(base).as_posix()): str(file) for file in base_files}
            checksum = seal(self.state, files)
        if not source.is_unchanged():
            raise HourscoreError(f"{location} changed while it was sealed.")
        listing = record_listing(self.state, source, self.settings.base, checksum)
        record_leftover_files(self.state, checksum, listing.leftover_files)
        return checksum

    def promote(
        self,
        after: Promotion | None,
        version: Version,
        *,
        by: str,
        reason: str,
        action: Action = "promote",
        held: bool = False,
    ) -> Promotion | None:
        """None if the serving version has changed since `after` was read."""
        verdict = self.verdict(version)
        # A version that has served may lack a verdict for these settings. The next run validates it first.
        may_return = verdict is None and is_sealed(self.state, version.checksum) and self.has_served(version)
        if not may_return and (verdict is None or verdict.verdict != "passed"):
            raise HourscoreError(f"Version {version.number} has not passed vetting, so it cannot serve.")
        return append_promotion(
            self.state, after, version, source=self.settings.path, by=by, reason=reason, action=action, held=held
        )

    def passed(self, number: int) -> Version:
        """The last version of that number to pass vetting."""
        for verdict in reversed(self.verdicts()):
            if verdict.version.number == number and verdict.verdict == "passed":
                return verdict.version
        raise HourscoreError(
            f"Version {number} has not passed vetting, so it cannot serve. See `hourscore model list`."
        )

    def before(self, current: Promotion) -> Version:
        """The version to roll back to."""
        for promotion in reversed(read_promotions(self.state)):
            version = promotion.serving
            if not has_same_content(self.state, version, current.serving) and not self.find_revoked(version, current):
                return version
        raise HourscoreError(f"No version served before {current.serving.number}, so there is none to return to.")

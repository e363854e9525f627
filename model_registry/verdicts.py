"""What vetting found, stored once for each version and recipe."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import Field

import lakestore
from lakestore import Entry, join
from lakestore.documents import Document, Value
from model_registry.gates import Gates
from model_registry.model import Build
from model_registry.settings import Recipe

Kind = Literal["savedmodel", "language"]

CHECKS_SUFFIX = "-checks2"
"""In each verdict's file name. Change it with any stricter check, so that every version is validated again."""


class Version(Value):
    """A number is not enough: a version whose files change is another version."""

    number: int
    checksum: str

    @classmethod
    def from_fields(cls, number: int | None, checksum: str | None) -> Version | None:
        return None if number is None or checksum is None else cls(number=number, checksum=checksum)


class Servable(Value):
    """All that a worker needs to load a version that passed."""

    kind: Kind
    files: str
    """The checksum of the sealed folder to load: the compiled model, or the version itself."""
    source: str | None = None
    """The checksum of the version itself, which scores the calls that a compiled engine cannot."""
    build: Build
    recipe: Recipe


class RevokedModel(Value):
    version: Version
    servable: Servable


class Trial(Value):
    """What to vet, and what to compare it with."""

    state: str
    version: Version
    recipe: Recipe
    serving: Servable | None
    max_rejected: float
    taken_names: tuple[str, ...]
    """The output's other columns."""
    gates: Gates = Gates()
    gates_key: str | None = None
    """Stands for all that the gates' ruling rests on. None where no gate applies, as for a version named by hand."""
    budget_s: float = 3600
    rows_per_slot: float = 0
    recent_row_count: int = 0
    """The largest recent hour, so that a small hour does not let a slow version pass."""
    is_serving: bool = False
    """Whether the version has scored other hours, so that rows on which it fails are the hour's fault."""
    revoked: tuple[RevokedModel, ...] = ()
    """The revoked versions of which it may be another export."""


class Verdict(Document):
    version: Version
    recipe: str
    verdict: Literal["passed", "refused", "inconclusive"]
    reason: str | None = None
    vetted_at: datetime
    servable: Servable | None = None
    misfit: bool = False
    """Inconclusive because it does not fit the rows, so an older version is worth trying."""
    sample_schema: str | None = None
    """The sample's Arrow schema in base64. An hour with no files takes its column types from it."""
    evidence: dict[str, float] = {}
    """What was measured beside the serving version."""
    gates_key: str | None = None
    """Set if a gate refused it. The verdict lasts only while the pipeline's key is this one."""
    skipped_gates: bool = False
    """Set if the serving version could not be loaded for the comparison. Only a person may then promote it."""
    revoked_match: Version | None = None
    """A revoked version that gives the same scores on the sample. Only a person may then promote it."""
    is_outdated: bool = Field(default=False, exclude=True)
    """Set on reading, if it predates the current checks."""

    @property
    def is_final(self) -> bool:
        """Whether the version needs no further validation."""
        return self.verdict != "inconclusive" and not self.is_outdated


def _get_prefix(version: Version) -> str:
    return f"{version.number}-{version.checksum}-"


def _location(state: str, version: Version, recipe: str, *, final: bool, checks: str = CHECKS_SUFFIX) -> str:
    return join(state, "verdicts", f"{_get_prefix(version)}{recipe}{checks}{'' if final else '-open'}.json")


def read_verdict(state: str, version: Version, recipe: Recipe) -> Verdict | None:
    """Return the final verdict, else the last inconclusive one, else one that predates the current checks."""
    for checks, final in itertools.product((CHECKS_SUFFIX, ""), (True, False)):
        if verdict := Verdict.read_if_intact(_location(state, version, recipe.key, final=final, checks=checks)):
            return verdict.model_copy(update={"is_outdated": checks != CHECKS_SUFFIX})
    return None


def iter_stored_verdicts(state: str, version: Version | None = None) -> Iterator[tuple[str, Entry, Verdict]]:
    """Yield the location, entry and content of each intact verdict, of any recipe. `version` restricts them."""
    directory, prefix = join(state, "verdicts"), _get_prefix(version) if version else ""
    for entry in lakestore.list_dir(directory):
        location = join(directory, entry.name)
        if entry.name[0].isdigit() and entry.name.startswith(prefix) and (verdict := Verdict.read_if_intact(location)):
            yield location, entry, verdict.model_copy(update={"is_outdated": CHECKS_SUFFIX not in entry.name})


def record_verdict(state: str, verdict: Verdict) -> None:
    """The first final verdict stands."""
    location = _location(state, verdict.version, verdict.recipe, final=verdict.is_final)
    lakestore.make_dirs(lakestore.parent(location))
    if verdict.is_final:
        verdict.create_or_repair(location)
    else:
        verdict.write(location)


def reopen_verdicts(state: str, recipe: Recipe, gates_key: str, lowest: int) -> None:
    """Forgets the refusals, from version `lowest` on, by gates that have changed since."""
    for version in list_validated_versions(state):
        verdict = read_verdict(state, version, recipe) if version.number >= lowest else None
        if verdict and verdict.gates_key not in (None, gates_key):
            lakestore.remove(_location(state, version, recipe.key, final=True))


def list_validated_versions(state: str) -> set[Version]:
    names = (entry.name.split("-") for entry in lakestore.list_dir(join(state, "verdicts")))
    return {Version(number=int(name[0]), checksum=name[1]) for name in names if name[0].isdigit() and name[1:]}


def list_verdicts(state: str, recipe: Recipe) -> list[Verdict]:
    """Oldest first."""
    verdicts = filter(None, (read_verdict(state, version, recipe) for version in list_validated_versions(state)))
    return sorted(verdicts, key=lambda verdict: verdict.vetted_at)

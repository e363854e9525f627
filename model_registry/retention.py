"""Removes sealed models that nothing can need any more."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import lakestore
from lakestore import Entry, HourscoreError, join
from model_registry.content import preserve_identity
from model_registry.registry import Registry
from model_registry.sealing import list_sealed, remove_sealed
from model_registry.source_listings import SealedListing
from model_registry.verdicts import Version, iter_stored_verdicts

SEALING_TAKES = timedelta(days=1)
"""A draft, or a copy that no file names yet, may be part of a vetting under way until it is this old."""
RETIRED = "retired"


@dataclass(frozen=True)
class _Reference:
    """A file that would lead a run to sealed folders."""

    location: str
    entry: Entry
    number: int | None
    checksum: str
    compiled: str | None = None
    refused: bool = False


def remove_unused(registry: Registry, used: Collection[Version], before: datetime) -> None:
    """Keeps what was sealed or vetted since `before`, `used`, and the serving, previous and newer versions."""
    state, promotion = registry.state, registry.last_promotion()
    sealed = list_sealed(state)
    if promotion is None or all(_is_newer(entry, before) for entry in sealed):
        return
    for version in promotion.revoked:
        preserve_identity(state, version)
    verdicts, listings = _verdicts(state), _listings(state)
    references = verdicts + listings
    kept = {promotion.serving.checksum, *(version.checksum for version in used)}
    with contextlib.suppress(HourscoreError):
        kept.add(registry.before(promotion).checksum)
    kept |= {each.checksum for each in references if (each.number or 0) > promotion.serving.number}
    kept |= {each.checksum for each in references if _is_newer(each.entry, before)}
    kept |= {entry.name for entry in sealed if _is_newer(entry, before)}

    # Without its verdict a version cannot be promoted, and without its listing it is sealed again if it is named.
    # A refusal stays, as it needs no files.
    retiring = [each for each in verdicts if each.checksum not in kept and not each.refused]
    moves = [(each.location, join(state, "verdicts", RETIRED, each.entry.name)) for each in retiring]
    _move(moves)
    if registry.last_promotion() != promotion:
        _move([(target, source) for source, target in moves])
        return
    for listing in listings:
        if listing.checksum not in kept:
            lakestore.remove(listing.location)

    kept |= {each.compiled for each in verdicts if each.compiled and each.checksum in kept}
    known = {name for each in references for name in (each.checksum, each.compiled)}
    abandoned_before = datetime.now(UTC) - SEALING_TAKES
    for entry in sealed:
        if entry.name not in kept and (entry.name in known or not _is_newer(entry, abandoned_before)):
            remove_sealed(state, entry.name)


def _is_newer(entry: Entry, moment: datetime) -> bool:
    return entry.modified_ns >= moment.timestamp() * 1e9


def _files(folder: str) -> list[tuple[str, Entry]]:
    entries = (entry for entry in lakestore.list_dir(folder) if not entry.is_dir and not entry.name.startswith("."))
    return [(join(folder, entry.name), entry) for entry in entries]


def _verdicts(state: str) -> list[_Reference]:
    """Of every recipe, as the pipeline file may go back to an earlier one."""
    found = []
    for location, entry, verdict in iter_stored_verdicts(state):
        version, compiled = verdict.version, verdict.servable.files if verdict.servable else None
        is_refused = verdict.verdict == "refused"
        found.append(_Reference(location, entry, version.number, version.checksum, compiled, is_refused))
    return found


def _listings(state: str) -> list[_Reference]:
    found = []
    for location, entry in _files(join(state, "listings")):
        if listing := SealedListing.read_if_intact(location):
            name = entry.name.partition("-")[0]
            found.append(_Reference(location, entry, int(name) if name.isdecimal() else None, listing.checksum))
    return found


def _move(moves: list[tuple[str, str]]) -> None:
    for source, target in moves:
        lakestore.make_dirs(lakestore.parent(target))
        with contextlib.suppress(FileNotFoundError):
            if not lakestore.rename_if_absent(source, target):
                lakestore.remove(source)

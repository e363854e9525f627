"""What each version's directory held when it was sealed, so that unchanged files are not read every hour."""

import lakestore
from lakestore import Entry, join
from lakestore.documents import Document, digest
from model_registry.content import select_scoring_files
from model_registry.sources import Source


class SealedListing(Document):
    checksum: str
    files: tuple[Entry, ...] = ()
    """Those that affect the scores."""
    leftover_files: tuple[str, ...] = ()
    """Those of `files` that an overwrite of the directory left untouched, and that may belong to the earlier model."""


def find_listing(state: str, source: Source, base: str | None) -> SealedListing | None:
    return SealedListing.read_if_intact(_get_location(state, source, base))


def record_listing(state: str, source: Source, base: str | None, checksum: str) -> SealedListing:
    names = select_scoring_files(source.names) | {name for name in source.names if name.startswith("assets/")}
    files = tuple(file for file in source.files if file.name in names)
    leftover_files: tuple[str, ...] = ()
    if previous := _find_last_listing(state, source):
        untouched = tuple(file.name for file in files if file in previous.files)
        leftover_files = previous.leftover_files if files == previous.files else untouched
    listing = SealedListing(checksum=checksum, files=files, leftover_files=leftover_files)
    lakestore.make_dirs(join(state, "listings"))
    listing.write(_get_location(state, source, base))
    return listing


def _find_last_listing(state: str, source: Source) -> SealedListing | None:
    directory, name = join(state, "listings"), lakestore.basename(source.location)
    entries = [entry for entry in lakestore.list_dir(directory) if entry.name.rpartition("-")[0] == name]
    last = max(entries, key=lambda entry: entry.modified_ns, default=None)
    return SealedListing.read_if_intact(join(directory, last.name)) if last else None


def _get_location(state: str, source: Source, base: str | None) -> str:
    return join(state, "listings", f"{lakestore.basename(source.location)}-{digest([source.fingerprint, base])}.json")

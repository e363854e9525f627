"""Sealed copies: immutable, named by their checksum, and the only files that workers load."""

import contextlib
import re
import uuid
from collections.abc import Mapping, Sequence

import lakestore
from lakestore import Entry, HourscoreError, join
from lakestore.documents import Document, digest
from model_registry.copying import copy_and_hash

_SEAL = "seal.json"
_CONFIRMED = "confirmed"
_LEFTOVER = "leftover.json"
_SNAPSHOT_IN_TEXT = re.compile(r"/sealed/([0-9a-f]{32})\b")


class Seal(Document):
    files: dict[str, str]
    """SHA-256 by relative name."""

    @property
    def checksum(self) -> str:
        return digest(self.files)


class _LeftoverFiles(Document):
    names: tuple[str, ...]


def _folder(state: str, checksum: str) -> str:
    return join(state, "sealed", checksum)


def _new_draft(state: str) -> str:
    return _folder(state, f".draft-{uuid.uuid4().hex}")


def seal(state: str, files: Mapping[str, str]) -> str:
    """Copies the files, given as name to location, and returns their checksum. It replaces a damaged snapshot."""
    draft = _new_draft(state)
    try:
        lakestore.make_dirs(draft)
        sealed = Seal(files={name: copy_and_hash(source, join(draft, "files", name)) for name, source in files.items()})
        sealed.write(join(draft, _SEAL))
        target = _folder(state, sealed.checksum)
        if not lakestore.rename_if_absent(draft, target) and not is_intact(state, sealed.checksum):
            remove_sealed(state, sealed.checksum)
            lakestore.rename_if_absent(draft, target)
        return sealed.checksum
    finally:
        lakestore.remove(draft)


def is_sealed(state: str, checksum: str) -> bool:
    return lakestore.exists(join(_folder(state, checksum), _SEAL))


def is_intact(state: str, checksum: str) -> bool:
    """Read every byte of the snapshot, and return whether it matches `checksum`."""
    sealed = find_seal(state, checksum)
    try:
        return sealed is not None and all(
            copy_and_hash(join(_folder(state, checksum), "files", name), None) == expected
            for name, expected in sealed.files.items()
        )
    except FileNotFoundError:
        return False


def find_snapshots_in(text: str) -> set[str]:
    """Return the checksums of the snapshots whose paths occur in an error message."""
    return set(_SNAPSHOT_IN_TEXT.findall(text))


def confirm_copy(state: str, checksum: str) -> None:
    """Record that `model publish` or a marker showed the snapshot's source to be complete."""
    if not is_copy_confirmed(state, checksum):
        lakestore.write_bytes(join(_folder(state, checksum), _CONFIRMED), b"")


def is_copy_confirmed(state: str, checksum: str) -> bool:
    return lakestore.exists(join(_folder(state, checksum), _CONFIRMED))


def record_leftover_files(state: str, checksum: str, names: Sequence[str]) -> None:
    """Record the snapshot's files that were left from an earlier model in its source directory."""
    location = join(_folder(state, checksum), _LEFTOVER)
    if names:
        _LeftoverFiles(names=tuple(names)).write(location)
    else:
        lakestore.remove(location)


def read_leftover_files(state: str, checksum: str) -> tuple[str, ...]:
    leftover = _LeftoverFiles.read_if_intact(join(_folder(state, checksum), _LEFTOVER))
    return leftover.names if leftover else ()


def find_seal(state: str, checksum: str) -> Seal | None:
    """Return None if the snapshot's list of files is missing or damaged."""
    sealed = Seal.read_if_intact(join(_folder(state, checksum), _SEAL))
    return sealed if sealed and sealed.checksum == checksum else None


def read_seal(state: str, checksum: str) -> Seal:
    if sealed := find_seal(state, checksum):
        return sealed
    raise HourscoreError(
        f"The sealed model {_folder(state, checksum)} is damaged, or retention has removed it. Publish the model "
        "again, or name another version with --model-version or the DAG's model_version."
    )


def list_sealed(state: str) -> list[Entry]:
    """By checksum. The hidden ones are drafts."""
    return lakestore.list_dir(join(state, "sealed"))


def remove_sealed(state: str, name: str) -> None:
    """Renamed first, so that a crash cannot leave half a model under its checksum."""
    draft = _new_draft(state)
    with contextlib.suppress(FileNotFoundError):
        lakestore.rename_if_absent(_folder(state, name), draft)
    lakestore.remove(draft)


def unseal(state: str, checksum: str, target: str) -> None:
    """Copies a sealed folder out, checking every byte."""
    lakestore.make_dirs(target)
    for name, expected in read_seal(state, checksum).files.items():
        source = join(_folder(state, checksum), "files", name)
        if not lakestore.exists(source) or copy_and_hash(source, join(target, name)) != expected:
            raise HourscoreError(f"The sealed file {source} is damaged. Restore it, or publish the model again.")

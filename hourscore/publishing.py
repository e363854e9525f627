"""Publishes an hour whole or not at all."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import lakestore
from hourscore import hours
from hourscore.attempt import Final
from hourscore.inactive_parts import deactivate_parts, unstage_parts
from hourscore.workspace import Workspace
from lakestore import join
from lakestore.documents import Document, digest
from model_registry.verdicts import Version
from spark_jobs.spec import REJECTED_FOLDER, InputFile
from spark_jobs.work import Work

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
WORK_PREFIX = "work-"
_PART_NAME = re.compile(rf"({REJECTED_FOLDER}/)?part-\d+-[0-9a-f]{{16}}\.parquet")
_REPLACED = "replaced"
_ABANDONED = "abandoned"
_STAMP = "%Y%m%dT%H%M%SZ"


class Manifest(Document):
    pipeline: str
    hour: datetime
    attempt: int
    identity: str
    published_at: datetime
    input: str
    input_files: tuple[InputFile, ...]
    model_version: int | None
    model_checksum: str | None
    engine: str | None
    settings: dict[str, Any]
    rows_in: int
    rows_scored: int
    rows_rejected: int
    reasons: dict[str, int]
    files: dict[str, int]
    """The size of each part."""
    has_partial_key: bool = False

    @property
    def version(self) -> Version | None:
        return Version.from_fields(self.model_version, self.model_checksum)


class _Note(Document):
    """In `intents/`, a replace that may be half done. In `superseded/`, an old output to remove in due course."""

    output: str
    folder: str


def _sizes(folder: str) -> dict[str, int]:
    entries = lakestore.walk(folder, skip=lambda name: name.startswith("."))
    return {entry.name: entry.size for entry in entries if not entry.is_dir}


def find_manifest(output: str) -> Manifest | None:
    """Return the output's manifest, without checking its parts."""
    with contextlib.suppress(NotADirectoryError):
        return Manifest.read_if_intact(join(output, MANIFEST))
    return None


def read_published(output: str, pipeline: str, hour: datetime) -> Manifest | None:
    """The manifest of an intact output. Raises if the folder is not this hour's to replace."""
    if (entry := lakestore.stat(output)) and not entry.is_dir:
        raise Final(f"{output} is a file. Move it, or change output.path.")
    sizes = _sizes(output)
    manifest = find_manifest(output)
    if manifest and (manifest.pipeline, manifest.hour) != (pipeline, hour):
        raise Final(
            f"{output} holds hour {hours.label(manifest.hour)} of the pipeline {manifest.pipeline!r}, so it is not "
            "replaced. Give each hour and pipeline its own output.path."
        )
    own_names = {MANIFEST, SUCCESS, *manifest.files} if manifest else set()
    if manifest is None and MANIFEST in sizes:
        own_names = {MANIFEST, SUCCESS, *filter(_PART_NAME.fullmatch, sizes)}
    if foreign := sorted(sizes.keys() - own_names):
        raise Final(
            f"{output} holds {foreign[0]}, which hourscore did not write, so it is not replaced. "
            "Move such files away, or change output.path."
        )
    return manifest if manifest and SUCCESS in sizes and manifest.files.items() <= sizes.items() else None


def stage(work: Work, manifest: Manifest) -> None:
    """Gathers the manifest's parts, and nothing else, for one rename. It can be repeated after a crash."""
    lakestore.make_dirs(join(work.staged, REJECTED_FOLDER))
    for name in manifest.files.keys() - _sizes(work.staged).keys():
        with contextlib.suppress(FileNotFoundError):
            lakestore.rename_if_absent(work.get_part_location(name), join(work.staged, name))
    for entry in lakestore.walk(work.staged):
        if not entry.is_dir and entry.name not in manifest.files:
            lakestore.remove(join(work.staged, entry.name))
    if _sizes(work.staged) != manifest.files:
        lakestore.remove(work.folder)
        raise Final("Scored parts are missing or cut short, so they were discarded. Run the hour again.")
    manifest.write(join(work.staged, MANIFEST))
    lakestore.write_bytes(join(work.staged, SUCCESS), b"")


def swap_in(state: str, output: str, folder: str, staged: str) -> None:
    """Makes `staged`, which lies in the attempt's `folder`, the output."""
    if not lakestore.list_dir(output):
        lakestore.remove(output, recursive=False)
    if lakestore.exists(output):
        lakestore.make_dirs(join(state, "intents"))
        _Note(output=output, folder=folder).write(_intent(state, folder))
        # The target is in the attempt's folder, so an attempt that has been fenced cannot move the output away.
        lakestore.rename_if_absent(output, join(folder, _REPLACED))
        _finish(state, output, folder)
        lakestore.remove(_intent(state, folder))
    elif lakestore.rename_if_absent(staged, output):
        discard(output, folder)


def discard(output: str, folder: str) -> None:
    lakestore.remove(folder)
    Workspace(output).tidy()


def finish_intents(state: str) -> None:
    """Completes the replaces, of any hour, that a crash cut off between their two renames."""
    for location, note in _notes(state, "intents"):
        finish_replace(state, note.output)
        if not lakestore.exists(note.folder) and lakestore.exists(note.output):
            lakestore.remove(location)


def finish_replace(state: str, output: str) -> None:
    workspace = Workspace(output)
    for attempt in workspace.attempts():
        _finish(state, output, workspace.folder(attempt))


def _finish(state: str, output: str, folder: str) -> None:
    """The second rename. Any number of runs may try it at once."""
    names = [entry.name for entry in lakestore.list_dir(folder)]
    if _REPLACED not in names:
        return
    for name in names:
        staged = Work(join(folder, name)).staged
        if name.startswith(WORK_PREFIX) and lakestore.exists(join(staged, SUCCESS)):
            with contextlib.suppress(FileNotFoundError):
                lakestore.rename_if_absent(staged, output)
    deactivate_parts(join(folder, _REPLACED))
    stamp = f"{hours.now():{_STAMP}}"
    kept = join(lakestore.parent(folder), f"superseded-{stamp}-{lakestore.basename(folder)}")
    lakestore.make_dirs(join(state, "superseded"))
    _Note(output=output, folder=kept).write(join(state, "superseded", f"{stamp}-{digest(kept)}.json"))
    with contextlib.suppress(FileNotFoundError):
        lakestore.rename_if_absent(folder, kept)


def unstage_attempts(output: str, last_attempt: int) -> None:
    """Deactivate the parts of the attempts up to `last_attempt`, which have ended, unless a replace is under way."""
    workspace = Workspace(output)
    for directory in (workspace.folder(number) for number in workspace.attempts() if number <= last_attempt):
        names = [entry.name for entry in lakestore.list_dir(directory)]
        for name in () if _REPLACED in names else names:
            if name.startswith(WORK_PREFIX):
                unstage_parts(Work(join(directory, name)))


def deactivate_superseded(state: str) -> None:
    """Format 1 left superseded parts under their published names."""
    for _, note in _notes(state, "superseded"):
        deactivate_parts(note.folder)


def remove_expired(state: str, before: datetime) -> None:
    for location, note in _notes(state, "superseded", before=f"{before:{_STAMP}}"):
        discard(note.output, note.folder)
        lakestore.remove(location)


def remove_abandoned(state: str, output: str, attempt: int) -> None:
    """The splits of an attempt that has ended, and of those before it."""
    finish_replace(state, output)
    workspace = Workspace(output)
    abandoned = join(workspace.root, _ABANDONED)
    lakestore.remove(abandoned)
    for folder in (workspace.folder(number) for number in workspace.attempts() if number <= attempt):
        # Renamed first, so that an attempt which starts now inherits all of the splits or none.
        with contextlib.suppress(FileNotFoundError):
            lakestore.rename_if_absent(folder, abandoned)
        discard(output, abandoned)


def _intent(state: str, folder: str) -> str:
    return join(state, "intents", f"{digest(folder)}.json")


def _notes(state: str, kind: str, before: str = "~") -> Iterator[tuple[str, _Note]]:
    for entry in lakestore.list_dir(join(state, kind)):
        location = join(state, kind, entry.name)
        if "0" <= entry.name < before and (note := _Note.read_if_intact(location)):
            yield location, note

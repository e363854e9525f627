"""The trainers' folder, in TF Serving's layout: one numbered folder per version. Or one bare model."""

import functools
import itertools
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import lakestore
from lakestore import Entry, UsageError, join
from lakestore.documents import Document, digest
from model_registry.copying import copy_and_hash
from model_registry.language.checkpoint import is_checkpoint
from model_registry.settings import ModelSettings

MARKER = "_hourscore.json"
MAX_FILES = 10_000
MAX_SAVEDMODEL_BYTES = 32 << 30
"""Each worker holds a SavedModel in its own memory."""
MAX_CHECKPOINT_BYTES = 512 << 30
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


class _Marker(Document):
    """Left by `publish`. It names sizes and times, so it stops vouching once a file is changed or copied."""

    fingerprint: str
    hashes: dict[str, str] = {}
    """The SHA-256 of the published files. They still confirm a later copy of the directory."""


class NotAModelError(UsageError):
    def __init__(self, location: str) -> None:
        if keras_file := find_keras_file(location):
            cause = (
                f"{lakestore.basename(keras_file)} is in Keras's own format. Export it as a SavedModel first: "
                'keras.saving.load_model(file).export("directory").'
            )
        elif lakestore.exists(location) and not _is_directory(location):
            cause = "it is one file. Name the directory that holds saved_model.pb or config.json."
        else:
            cause = (
                "it has no saved_model.pb, no config.json and no numbered directory with one. "
                "Save a Keras model with model.export(directory)."
            )
        super().__init__(f"{location} is not a model: {cause}")


def find_keras_file(location: str) -> str | None:
    """Return the name of the Keras file that `location` is, or holds."""
    names = [entry.name for entry in _list_directory(location)] if _is_directory(location) else [location]
    return next((name for name in names if name.lower().endswith(_KERAS_SUFFIXES)), None)


def _is_directory(location: str) -> bool:
    return (entry := lakestore.stat(location)) is not None and entry.is_dir


def _list_directory(location: str) -> list[Entry]:
    return lakestore.list_dir(location) if _is_directory(location) else []


@dataclass(frozen=True)
class Source:
    """One listing of a version's folder."""

    location: str
    files: tuple[Entry, ...]
    names: frozenset[str]
    changed_at: datetime

    @classmethod
    def read(cls, location: str) -> Source:
        """The listing stops just past the limit on files."""
        folder = lakestore.stat(location)
        if folder and not folder.is_dir:
            raise NotAModelError(location)
        walk = lakestore.walk(location, skip=lambda name: name in (".git", ".cache"))
        entries = list(itertools.islice(walk, MAX_FILES + 1))
        # Folders count too: `cp -a` backdates each finished file, but adding the next one touches its folder.
        changed_ns = max((entry.modified_ns for entry in [*entries, *filter(None, [folder])]), default=0)
        files = tuple(entry for entry in entries if not entry.is_dir and entry.name != MARKER)
        names = frozenset(entry.name for entry in entries)
        return cls(location, files, names, datetime.fromtimestamp(changed_ns / 1e9, UTC))

    @property
    def fingerprint(self) -> str:
        return digest(self.files)

    @property
    def over_limit(self) -> str | None:
        """Why it is refused before any of it is copied."""
        if len(self.names) > MAX_FILES:
            return f"{self.location} holds over {MAX_FILES:,} files and folders, the limit for one version."
        size = sum(file.size for file in self.files)
        limit = MAX_CHECKPOINT_BYTES if is_checkpoint(self.names) else MAX_SAVEDMODEL_BYTES
        if size > limit:
            return f"{self.location} holds {size / 2**30:,.1f} GiB, and the limit for one version is {limit >> 30} GiB."
        return None

    def is_unchanged(self) -> bool:
        return Source.read(self.location).fingerprint == self.fingerprint

    @functools.cached_property
    def _marker(self) -> _Marker | None:
        return _Marker.read_if_intact(join(self.location, MARKER)) if MARKER in self.names else None

    def is_confirmed(self, settings: ModelSettings, hashes: Mapping[str, str]) -> bool:
        """Return whether `model publish` or the trainer's marker shows that the files, with `hashes`, are complete."""
        if settings.ready_file and self.waiting_for(settings, datetime.now(UTC)) is None:
            return True
        if self._marker is None:
            return False
        has_published_files = bool(self._marker.hashes) and self._marker.hashes.items() <= hashes.items()
        return has_published_files or self._marker.fingerprint == self.fingerprint

    def waiting_for(self, settings: ModelSettings, now: datetime) -> str | None:
        """Why the copy cannot be trusted to be whole yet."""
        if self._marker and self._marker.fingerprint == self.fingerprint:
            return None
        if any(lakestore.is_being_copied(name) for name in self.names):
            return "its copy is still running"
        if settings.ready_file:
            return self._waiting_for_marker(settings.ready_file, overwritten=self.location == settings.path)
        if settings.settle and now - self.changed_at < settings.settle:
            return f"it is settling until {self.changed_at + settings.settle:%H:%M:%SZ}"
        return None

    def _waiting_for_marker(self, marker: str, *, overwritten: bool) -> str | None:
        if marker not in self.names:
            return f"it has no {marker} yet"
        # A folder that is being overwritten may still hold the marker of its last state.
        marked_ns = next((file.modified_ns for file in self.files if file.name == marker), 0)
        if overwritten and (later := [file.name for file in self.files if file.modified_ns > marked_ns]):
            return f"its {marker} is older than {later[0]}, and must be written last"
        return None


def list_versions(path: str) -> dict[int, str]:
    """Each version's folder, newest first."""
    found = {
        int(entry.name): join(path, entry.name)
        for entry in _list_directory(path)
        if entry.is_dir and entry.name.isascii() and entry.name.isdigit() and int(entry.name) < 2**63
    }
    return dict(sorted(found.items(), reverse=True))


def is_model(names: Collection[str]) -> bool:
    return "saved_model.pb" in names or "saved_model.pbtxt" in names or is_checkpoint(names)


def is_bare(path: str) -> bool:
    """Whether the folder is itself a model, if only half-written, and holds no numbered versions."""
    names = [entry.name for entry in _list_directory(path)]
    return (is_model(names) or "variables" in names) and not list_versions(path)


def publish(folder: str, path: str, above: int) -> int:
    """Copies a model in under a hidden name, then gives it the next free number, higher than `above`."""
    source = Source.read(folder)
    if is_bare(path):
        raise UsageError(
            f"model.path is itself a model ({path}), so it cannot hold numbered versions. "
            "Overwrite its files, or point model.path at a directory of its own."
        )
    if source.over_limit:
        raise UsageError(source.over_limit)
    if not is_model(source.names):
        raise NotAModelError(folder)
    draft = join(path, f".incoming-{uuid.uuid4().hex}")
    try:
        hashes = {file.name: copy_and_hash(join(folder, file.name), join(draft, file.name)) for file in source.files}
        if not source.is_unchanged():
            raise lakestore.HourscoreError(f"{folder} changed while it was copied. Publish it once it is whole.")
        _Marker(fingerprint=Source.read(draft).fingerprint, hashes=hashes).write(join(draft, MARKER))
        version = max([above, *list_versions(path)]) + 1
        while not lakestore.rename_if_absent(draft, join(path, str(version))):
            version += 1
        return version
    finally:
        lakestore.remove(draft)

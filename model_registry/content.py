"""A model's identity: the files that determine its scores, whatever its number and whatever lies beside them."""

import re
from collections.abc import Collection

import lakestore
from lakestore import join
from model_registry.language.checkpoint import affects_completions, is_checkpoint
from model_registry.sealing import Seal, find_seal
from model_registry.verdicts import Version

_SAVEDMODEL_FILE = re.compile(r"saved_model\.pb(txt)?|inputs\.json|variables/variables\.(index|data-\d+-of-\d+)")


def has_same_content(state: str, first: Version, second: Version) -> bool:
    """Return whether two versions have the same files, apart from those that cannot affect a score."""
    if first.checksum == second.checksum:
        return True
    first_files, second_files = _read_hashes(state, first), _read_hashes(state, second)
    names = select_scoring_files(first_files) | select_scoring_files(second_files)
    # One graph names one set of assets, so an asset that only one of the two has is not in use.
    names |= {name for name in first_files.keys() & second_files if name.startswith("assets/")}
    return bool(names) and all(first_files.get(name) == second_files.get(name) for name in names)


def preserve_identity(state: str, version: Version) -> None:
    """Keep the version's file hashes, so that it is still recognized once its snapshot is removed or damaged."""
    location = _get_location(state, version)
    if not lakestore.exists(location) and (sealed := find_seal(state, version.checksum)):
        lakestore.make_dirs(lakestore.parent(location))
        sealed.write(location)


def select_scoring_files(names: Collection[str]) -> set[str]:
    return set(filter(affects_completions if is_checkpoint(names) else _SAVEDMODEL_FILE.fullmatch, names))


def _read_hashes(state: str, version: Version) -> dict[str, str]:
    sealed = find_seal(state, version.checksum) or Seal.read_if_intact(_get_location(state, version))
    return sealed.files if sealed else {}


def _get_location(state: str, version: Version) -> str:
    return join(state, "revoked", f"{version.checksum}.json")

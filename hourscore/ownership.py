"""Which pipeline file owns a state directory. Two pipelines that shared one would serve each other's models."""

import posixpath
import socket
from typing import Self

import lakestore
from hourscore.ledger import Ledger
from hourscore.pipeline import Pipeline
from lakestore import UsageError, join
from lakestore.documents import Document

OWNER_FILE = "owner.json"


class _Site(Document):
    """Where a pipeline file was, and the paths that it named, when it last changed."""

    host: str
    file: str
    state: str
    input: str
    model: str
    output: str

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline) -> Self:
        return cls(
            host=socket.gethostname(),
            file=pipeline.file or "",
            state=pipeline.state.path,
            input=pipeline.input.path or pipeline.input.table or "",
            model=pipeline.model.path,
            output=pipeline.output.path,
        )

    def has_same_path(self, other: Self, field: str) -> bool:
        """Return whether the path is equal, or has moved together with the state directory."""
        own_path, other_path = getattr(self, field), getattr(other, field)
        return own_path == other_path or (
            bool(own_path and other_path)
            and posixpath.relpath(own_path, self.state) == posixpath.relpath(other_path, other.state)
        )


def check_owner(pipeline: Pipeline) -> None:
    """Raise `UsageError` if `state.path` belongs to another pipeline. Write nothing."""
    Ledger(pipeline.state.path).check_name(pipeline.name)
    if owner := _Site.read_if_intact(join(pipeline.state.path, OWNER_FILE)):
        _check_site(owner, _Site.from_pipeline(pipeline))


def claim_ownership(pipeline: Pipeline) -> None:
    """Like `check_owner`, and record the pipeline as the owner if there is none, or if it has changed or moved."""
    check_owner(pipeline)
    if pipeline.file is None:
        return
    location, site = join(pipeline.state.path, OWNER_FILE), _Site.from_pipeline(pipeline)
    if (owner := _Site.read_if_intact(location)) is None:
        lakestore.make_dirs(pipeline.state.path)
        site.create_or_repair(location)
        check_owner(pipeline)
    elif owner != site and _is_same_file(owner, site):
        site.write(location)


def _check_site(owner: _Site, site: _Site) -> None:
    """Accept a copy of the owner that names the same paths, and the owner's own file after an edit."""
    changed = [field for field in ("input", "model", "output") if not owner.has_same_path(site, field)]
    # Two hosts may keep different pipelines at one path, so new models and outputs together are no edit there.
    is_other_deployment = owner.host != site.host and {"model", "output"} <= set(changed)
    if changed and (is_other_deployment or not _is_same_file(owner, site)):
        raise UsageError(
            f"{site.state} holds the state of {owner.file} on {owner.host}, whose {changed[0]}.path is "
            f"{getattr(owner, changed[0])}. Give {site.file} a state.path of its own. If it replaces that pipeline, "
            f"delete {join(site.state, OWNER_FILE)}."
        )


def _is_same_file(owner: _Site, site: _Site) -> bool:
    """Return whether `site.file` is the owner's file, or took its role after that file was moved away."""
    if owner.has_same_path(site, "file"):
        return True
    return owner.host == site.host and owner.state == site.state and not lakestore.exists(owner.file)

"""The hidden sibling of an hour's output, where attempts work.

    .hourscore-<output name>/attempt-3/work-<id>/    plan, receipts, parts, and the staged output
                                       replaced/     the old output, between the two renames of a replace
                             superseded-<time>-2/    an attempt that replaced an output, until that expires

A later attempt fences an earlier one by renaming its folder. That hands over the finished splits, and leaves the
earlier one nowhere to write and nothing to publish, however long it has been asleep.
"""

import contextlib
import uuid
from dataclasses import dataclass

import lakestore
from hourscore.attempt import Attempt
from lakestore import join

_PREFIX = "attempt-"


@dataclass(frozen=True)
class Workspace:
    output: str

    @property
    def root(self) -> str:
        return join(lakestore.parent(self.output), f".hourscore-{lakestore.basename(self.output)}")

    def folder(self, attempt: int) -> str:
        return join(self.root, f"{_PREFIX}{attempt}")

    def attempts(self) -> list[int]:
        names = (entry.name for entry in lakestore.list_dir(self.root))
        return sorted(int(name.removeprefix(_PREFIX)) for name in names if name.startswith(_PREFIX))

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            lakestore.remove(self.root, recursive=False)


def take_over(attempt: Attempt) -> str:
    """The attempt's folder, after every earlier attempt has lost its own."""
    workspace, number = Workspace(attempt.pipeline.output_folder(attempt.hour)), attempt.record.attempt
    own = workspace.folder(number)
    while earlier := [other for other in workspace.attempts() if other < number]:
        with contextlib.suppress(FileNotFoundError):
            source = workspace.folder(earlier[-1])
            if not lakestore.rename_if_absent(source, own):
                # Only an attempt that woke up after being fenced leaves a second folder. It holds nothing of worth.
                lakestore.rename_if_absent(source, join(own, f"stale-{uuid.uuid4().hex}"))
    lakestore.make_dirs(own)
    # In this order: any attempt that claims the hour after this check will find the folder.
    attempt.check()
    return own

"""Renames the parts that are not published, so that no recursive `*.parquet` glob over the output reads them."""

import contextlib

import lakestore
from lakestore import join
from spark_jobs.work import INACTIVE_SUFFIX, Work


def deactivate_parts(directory: str, target_directory: str | None = None) -> None:
    """Add the suffix to each part below `directory`, and move it to `target_directory`. Concurrent calls are safe."""
    for entry in list(lakestore.walk(directory)):
        if entry.name.endswith(".parquet"):
            source, target = join(directory, entry.name), join(target_directory or directory, entry.name)
            with contextlib.suppress(FileNotFoundError):
                if not lakestore.rename_if_absent(source, target + INACTIVE_SUFFIX):
                    lakestore.remove(source)


def unstage_parts(work: Work) -> None:
    """Return the staged parts of an attempt that ended without a commit, for the next attempt to stage again."""
    withdrawn = join(work.folder, "withdrawn")
    # Renamed first, so that a delayed commit fails instead of publishing some of the parts.
    with contextlib.suppress(FileNotFoundError):
        lakestore.rename_if_absent(work.staged, withdrawn)
    deactivate_parts(withdrawn, work.parts)
    lakestore.remove(withdrawn)
    deactivate_parts(work.parts)

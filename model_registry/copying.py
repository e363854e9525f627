"""Copies a model's file between locations, and hashes it on the way."""

import contextlib
import hashlib

import lakestore

COPY_BYTES = 8 << 20


def copy_and_hash(source: str, target: str | None) -> str:
    """Return the SHA-256 of `source`, and write it to `target` unless that is None."""
    checksum = hashlib.sha256()
    if target:
        lakestore.make_dirs(lakestore.parent(target))
    with (
        lakestore.open_read(source) as reader,
        lakestore.open_write(target) if target else contextlib.nullcontext() as writer,
    ):
        while chunk := reader.read(COPY_BYTES):
            checksum.update(chunk)
            if writer:
                writer.write(chunk)
    return checksum.hexdigest()

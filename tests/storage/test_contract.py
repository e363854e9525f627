"""What every back end must do alike."""

import errno
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakestore
from lakestore import join

NAMES = ["a b", "100%", "%41%2F", "#LATEST", "dt=1", "größe 日本", "a+b", "q?x&y", "a;b", "{*}[1]", "'\"\\", " pad "]


def names(location: str) -> list[str]:
    return [entry.name for entry in lakestore.list_dir(location)]


def folder_with(location: str, name: str) -> str:
    lakestore.make_dirs(location)
    lakestore.write_bytes(join(location, name), b"x")
    return location


def test_files_are_written_replaced_listed_and_described(root: str) -> None:
    lakestore.write_bytes(join(root, "empty"), b"")
    lakestore.write_bytes(join(root, "file"), b"first")
    lakestore.write_bytes(join(root, "file"), b"the second")
    folder_with(join(root, "folder", "deep"), "leaf")

    assert lakestore.read_bytes(join(root, "empty")) == b""
    assert lakestore.read_bytes(join(root, "file")) == b"the second"
    assert [entry.name for entry in lakestore.walk(root)] == [
        "empty",
        "file",
        "folder",
        "folder/deep",
        "folder/deep/leaf",
    ]
    _, file, folder = lakestore.list_dir(root)
    assert (file.size, file.is_dir, folder.is_dir) == (10, False, True)
    assert abs(file.modified_ns / 1e9 - time.time()) < 60
    assert lakestore.stat(join(root, "file")) == file


def test_any_name_is_itself(root: str) -> None:
    for name in NAMES:
        lakestore.make_dirs(join(root, name))
        assert lakestore.create_if_absent(join(root, name, name), name.encode())
    assert names(root) == sorted(NAMES)
    for name in NAMES:
        assert names(join(root, name)) == [name]
        assert lakestore.read_bytes(join(root, name, name)) == name.encode()
        lakestore.remove(join(root, name))
    assert names(root) == []


def test_a_missing_path_is_told_from_one_of_the_wrong_kind(root: str) -> None:
    missing, file = join(root, "missing"), join(folder_with(root, "file"), "file")
    assert lakestore.stat(missing) is None
    assert lakestore.list_dir(missing) == []
    lakestore.remove(missing)
    with pytest.raises(FileNotFoundError, match="missing"):
        lakestore.read_bytes(missing)
    with pytest.raises(FileNotFoundError):
        lakestore.rename_if_absent(missing, file)
    with pytest.raises(IsADirectoryError):
        lakestore.read_bytes(root)
    with pytest.raises(NotADirectoryError):
        lakestore.list_dir(file)
    with pytest.raises(FileExistsError):
        lakestore.make_dirs(file)


def test_only_make_dirs_creates_folders(root: str) -> None:
    folder_with(root, "file")
    with pytest.raises(FileNotFoundError):
        lakestore.create_if_absent(join(root, "gone", "file"), b"x")
    with pytest.raises(FileNotFoundError):
        lakestore.rename_if_absent(join(root, "file"), join(root, "gone", "file"))
    assert names(root) == ["file"]


def test_open_write_never_replaces(root: str) -> None:
    folder_with(root, "file")
    with pytest.raises(FileExistsError), lakestore.open_write(join(root, "file")) as file:
        file.write(b"other")
    assert lakestore.read_bytes(join(root, "file")) == b"x"
    assert names(root) == ["file"]


def test_a_rename_takes_only_a_free_name_or_an_empty_folder(root: str) -> None:
    ours, theirs = folder_with(join(root, "ours"), "a"), folder_with(join(root, "theirs"), "b")
    for source in (ours, join(ours, "a")):
        for target in (theirs, join(theirs, "b")):
            assert not lakestore.rename_if_absent(source, target)
    assert [entry.name for entry in lakestore.walk(root)] == ["ours", "ours/a", "theirs", "theirs/b"]

    lakestore.make_dirs(join(root, "empty"))
    assert lakestore.rename_if_absent(ours, join(root, "empty"))
    assert lakestore.rename_if_absent(theirs, join(root, "free"))
    assert [entry.name for entry in lakestore.walk(root)] == ["empty", "empty/a", "free", "free/b"]


def test_exactly_one_rival_creates_a_file(root: str) -> None:
    claim = join(root, "claim")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda rival: lakestore.create_if_absent(claim, bytes([rival])), range(8)))
    assert won.count(True) == 1
    assert lakestore.read_bytes(claim) == bytes([won.index(True)])
    assert names(root) == ["claim"]


def test_a_plain_remove_spares_a_folder_with_contents(root: str) -> None:
    folder = folder_with(join(root, "folder"), "file")
    with pytest.raises(OSError, match="empty") as caught:
        lakestore.remove(folder, recursive=False)
    assert caught.value.errno == errno.ENOTEMPTY
    lakestore.remove(join(folder, "file"), recursive=False)
    lakestore.remove(folder, recursive=False)
    assert names(root) == []


@pytest.mark.parametrize("size", [1000, 2**20, 2**20 + 1, 5_000_000])
def test_any_range_can_be_read(root: str, size: int) -> None:
    chance = random.Random(size)
    data, location = chance.randbytes(size), join(root, "file")
    lakestore.write_bytes(location, data)
    for hint in (None, size):
        with lakestore.open_read(location, hint) as file:
            assert file.read() == data
            for offset in (0, chance.randrange(size), size - 1, size, size + 9):
                file.seek(offset)
                assert file.read(70_000) == data[offset : offset + 70_000]
            assert file.seek(-8, os.SEEK_END) == file.tell() == size - 8


def test_pyarrow_writes_and_reads_parquet(root: str) -> None:
    table = pa.table({name: np.random.default_rng(seed).random(100_000) for seed, name in enumerate("abc")})
    location = join(root, "part.parquet")
    with lakestore.open_write(location) as file:
        pq.write_table(table, file, row_group_size=30_000)
    for pre_buffer in (False, True):
        with lakestore.open_read(location) as file:
            assert pq.ParquetFile(file, pre_buffer=pre_buffer).read().equals(table)

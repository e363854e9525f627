"""A write without space raises an OSError with the errno and the path, and leaves no file."""

import contextlib
import errno
import os
import random
import resource
import tempfile
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakestore
from spark_jobs.parts import PartWriter
from spark_jobs.work import Work
from tests.storage.webhdfs_mock import create_exception_response, serve_webhdfs

DATA = random.Random(0).randbytes(1 << 20)
NO_DATANODE = (
    "File /file could only be written to 0 of the 1 minReplication nodes. "
    "There are {} datanode(s) running and {} node(s) are excluded in this operation."
)


@contextlib.contextmanager
def limit_file_size(size):
    """A real failure of write(2) that needs no mount: EFBIG takes the same code path as ENOSPC."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def write_stream(location, data):
    with lakestore.open_write(location) as file:
        file.write(data)


def write_parquet(location, data):
    with lakestore.open_write(location) as file:
        pq.write_table(pa.table({"data": [data]}), file)


def write_ignoring_errors(location, data):
    with lakestore.open_write(location) as file, contextlib.suppress(OSError):
        file.write(data)


WRITERS = [lakestore.write_bytes, lakestore.create_if_absent, write_stream, write_parquet, write_ignoring_errors]


@pytest.mark.parametrize("size", [100, len(DATA)])
@pytest.mark.parametrize("write", WRITERS)
def test_failed_local_write_names_the_path_and_leaves_no_file(tmp_path, write, size):
    with pytest.raises(OSError) as caught, limit_file_size(50):
        write(str(tmp_path / "file"), DATA[:size])
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "file"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_failed_fsync_keeps_the_previous_contents(tmp_path, code):
    (path := tmp_path / "file").write_bytes(b"previous")
    with pytest.raises(OSError) as caught, mock.patch("os.fsync", side_effect=OSError(code, os.strerror(code))):
        lakestore.write_bytes(str(path), b"new")
    assert (caught.value.errno, caught.value.filename) == (code, str(path))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize("write", [write_stream, write_parquet, write_ignoring_errors])
def test_failed_spool_write_names_the_temporary_directory_and_uploads_nothing(tmp_path, monkeypatch, write):
    monkeypatch.setattr("lakestore.remote_files._SPOOL_BYTES", 10)
    with serve_webhdfs(tmp_path, is_httpfs=False) as server, pytest.raises(OSError) as caught, limit_file_size(50):
        write(f"{server.uri}/file", DATA)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, tempfile.gettempdir())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("exception", "message", "expected_errno"),
    [
        ("IOException", NO_DATANODE.format(2, 2), errno.ENOSPC),
        ("IOException", NO_DATANODE.format(0, 0), None),
        ("IOException", "No space left on device", errno.ENOSPC),
        ("SafeModeException", "Name node is in safe mode.\nResources are low on NN. Please add or free", errno.ENOSPC),
        ("NSQuotaExceededException", "The NameSpace quota of directory / is exceeded", errno.EDQUOT),
    ],
)
def test_hdfs_without_space_gives_the_errno(tmp_path, configure, exception, message, expected_errno):
    configure({"hourscore.hdfs.retry.seconds": 0.02})
    with serve_webhdfs(tmp_path, is_httpfs=False) as server, pytest.raises(OSError) as caught:
        server.forced_responses["CREATE"] = create_exception_response(exception, message)
        lakestore.write_bytes(f"{server.uri}/file", b"x")
    assert caught.value.errno == expected_errno
    assert caught.value.filename == (expected_errno and f"{server.uri}/file")


@pytest.mark.parametrize(("capacity", "expected_errno"), [(1 << 30, errno.ENOSPC), (0, None)])
def test_full_datanodes_are_distinguished_from_absent_ones(tmp_path, configure, capacity, expected_errno):
    configure({"hourscore.hdfs.retry.seconds": 0.02})
    with serve_webhdfs(tmp_path, is_httpfs=False) as server, pytest.raises(OSError) as caught:
        server.forced_responses["CREATE"] = create_exception_response("IOException", "Failed to find datanode, suggest")
        server.forced_responses["GETSTATUS"] = 200, {"FsStatus": {"capacity": capacity}}
        lakestore.write_bytes(f"{server.uri}/file", b"x")
    assert caught.value.errno == expected_errno


@pytest.mark.parametrize("row_group_bytes", [1, 1 << 30])
def test_failed_part_write_names_the_part_and_leaves_no_file(tmp_path, monkeypatch, row_group_bytes):
    monkeypatch.setattr("spark_jobs.parts.ROW_GROUP_BYTES", row_group_bytes)
    Work(str(tmp_path)).create()
    with pytest.raises(OSError) as caught, limit_file_size(1000), contextlib.ExitStack() as files:
        writer = PartWriter(str(tmp_path), "part-0", files)
        writer.write(pa.record_batch({"data": [DATA]}))
        writer.close()
    assert caught.value.errno == errno.EFBIG
    assert caught.value.filename.startswith(f"{tmp_path}/parts/part-0")
    assert list(tmp_path.rglob("*.parquet")) == []


def test_closing_a_part_does_not_mask_an_earlier_error(tmp_path):
    Work(str(tmp_path)).create()
    with pytest.raises(KeyError), limit_file_size(0), contextlib.ExitStack() as files:
        names = map(str, range(200))
        PartWriter(str(tmp_path), "part-0", files).write(pa.record_batch({name: [1] for name in names}))
        raise KeyError
    assert list(tmp_path.rglob("*.parquet")) == []

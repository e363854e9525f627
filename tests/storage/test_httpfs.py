"""Servers that return HTTP 200 for an operation that they did not execute as requested."""

import errno

import pytest

import lakestore
from tests.storage.webhdfs_mock import serve_webhdfs

WRITE_OPERATIONS = {
    "overwrite": lambda uri: lakestore.write_bytes(f"{uri}/output/part", b"new"),
    "create_existing": lambda uri: lakestore.create_if_absent(f"{uri}/output/part", b"new"),
    "create_without_parent": lambda uri: lakestore.create_if_absent(f"{uri}/fenced/receipt", b"new"),
    "rename_onto_file": lambda uri: lakestore.rename_if_absent(f"{uri}/staged/part", f"{uri}/output/part"),
    "rename_onto_directory": lambda uri: lakestore.rename_if_absent(f"{uri}/staged", f"{uri}/output"),
}


@pytest.fixture
def directory(tmp_path):
    for name in ("staged", "output"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "part").write_text(name)
    return tmp_path


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("operation", WRITE_OPERATIONS)
def test_write_through_httpfs_is_refused_before_any_change(directory, operation):
    expected = read_tree(directory)
    with serve_webhdfs(directory, is_httpfs=True) as server, pytest.raises(OSError, match=r"HttpFS.*hdfs://") as caught:
        WRITE_OPERATIONS[operation](server.uri)
    assert caught.value.errno == errno.ENOTSUP
    assert read_tree(directory) == expected


def test_read_through_httpfs_succeeds(directory):
    with serve_webhdfs(directory, is_httpfs=True) as server:
        assert lakestore.read_bytes(f"{server.uri}/output/part") == b"output"


@pytest.mark.parametrize("operation", ["rename_onto_file", "rename_onto_directory"])
def test_plain_rename_is_detected_after_the_server_changes(directory, operation):
    with serve_webhdfs(directory, is_httpfs=False) as server:
        assert lakestore.create_if_absent(f"{server.uri}/first", b"")
        server.is_httpfs = True
        with pytest.raises(OSError, match="HttpFS"):
            WRITE_OPERATIONS[operation](server.uri)


@pytest.mark.parametrize(("operation", "function"), [("MKDIRS", lakestore.make_dirs), ("DELETE", lakestore.remove)])
def test_false_result_is_an_error(directory, operation, function):
    with serve_webhdfs(directory, is_httpfs=False) as server:
        server.forced_responses[operation] = 200, {"boolean": False}
        with pytest.raises(OSError, match=r"returned false.*/output/part"):
            function(f"{server.uri}/output/part")


def test_removing_a_missing_path_succeeds(directory):
    expected = read_tree(directory)
    with serve_webhdfs(directory, is_httpfs=False) as server:
        lakestore.remove(f"{server.uri}/missing")
    assert read_tree(directory) == expected

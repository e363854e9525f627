"""HDFS when its daemons restart, fail over, fall silent or refuse."""

import contextlib
import errno
import multiprocessing
import random
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import lakestore
from hourscore.stack.hadoop import Hadoop
from hourscore.stack.processes import free_port
from lakestore import join

both_protocols = pytest.mark.parametrize("root", ["hdfs", "webhdfs"], indirect=True)
IMPATIENT = {"hourscore.hdfs.timeout.seconds": 0.5, "hourscore.hdfs.retry.seconds": 1}
LARGE = random.Random(0).randbytes(3_000_000)


@contextlib.contextmanager
def steady_writers(hadoop: Hadoop, name: str) -> Iterator[Callable[[], None]]:
    """Both protocols write and read without pause, and none of it may fail. Yields a wait for more of their work."""
    stop = threading.Event()
    counts = {hadoop.hdfs: 0, hadoop.webhdfs: 0}

    def work(uri: str) -> None:
        folder = join(uri, name, lakestore.split(uri)[0])
        lakestore.make_dirs(folder)
        while not stop.wait(0.05):
            number = str(counts[uri])
            assert lakestore.create_if_absent(join(folder, number), number.encode())
            assert lakestore.read_bytes(join(folder, number)) == number.encode()
            counts[uri] += 1
        stored = {entry.name for entry in lakestore.list_dir(folder)}
        assert stored == set(map(str, range(counts[uri])))

    def await_progress() -> None:
        before = dict(counts)
        hadoop.services.wait_until(
            lambda: any(job.done() for job in jobs) or all(counts[uri] > before[uri] + 2 for uri in counts),
            "writes",
            90,
        )

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(work, uri) for uri in counts]
        try:
            await_progress()
            yield await_progress
            await_progress()
        finally:
            stop.set()
        for job in jobs:
            job.result()


def test_work_carries_on_through_a_failover_and_a_restart_of_every_namenode(hadoop: Hadoop) -> None:
    with steady_writers(hadoop, "namenode-faults") as await_progress:
        first = str(hadoop.active_namenode())
        hadoop.services.kill(first)
        hadoop.fail_over()
        await_progress()
        assert hadoop.active_namenode() not in (first, None)

        for name in hadoop.layout.namenodes:
            hadoop.services.kill(name)
            hadoop.services.restart(name)
        hadoop.wait_until_ready()


def test_work_carries_on_when_a_datanode_is_lost(hadoop: Hadoop) -> None:
    lakestore.write_bytes(join(hadoop.hdfs, "replicated"), LARGE)
    files = [lakestore.open_read(join(uri, "replicated")) for uri in (hadoop.hdfs, hadoop.webhdfs)]
    try:
        with steady_writers(hadoop, "datanode-faults"):
            hadoop.services.kill("datanode1")
            assert [file.read() == LARGE for file in files] == [True, True]
    finally:
        hadoop.services.restart("datanode1")
        hadoop.wait_until_ready()


@both_protocols
def test_a_frozen_namenode_is_passed_over(root: str, hadoop: Hadoop, configure: Callable[..., None]) -> None:
    active = hadoop.active_namenode()
    (standby,) = set(hadoop.layout.namenodes) - {active}
    order = {f"dfs.ha.namenodes.{lakestore.split(root)[1]}": f"{standby},{active}"}
    configure({"hourscore.hdfs.timeout.seconds": 1, **order}, hadoop)
    frozen = psutil.Process(hadoop.services.pid(standby))
    frozen.suspend()
    try:
        assert lakestore.exists(root)
    finally:
        frozen.resume()


@pytest.mark.parametrize("scheme", ["hdfs", "webhdfs"])
@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_or_silent_server_is_named_in_bounded_time(
    scheme: str, listening: bool, configure: Callable[..., None]
) -> None:
    configure(IMPATIENT)
    with socket.socket() as server:
        server.bind(("127.0.0.1", port := free_port()))
        if listening:
            server.listen()
        started = time.monotonic()
        with pytest.raises(OSError, match=f"127.0.0.1:{port}: .*{'no answer' if listening else 'refused'}"):
            lakestore.exists(f"{scheme}://127.0.0.1:{port}/file")
        assert time.monotonic() - started < 5


class LossyLink:
    """Relays to a NameNode, but hangs up on one rename, before its request or before its reply."""

    def __init__(self, address: str) -> None:
        self._upstream = ("127.0.0.1", int(address.rpartition(":")[2]))
        self.server = socket.create_server(("127.0.0.1", 0))
        self.loses: str | None = None
        self.meanwhile: Callable[[], object] = lambda: None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self.server.accept()[0]], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._upstream) as upstream, contextlib.suppress(OSError):
            while True:
                sender = select.select([client, upstream], [], [])[0][0]
                if not (data := sender.recv(65536)):
                    return
                if self.loses and (b"rename2" in data or b"op=RENAME" in data):
                    if self.loses == "reply":
                        upstream.sendall(data)
                        upstream.recv(65536)
                    self.loses = None
                    self.meanwhile()
                    return
                (upstream if sender is client else client).sendall(data)


@pytest.fixture
def link(root: str, hadoop: Hadoop) -> Iterator[tuple[LossyLink, str]]:
    """The link, and `root` by way of it."""
    scheme, _, path = lakestore.split(root)
    link = LossyLink(hadoop.layout.address(str(hadoop.active_namenode()), "rpc" if scheme == "hdfs" else "http"))
    with link.server:
        linked_root = f"{scheme}://127.0.0.1:{link.server.getsockname()[1]}{path}"
        # A WebHDFS client's first write sends a probe rename, which must not be the request that is dropped.
        lakestore.write_bytes(join(linked_root, "first"), b"")
        yield link, linked_root
        link.server.shutdown(socket.SHUT_RDWR)
    assert link.loses is None


@both_protocols
@pytest.mark.parametrize("loses", ["request", "reply"])
def test_a_resent_rename_reports_who_won(root: str, link: tuple[LossyLink, str], loses: str) -> None:
    lossy, via = link
    lakestore.write_bytes(join(root, "draft"), b"ours")
    rival_won = []
    lossy.loses = loses
    lossy.meanwhile = lambda: rival_won.append(lakestore.create_if_absent(join(root, "claim"), b"them"))
    we_won = lakestore.rename_if_absent(join(via, "draft"), join(via, "claim"))
    assert (we_won, rival_won) == (loses == "reply", [loses == "request"])
    assert lakestore.read_bytes(join(root, "claim")) == (b"ours" if we_won else b"them")


@both_protocols
def test_a_fenced_rename_is_not_taken_for_a_lost_reply(root: str, link: tuple[LossyLink, str]) -> None:
    lossy, via = link
    lakestore.make_dirs(join(root, "staged"))

    def fence_and_publish() -> None:
        lakestore.rename_if_absent(join(root, "staged"), join(root, "fenced"))
        lakestore.make_dirs(join(root, "published", "theirs"))

    lossy.loses, lossy.meanwhile = "request", fence_and_publish
    with pytest.raises(OSError, match="did not confirm"):
        lakestore.rename_if_absent(join(via, "staged"), join(via, "published"))


@both_protocols
def test_a_file_replaced_while_it_is_read_never_gives_a_mix(root: str) -> None:
    location = join(root, "file")
    lakestore.write_bytes(location, LARGE)
    with lakestore.open_read(location) as file:
        head = file.read(1000)
        lakestore.write_bytes(location, LARGE[::-1])
        try:
            assert head + file.read() == LARGE
        except OSError as error:
            assert error.errno == errno.ESTALE


def test_a_full_quota_is_reported_at_once_and_leaves_nothing(hadoop: Hadoop) -> None:
    lakestore.make_dirs(join(hadoop.hdfs, "small"))
    hadoop.run("dfsadmin", "-setSpaceQuota", "1k", "/small")
    for uri in (hadoop.hdfs, hadoop.webhdfs):
        for data in (b"x", LARGE * 10):
            with pytest.raises(OSError, match="raise the quota") as caught:
                lakestore.write_bytes(join(uri, "small", "file"), data)
            assert caught.value.errno == errno.EDQUOT
    assert lakestore.list_dir(join(hadoop.hdfs, "small")) == []


@both_protocols
def test_the_user_is_hadoop_user_name(root: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    with pytest.raises(PermissionError, match="user=stranger"):
        lakestore.write_bytes(join(root, "file"), b"x")


@both_protocols
def test_a_name_that_hdfs_forbids_is_refused_at_once(root: str) -> None:
    with pytest.raises(OSError, match="10:00") as caught:
        lakestore.make_dirs(join(root, "10:00"))
    assert caught.value.errno == errno.EINVAL


@both_protocols
def test_a_forked_child_and_its_parent_read_side_by_side(root: str) -> None:
    def read_back(name: str, data: bytes) -> None:
        for _ in range(5):
            assert lakestore.read_bytes(join(root, name)) == data

    lakestore.write_bytes(join(root, "parent"), LARGE)
    lakestore.write_bytes(join(root, "child"), LARGE[::-1])
    read_back("parent", LARGE)
    child = multiprocessing.get_context("fork").Process(target=read_back, args=["child", LARGE[::-1]], daemon=True)
    child.start()
    read_back("parent", LARGE)
    child.join(30)
    assert child.exitcode == 0


def test_an_unknown_certificate_is_refused(hadoop: Hadoop, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with pytest.raises(OSError, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
        lakestore.exists(f"s{hadoop.webhdfs}/")

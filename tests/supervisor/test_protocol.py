import contextlib
import os
import signal
import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.supervisor.outcome import CAUSE_SECONDS, COMPLETED, Outcome, OutcomeArbiter
from mxtrain.supervisor.wire import Connection, Disconnected
from tests.support.jobs import Cluster, listening, metrics_of, wait_for

LOST = Outcome.failure("a", "lost touch", is_effect=True)
CRASH = Outcome.failure("b", "crashed")


def frame(content):
    return struct.pack("!4sQ", b"mxt1", len(content)) + content


def test_success_needs_every_host():
    arbiter = OutcomeArbiter(count=2)
    arbiter.record("a", COMPLETED)
    assert arbiter.decide() is None
    arbiter.record("b", COMPLETED)
    assert arbiter.decide() == COMPLETED


def test_an_effect_waits_for_its_cause_but_not_for_ever():
    now = [0.0]
    arbiter = OutcomeArbiter(count=3, clock=lambda: now[0])
    arbiter.record("a", LOST)
    assert arbiter.decide() is None
    now[0] = CAUSE_SECONDS + 0.1
    assert arbiter.decide() == LOST
    arbiter.record("b", CRASH)
    assert arbiter.decide() == CRASH


@given(st.binary(max_size=40) | st.binary(max_size=20).map(frame) | st.just(frame(b"[" * 50_000)))
def test_any_bytes_give_an_object_or_a_disconnection(content):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(content)
        theirs.close()
        with contextlib.suppress(Disconnected):
            assert isinstance(Connection(ours).receive(), dict)


def test_an_oversized_message_is_refused_unread():
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(Disconnected, match="oversized"):
        theirs.sendall(struct.pack("!4sQ", b"mxt1", 1 << 40))
        Connection(ours).receive()


@pytest.mark.slow
def test_strangers_change_nothing_and_only_loopback_listens(tmp_path, blobs):
    impostor = frame(b'{"job": "another", "host": "algo-2", "config": {}}')

    def pester(port):
        for content in (b"", b"GET / HTTP/1.1\r\n\r\n", os.urandom(999), impostor):
            strangers.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(content)

    endless = {"network": "mlp", "epochs": 10**6, "checkpoint_epochs": 0, "log_interval": 50}
    cluster = Cluster(tmp_path, {"train": blobs}, **endless)
    with cluster.start("algo-1"), contextlib.ExitStack() as strangers:
        wait_for(lambda: listening([cluster.processes["algo-1"].pid]))
        pester(cluster.port)
        cluster.start("algo-2").wait_for_log("Epoch[1] Train-accuracy")
        pids = [pid for host in cluster.trees for pid in cluster.children(host).values()]
        ports = listening([*pids, *(process.pid for process in cluster.processes.values())])
        assert len(ports) >= 7
        assert {address for address, _ in ports} == {"0100007F"}
        for _, port in listening([cluster.processes["algo-1"].pid]):
            pester(port)
        cluster.wait_for_log("Train-accuracy", count=cluster.log().count("Train-accuracy") + 5)
        cluster.processes["algo-1"].send_signal(signal.SIGTERM)
        assert cluster.wait() == [143, 143]


@pytest.mark.slow
def test_two_jobs_run_side_by_side(tmp_path, blobs):
    with (
        Cluster(tmp_path / "a", {"train": blobs}, network="mlp", epochs=2) as first,
        Cluster(tmp_path / "b", {"train": blobs}, network="mlp", epochs=3) as second,
    ):
        first.start()
        second.start(env={"MXTRAIN_PORT": str(first.port)})
        assert first.wait() + second.wait() == [0] * 4
    assert [len(metrics_of(tmp_path / name)["history"]) for name in "ab"] == [2, 3]

"""Two hosts' engines, on a real communicator and Gloo. As a program, it is the second."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from mxtrain.engines import open_engine
from mxtrain.engines.torch import exchange
from mxtrain.engines.torch.device import Device
from mxtrain.job.errors import PeerLost, UserError
from mxtrain.runtime import torch_group
from mxtrain.runtime.gpus import Gpu
from mxtrain.runtime.interfaces import interface_of
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.supervisor.communicator import Rendezvous, SocketCommunicator
from tests.engines.both.harness import GPUS

pytestmark = pytest.mark.torch
NAMES = ("algo-1", "algo-2")
ROOT, MODULE = Path(__file__).parents[3], "tests.engines.both.test_hosts"


def comm_of(rank, port, listener=None):
    rendezvous = Rendezvous(0, "token", "127.0.0.1", 0, port, timeout=60, hosts=list(NAMES))
    return SocketCommunicator(rank, rendezvous, listener)


def summed(comm):
    """The leader has one device and the follower two. They join twice, as two `fit` calls would."""
    for _ in range(2):
        hosts = exchange.Exchange([Device()] * (comm.rank + 1), comm, 60)
        tensors = [torch.full((3,), 10.0**place) for place in ([0], [1, 2])[comm.rank]]
        hosts.sum(tensors)
    return hosts, [tensor.tolist() for tensor in tensors]


def test_hosts_with_unequal_devices_sum_and_a_lost_one_is_an_effect(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")  # or the engine sets it, for later tests too
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", MODULE, str(port)], cwd=ROOT) as follower:
        try:
            leader, sums = summed(comm_of(0, port, listener))
            assert (sums, leader.replicas, leader.first_replica) == ([[111] * 3], 3, 0)
            assert follower.wait(60) == 0
            with pytest.raises(PeerLost, match="could not exchange gradients"):
                leader.sum([torch.ones(3)])
        finally:
            follower.kill()
            torch_group._leave()


def test_the_interface_of_an_address():
    assert interface_of("127.0.0.1") == "lo"
    assert interface_of("127.0.0.2") is None


def test_hosts_must_run_the_same_engine():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    comms = {"mxnet": comm_of(0, port, listener), "torch": comm_of(1, port)}
    with ThreadPoolExecutor(2) as pool:
        opening = [
            pool.submit(open_engine, ClusterSettings(engine=engine, num_gpus=0), comm)
            for engine, comm in comms.items()
        ]
    for done in opening:
        with pytest.raises(UserError, match="algo-1 runs mxnet, algo-2 runs torch on the CPU"):
            done.result()


@pytest.mark.skipif(bool(GPUS), reason="the GPU must be missing")
def test_a_gpu_that_pytorch_cannot_use_is_named():
    with pytest.raises(UserError, match=r"GPU 0 \(H100, compute capability 9.0\)"):
        Device(Gpu(0, "H100", (9, 0)))


if __name__ == "__main__":
    follower, sums = summed(comm_of(1, int(sys.argv[1])))
    assert (sums, follower.first_replica) == ([[111] * 3] * 2, 1)

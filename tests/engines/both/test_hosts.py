"""Two hosts' engines in one process, on a real team and real Gloo connections."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mxtrain.cluster.plan import Meeting
from mxtrain.cluster.team import SocketTeam
from mxtrain.engines import open_engine
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.exchange import Exchange
from mxtrain.job.config import Hosts
from mxtrain.job.errors import PeerLost, UserError
from mxtrain.job.settings import Settings
from mxtrain.job.team import Solo
from mxtrain.runtime.gpus import Gpu
from tests.engines.both.harness import GPUS

pytestmark = pytest.mark.torch
NAMES = ("algo-1", "algo-2")


def on_two_hosts(work):
    listener = socket.create_server(("127.0.0.1", 0))
    meeting = Meeting(0, "token", "127.0.0.1", 0, listener.getsockname()[1], patience=60)
    teams = [
        SocketTeam(Hosts(current=name, names=NAMES), meeting, own)
        for name, own in zip(NAMES, (listener, None), strict=True)
    ]
    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(work, team) for team in teams]


def test_hosts_with_unequal_devices_sum_and_a_lost_one_is_an_effect():
    def work(team):
        exchange = Exchange([Device()] * (team.rank + 1), team, 60)
        tensors = [torch.full((3,), 10.0**place) for place in ([0], [1, 2])[team.rank]]
        exchange.sum(tensors)
        return exchange, [tensor.tolist() for tensor in tensors]

    (leader, first), (follower, second) = (done.result() for done in on_two_hosts(work))
    assert first + second == [[111] * 3] * 3
    assert (leader.replicas, leader.first_replica, follower.first_replica) == (3, 0, 1)
    follower._hosts = None  # closes its connections
    with pytest.raises(PeerLost, match="could not exchange gradients"):
        leader.sum([torch.ones(3)])


def test_hosts_must_run_the_same_engine():
    def work(team):
        return open_engine(Settings(engine=("mxnet", "torch")[team.rank], num_gpus=0), team)

    for done in on_two_hosts(work):
        with pytest.raises(UserError, match="algo-1 runs mxnet, algo-2 runs torch on the CPU"):
            done.result()


@pytest.mark.parametrize("given", [{"kv_store": "dist_async"}, {"gradient_compression": "2bit"}])
def test_inexact_exchanges_are_said_to_have_no_effect(caplog, given):
    open_engine(Settings(engine="torch", num_gpus=0, **given), Solo())
    assert "has no effect on the torch engine" in caplog.text


@pytest.mark.skipif(bool(GPUS), reason="the GPU must be missing")
def test_a_gpu_that_pytorch_cannot_use_is_named():
    with pytest.raises(UserError, match=r"GPU 0 \(H100, compute capability 9.0\)"):
        Device(Gpu(0, "H100", (9, 0)))

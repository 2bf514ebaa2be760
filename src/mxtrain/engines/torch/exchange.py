"""Sums one tensor over all devices of all hosts: within the host, between hosts, and back."""

import contextlib
import datetime
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.cuda import nccl

from mxtrain.engines.interfaces import interface_of
from mxtrain.engines.torch.device import Device, first_line
from mxtrain.job.errors import PeerLost
from mxtrain.job.team import Team

_LOOPBACK = "127.0.0.1"
# The supervisors end a job that stalls, and can say which host is at fault.
_NEVER = datetime.timedelta(days=7)


class Exchange:
    def __init__(self, devices: Sequence[Device], team: Team, patience: float) -> None:
        """All hosts call this together."""
        self.team, self._first = team, devices[0]
        counts = team.gather(len(devices))
        self.first_replica: int = sum(counts[: team.rank])
        self.replicas: int = sum(counts)
        address = os.environ.get("DMLC_NODE_HOST", _LOOPBACK) if len(counts) > 1 else _LOOPBACK
        if self._first.is_gpu and self.replicas > 1:
            _confine_nccl(address)
        self._hosts: Any = None
        if len(counts) > 1:
            with _peers(), self._first.computing():
                self._hosts = self._join(_meet(team, address, patience), address)
            self.confirm()  # NCCL connects at its first use

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """One on each device; each ends as the sum. On GPUs this only queues the work."""
        first, *others = tensors
        by_nccl = bool(others) and self._first.is_gpu and nccl.is_available(tensors)
        if by_nccl:
            nccl.reduce(tensors)
        else:
            for other in others:
                first.add_(other.to(first.device))
        self._sum_over_hosts(first)
        if by_nccl:
            nccl.broadcast(tensors)
        else:
            for other in others:
                other.copy_(first)

    def confirm(self) -> None:
        """NCCL reports a failed sum only at the next one. Call this before trusting a result."""
        if self._hosts is not None:
            self._first.wait()
            self._sum_over_hosts(torch.zeros(1, device=self._first.place))

    def _sum_over_hosts(self, tensor: Tensor) -> None:
        if self._hosts is not None:
            with _peers(), self._first.computing():
                self._hosts.allreduce([tensor], distributed.AllreduceOptions()).wait()

    def _join(self, store: Any, address: str) -> Any:
        """Not by init_process_group, which is the user's program's to call."""
        if self._first.is_gpu:
            backend = distributed.ProcessGroupNCCL
            options = backend.Options()
        else:
            backend = distributed.ProcessGroupGloo
            options = backend._Options()
            options._devices = [backend.create_device(hostname=address)]
        options._timeout = _NEVER
        return backend(store, self.team.rank, len(self.team.hosts), options)


def _meet(team: Team, address: str, patience: float) -> Any:
    """The store where the hosts swap addresses. Left to itself it listens on every interface."""
    timeout = datetime.timedelta(seconds=patience)
    if team.rank:
        return distributed.TCPStore(*team.gather(None)[0], timeout=timeout)
    listener = socket.create_server((address, 0), backlog=256)
    port = listener.getsockname()[1]
    store = distributed.TCPStore(
        address, port, is_master=True, timeout=timeout, master_listen_fd=listener.detach()
    )
    team.gather([address, port])
    return store


def _confine_nccl(address: str) -> None:
    if "NCCL_SOCKET_IFNAME" not in os.environ:
        os.environ["NCCL_SOCKET_IFNAME"] = f"={interface_of(address)}"
    os.environ.setdefault("NCCL_SOCKET_FAMILY", "AF_INET")
    os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # one more listener, for diagnostics
    # By default PyTorch kills a worker whose peer is lost, and it would be blamed for the crash.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")


@contextlib.contextmanager
def _peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        raise PeerLost(
            f"the worker could not exchange gradients with another host ({first_line(error)})."
        ) from None

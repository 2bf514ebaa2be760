"""Sums tensors over all devices of all processes."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.cuda import nccl

from mxtrain.engines.torch.device import Device
from mxtrain.job.communicator import Communicator
from mxtrain.runtime.torch_group import confine, join, losing_peers

_LOOPBACK = "127.0.0.1"


class Exchange:
    def __init__(self, devices: Sequence[Device], comm: Communicator, timeout: float) -> None:
        """All processes call this together."""
        self.comm, self._first = comm, devices[0]
        counts = comm.all_gather(len(devices))
        self.first_replica: int = sum(counts[: comm.rank])
        self.replicas: int = sum(counts)
        self.overlaps = self.replicas == len(counts) > 1
        """Whether `start_sum` is usable. NCCL can deadlock if an in-process sum overlaps it."""
        self._started: list[Any] = []
        several_hosts = len(set(comm.hosts)) > 1
        address = os.environ.get("DMLC_NODE_HOST", _LOOPBACK) if several_hosts else _LOOPBACK
        if len(counts) > 1 or (self._first.is_gpu and self.replicas > 1):
            confine(self._first.place, address)
        if len(counts) > 1:
            with losing_peers(), self._first.computing():
                join(self._first.place, comm.rank, len(counts), address, comm.all_gather, timeout)
            self.confirm()

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """Sum one tensor per device, in place. On GPUs this only queues the work."""
        first, *others = tensors
        by_nccl = bool(others) and self._first.is_gpu and nccl.is_available(tensors)
        if by_nccl:
            nccl.reduce(tensors)
        else:
            for other in others:
                first.add_(other.to(first.device))
        self.start_sum(first)
        self.finish_sums()
        if by_nccl:
            nccl.broadcast(tensors)
        else:
            for other in others:
                other.copy_(first)

    def start_sum(self, tensor: Tensor) -> None:
        """Start a sum that overlaps the work queued after it, until `finish_sums`."""
        if len(self.comm.hosts) > 1:
            with losing_peers(), self._first.computing():
                self._started.append(distributed.all_reduce(tensor, async_op=True))

    def finish_sums(self) -> None:
        """Wait for the started sums. On a GPU the stream waits, not the caller."""
        with losing_peers(), self._first.computing():
            while self._started:
                self._started.pop(0).wait()

    def confirm(self) -> None:
        """Check that earlier sums succeeded: NCCL reports a failed sum only at the next one."""
        if len(self.comm.hosts) > 1:
            self._first.wait()
            self.sum([torch.zeros(1, device=self._first.place)])

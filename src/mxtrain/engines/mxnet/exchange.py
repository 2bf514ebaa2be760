"""Keeps the replicas on all devices of all hosts in sync, through MXNet's kvstore.

The parameter servers only sum. When the optimizer runs on them, MXNet cannot save its state, and
ignores multipliers and learning rate changes.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrain.job.communicator import Communicator
from mxtrain.runtime.libmxnet import ACCUMULATE
from mxtrain.runtime.mxnet_import import mx

PerDevice = Sequence[Any]
"""One array on each of this host's devices."""

# How far one host may run ahead of another under dist_async.
ASYNC_STEPS = 16
# A process can join the servers only once, and registering a key twice hangs them.
_keys = itertools.count()


@dataclass(frozen=True)
class ArrayCopies:
    gradients: Sequence[PerDevice]
    weights: Sequence[PerDevice]
    aux_states: PerDevice
    """BatchNorm's running statistics, which MXNet itself never shares; empty if there are none."""


@functools.cache
def _distributed_store(kind: str, threshold: float | None) -> Any:
    store = mx.kv.create(kind)
    # Otherwise a failed worker waits at exit for the others, which wait for its gradients.
    mx.base.check_call(mx.base._LIB.MXKVStoreSetBarrierBeforeExit(store.handle, 0))
    if kind == "dist_async":
        store._send_command_to_servers(0, ACCUMULATE)
    if threshold:
        store.set_gradient_compression({"type": "2bit", "threshold": threshold})
    return store


def open_exchange(
    kind: str, threshold: float | None, comm: Communicator, arrays: ArrayCopies
) -> "Exchange":
    """Create the exchange. All hosts call this together. `threshold` enables 2-bit compression."""
    if not kind.startswith("dist"):
        return Exchange(mx.kv.create(kind) if len(arrays.weights[0]) > 1 else None, comm, arrays)
    variant = (
        AsyncExchange if kind == "dist_async" else CompressedExchange if threshold else Exchange
    )
    return variant(_distributed_store(kind, threshold), comm, arrays)


class Exchange:
    """Sums gradients and averages aux states at every step, so all replicas are always equal."""

    sync_interval = 1

    def __init__(self, store: Any, comm: Communicator, arrays: ArrayCopies) -> None:
        devices = comm.all_gather(len(arrays.weights[0]))
        self.first_replica: int = sum(devices[: comm.rank])
        self._replicas: int = sum(devices)
        self._store, self._comm, self._arrays = store, comm, arrays
        self._groups: dict[int, PerDevice] = {}
        if store is not None:
            self._groups = {next(_keys): group for group in self._stored()}
            # Registering a key is itself a push. If it is still in flight when the first gradients
            # are pushed, it is summed with them. So register copies, and make every host wait.
            store.init(list(self._groups), [group[0].copy() for group in self._groups.values()])
            self._wait_for_all()

    def before_update(self) -> None:
        for order, (key, group) in enumerate(self._groups.items()):
            self._store.pushpull(key, group, out=group, priority=-order)
        for aux_states in self._arrays.aux_states if self._replicas > 1 else ():
            aux_states /= self._replicas

    def after_update(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def _stored(self) -> list[PerDevice]:
        return [group for group in (self._arrays.aux_states, *self._arrays.gradients) if group]

    def _wait_for_all(self) -> None:
        mx.nd.waitall()
        self._comm.all_gather(None)


class CompressedExchange(Exchange):
    """Compresses gradients. Aux states must not be, so they are averaged only when read."""

    def before_update(self) -> None:
        for order, (key, group) in enumerate(self._groups.items()):
            self._store.push(key, group, priority=-order)  # pushpull does not support compression
            self._store.pull(key, out=group, priority=-order)

    def synchronize(self) -> None:
        if aux_states := self._arrays.aux_states:
            ours = mx.nd.add_n(*(each.copyto(mx.cpu()) for each in aux_states)).asnumpy()
            mean = np.sum(self._comm.all_gather(ours.tolist()), axis=0) / self._replicas
            for each in aux_states:
                each[:] = mean

    def _stored(self) -> list[PerDevice]:
        return list(self._arrays.gradients)


class AsyncExchange(Exchange):
    """Each host updates on its own batch, and adds its share of the change on the servers."""

    sync_interval = ASYNC_STEPS

    def __init__(self, store: Any, comm: Communicator, arrays: ArrayCopies) -> None:
        super().__init__(store, comm, arrays)
        self._hosts = len(comm.hosts)
        self._pulled = {key: group[0].copy() for key, group in self._groups.items()}

    def before_update(self) -> None:
        for group in self._arrays.gradients:
            # The loss was divided by the global batch size, but this step needs this host's mean.
            total = self._hosts * _sum(group)
            for gradient in group:
                total.copyto(gradient)

    def after_update(self) -> None:
        for key, group in self._groups.items():
            self._store.push(key, (_sum(group) / len(group) - self._pulled[key]) / self._hosts)
        self._pull()

    def synchronize(self) -> None:
        self._wait_for_all()
        self._pull()
        self._wait_for_all()

    def _pull(self) -> None:
        for key, group in self._groups.items():
            self._store.pull(key, out=[self._pulled[key], *group])

    def _stored(self) -> list[PerDevice]:
        return [group for group in (self._arrays.aux_states, *self._arrays.weights) if group]


def _sum(group: PerDevice) -> Any:
    return mx.nd.add_n(*(array.as_in_context(group[0].context) for array in group))

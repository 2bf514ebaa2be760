"""torch.distributed's process group: NCCL between GPUs, and Gloo between CPUs."""

import atexit
import contextlib
import datetime
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import distributed

from mxtrain.job.errors import PeerLost, UserError, first_line
from mxtrain.runtime.interfaces import interface_of

AllGather = Callable[[Any], Sequence[Any]]
# The supervisors end a job that stalls, and can say which host is at fault.
_NEVER = datetime.timedelta(days=7)
_joined = contextlib.ExitStack()
# A group that outlives the interpreter can abort the process.
_leave = atexit.register(_joined.close)


def join(
    device: torch.device, rank: int, size: int, address: str, all_gather: AllGather, timeout: float
) -> None:
    """All ranks call this together. `address` is the one at which the others reach this host."""
    store, is_gpu = _meet(rank, address, all_gather, timeout), device.type == "cuda"
    _leave()  # an earlier `fit` of the same program
    if distributed.is_initialized():
        raise UserError(
            "The torch engine needs torch.distributed's default group for itself. Call "
            "destroy_process_group before mxtrain.fit."
        )
    distributed.init_process_group(
        "nccl" if is_gpu else "gloo",
        store=store,
        rank=rank,
        world_size=size,
        timeout=_NEVER,
        device_id=device if is_gpu else None,  # or it is guessed from the rank
    )
    _joined.callback(distributed.destroy_process_group)


def _meet(rank: int, address: str, all_gather: AllGather, timeout: float) -> Any:
    """The store where the hosts swap addresses. Left to itself it listens on every interface."""
    limit = datetime.timedelta(seconds=timeout)
    if rank:
        return distributed.TCPStore(*all_gather(None)[0], timeout=limit)
    listener = socket.create_server((address, 0), backlog=256)
    port = listener.getsockname()[1]
    store = distributed.TCPStore(
        address, port, is_master=True, timeout=limit, master_listen_fd=listener.detach()
    )
    all_gather([address, port])
    return store


def confine(device: torch.device, address: str) -> None:
    """Left to themselves, the libraries listen on whichever interface they find first."""
    is_gpu = device.type == "cuda"
    variable, exactly = ("NCCL_SOCKET_IFNAME", "=") if is_gpu else ("GLOO_SOCKET_IFNAME", "")
    if variable not in os.environ:
        if not (interface := interface_of(address)):
            raise UserError(
                f"No network interface has {address} as its first address. Set the environment "
                f"variable {variable} to the interface that reaches the other hosts."
            )
        os.environ[variable] = exactly + interface
    os.environ.setdefault("NCCL_SOCKET_FAMILY", "AF_INET")
    os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # one more listener, for diagnostics
    # By default PyTorch kills a worker whose peer is lost, and it would be blamed for the crash.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")


@contextlib.contextmanager
def losing_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        raise PeerLost(
            f"the worker could not exchange gradients with another worker ({first_line(error)})."
        ) from None

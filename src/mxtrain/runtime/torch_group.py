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
# No timeout here: the supervisors end a stalled job, and can say which host is at fault.
_NEVER = datetime.timedelta(days=7)
_joined = contextlib.ExitStack()
# A group that outlives the interpreter can abort the process.
_leave = atexit.register(_joined.close)


def join(
    device: torch.device, rank: int, size: int, address: str, all_gather: AllGather, timeout: float
) -> None:
    """Join the process group. All ranks call this together, each with its own host's `address`."""
    store, is_gpu = _open_store(rank, address, all_gather, timeout), device.type == "cuda"
    _leave()  # the group of an earlier `fit` in this process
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
        device_id=device if is_gpu else None,  # or PyTorch guesses it from the rank
    )
    _joined.callback(distributed.destroy_process_group)


def _open_store(rank: int, address: str, all_gather: AllGather, timeout: float) -> Any:
    """Open the rendezvous store on `address` only. By default it listens on every interface."""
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
    """Restrict NCCL or Gloo to the interface of `address`. By default they use the first found."""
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
    os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # it would open another port, for diagnostics
    # By default PyTorch kills a worker that loses a peer, and that worker would get the blame.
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

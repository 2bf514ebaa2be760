"""Horovod for arrays on GPUs. Horovod's library reads C handles, so it gets host copies.

A trainer's or an optimizer's gradients stay on the GPUs: NCCL sums them, or Gloo on simulated GPUs.
That requires every rank to call in the same order, which Horovod's other functions do not.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mxtrain.gpu import copies, queue
from mxtrain.gpu.handles import Array, Handle, NDArray, is_held, listed, wrap
from mxtrain.gpu.kvstore import flattened, unflatten_into
from mxtrain.job.errors import UserError
from mxtrain.runtime import torch_group
from mxtrain.runtime.mxnet_import import mx

hvd: Any = sys.modules["horovod.mxnet"]
_JOIN_SECONDS = 900


def through_host(stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Run a Horovod collective on host copies. Its first argument is an array or a list of them."""
    if not arguments:
        arguments = (options.pop("tensor" if "tensor" in options else "tensors"),)
    given, arrays = arguments[0], listed(arguments[0])
    real = [copies.on_host(array) for array in arrays]
    rest = [copies.on_host(x) if isinstance(x, NDArray) else x for x in arguments[1:]]
    options = {k: copies.on_host(x) if isinstance(x, NDArray) else x for k, x in options.items()}
    returned = stock(real[0] if isinstance(given, NDArray) else real, *rest, **options)
    if stock.__name__.endswith("_"):
        for array, result in zip(arrays, real, strict=True):
            if is_held(array):
                copies.upload_later(result, [array])
        return given
    if isinstance(returned, tuple):  # alltoall also returns the sizes, on the CPU
        return _like(given, returned[0]), *returned[1:]
    return _like(given, returned) if isinstance(given, NDArray) else [*map(_like, arrays, returned)]


def _like(given: Array, real: Array) -> Array:
    if not is_held(given):
        return real
    array = wrap(Handle(given.handle.tensor.new_empty(real.shape), given.handle.place))
    copies.upload_later(real, [array])
    return array


def sum_for_trainer(stock: Callable[..., None], trainer: Any) -> None:
    grads = [each.list_grad()[0] for each in trainer._params if each.grad_req != "null"]
    if not _can_sum(trainer, grads):
        stock(trainer)
        return
    _sync_step(sum(grad.size for grad in grads))
    _sum(trainer, grads, halves=trainer._compression is not hvd.Compression.none)


def sum_for_optimizer(stock: Callable[..., None], optimizer: Any, index: Any, grad: Any) -> None:
    if not _can_sum(optimizer, listed(grad)):
        stock(optimizer, index, grad)
        return
    first = index[0] if isinstance(index, list | tuple) else index
    if vars(optimizer).setdefault("mxtrain_first_index", first) == first:
        _sync_step(listed(grad)[0].size)
    _sum(optimizer, listed(grad), halves=False)


def _can_sum(owner: Any, grads: Sequence[Array]) -> bool:
    if not grads or not all(map(is_held, grads)) or owner._process_set.process_set_id != 0:
        return False
    return hvd.size() > 1 and _joined(grads[0].handle.place.device)


@functools.cache
def _joined(device: torch.device) -> bool:
    """Join the process group. False if ranks share a GPU or this host's address is unknown."""
    address = os.environ.get("MXTRAIN_MPI_ADDRESS") or (
        "127.0.0.1" if hvd.cross_size() == 1 else ""
    )
    gpu = (
        str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else hvd.rank()
    )
    with mx.Context(copies.CPU):
        gpus, addresses = zip(*hvd.allgather_object([gpu, address], "mxtrain.gpus"), strict=True)
        if len(set(gpus)) < len(gpus) or not all(addresses):
            return False
        gather = functools.partial(hvd.allgather_object, name="mxtrain.store")
        torch_group.confine(device, address)
        torch_group.join(device, hvd.rank(), hvd.size(), address, gather, _JOIN_SECONDS)
    return True


def _sync_step(size: int) -> None:
    """Sync through Horovod once per step. If a rank has left, Horovod raises but NCCL hangs."""
    ours = mx.nd.array([size], copies.CPU, "int64")
    if hvd.allreduce(ours, op=hvd.Sum, name="mxtrain.step").asscalar() != size * hvd.size():
        raise UserError("The ranks' gradients differ in size. Use the same network on every rank.")


def _sum(owner: Any, grads: Sequence[Array], *, halves: bool) -> None:
    tensors = [grad.handle.tensor for grad in grads]
    queue.flush_for(tensors)
    after = owner._postscale_factor / (1 if owner._average_in_framework else hvd.size())
    for dtype in dict.fromkeys(x.dtype for x in tensors):
        flat = flattened(alike := [x for x in tensors if x.dtype == dtype])
        flat = flat.half() if halves else flat
        if owner._gradient_predivide_factor != 1:
            flat /= owner._gradient_predivide_factor
        with torch_group.losing_peers():
            torch.distributed.all_reduce(flat)
        unflatten_into(alike, (flat if after == 1 else flat * after).to(dtype))

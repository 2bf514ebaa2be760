"""Copies between tensors and MXNet's real arrays on the host."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxtrain.gpu import devices, queue
from mxtrain.gpu.handles import (
    Array,
    Handle,
    NDArray,
    SparseHandle,
    is_held,
    is_sparse,
    label,
    numpy_type,
    wrap,
)
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_arrays import address_of
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.attributes import DTYPES

CPU = mx.cpu()
_LIBRARY, _check = mx.base._LIB, mx.base.check_call


@functools.cache
def torch_type(dtype: Any) -> torch.dtype:
    kind = np.dtype(dtype)
    if kind.name not in DTYPES:
        name = kind.names[0] if kind.names else kind.name
        raise UserError(f"{name} arrays are not supported on a GPU. Use float16 or float32.")
    return DTYPES[kind.name]


def from_real(array: Array, device: torch.device = devices.HOST) -> Tensor:
    """A real array's values as a dense tensor."""
    if is_sparse(array):
        with mx.autograd.pause():
            array = on_host(array).tostype("default")
    staged = devices.staging(array.shape, torch_type(array.dtype), device)
    if staged.numel():
        _check(_LIBRARY.MXNDArraySyncCopyToCPU(array.handle, *_memory(staged)))
    return devices.upload(staged, device)


def into_real(array: Array, tensor: Tensor) -> None:
    values = tensor.detach().to(devices.HOST, torch_type(array.dtype)).contiguous()
    if values.numel():
        _check(_LIBRARY.MXNDArraySyncCopyFromCPU(array.handle, *_memory(values)))


def _memory(tensor: Tensor) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.numel())


def to_real(tensor: Tensor, kind: Any = NDArray, context: Any = CPU) -> Array:
    dtype = numpy_type(tensor.dtype)
    with mx.np_shape(mx.is_np_shape() or not tensor.ndim or not tensor.numel()):
        array = kind(mx.nd.ndarray._new_alloc_handle(tuple(tensor.shape), context, False, dtype))
    # Nothing else uses the array yet, so there is no need to wait for the engine.
    if tensor.numel():
        values = tensor.detach().to(devices.HOST).contiguous()
        ctypes.memmove(address_of(array), values.data_ptr(), values.nbytes)
    return array


def to_row_sparse(gradient: Tensor) -> Array:
    """A row_sparse array of a sparse gradient's rows, or of a dense gradient's nonzero rows."""
    if gradient.is_sparse:
        gradient = gradient.coalesce()
        rows, values = gradient.indices()[0], gradient.values()
    else:
        rows = gradient.reshape(len(gradient), -1).any(1).nonzero()[:, 0]
        values = gradient[rows]
    values, shape = values.detach().cpu().numpy(), tuple(gradient.shape)
    if not len(rows):
        return mx.nd.sparse.zeros("row_sparse", shape, CPU, values.dtype)
    return mx.nd.sparse.row_sparse_array((values, rows.cpu().numpy()), shape, CPU, values.dtype)


def alias(array: Array) -> Array:
    """A plain handle to a real array's memory, detached from the tape and with no GPU label."""
    handle = ctypes.c_void_p()
    _check(_LIBRARY.MXNDArrayDetach(array.handle, ctypes.byref(handle)))
    return type(array)(handle)


def on_host(array: Array, context: Any = CPU) -> Array:
    """A real array for the C library: a copy of a dense array, or an alias of a sparse one."""
    if type(array.handle) is SparseHandle:
        return alias(array)
    if not is_held(array):
        return array
    queue.flush_for([array.handle.tensor])
    return to_real(array.handle.tensor, type(array), context)


def on_place(real: Array, place: devices.Place) -> Array:
    if is_sparse(real):
        return label(real, place)
    return wrap(Handle(from_real(real, place.device), place), type(real))


def adopt(array: Array, place: devices.Place) -> None:
    """Move a real array to `place`, keeping the same Python object."""
    if is_sparse(array):
        label(array, place)
    else:
        real, array.handle = array.handle, Handle(from_real(array, place.device), place)
        _LIBRARY.MXNDArrayFree(real)


def tensor_of(array: Array, device: torch.device) -> Tensor:
    """Any array's values on `device`, without a copy if they are already there."""
    return array.handle.tensor.to(device) if is_held(array) else from_real(array, device)


def write(array: Array, tensor: Tensor) -> None:
    """Copy `tensor` into the array's existing memory, which views and executors point at."""
    if is_held(array):
        array.handle.tensor.copy_(tensor.detach())
    elif is_sparse(array):
        with mx.autograd.pause():
            to_real(tensor).tostype(array.stype).copyto(alias(array))
    else:
        into_real(array, tensor)


def fill_with_zeros(array: Array) -> None:
    if is_held(array):
        array.handle.tensor.zero_()
    else:
        with mx.autograd.pause():
            mx.nd.zeros(array.shape, CPU, array.dtype, array.stype).copyto(
                alias(array).as_nd_ndarray()
            )


def upload_later(real: Array, arrays: Sequence[Array]) -> None:
    """Queue a copy of `real` into `arrays`. Its values may still be arriving over the network."""
    tensors = [array.handle.tensor for array in arrays]
    queue.add(queue.Phase.COPY, _upload_all, None, (real, tensors), tensors)


def _upload_all(_: None, items: list[tuple[Array, list[Tensor]]]) -> None:
    for real, tensors in items:
        values = from_real(real, tensors[0].device)
        for tensor in tensors:
            tensor.copy_(values)

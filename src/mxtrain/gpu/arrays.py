"""Replacements for the NDArray methods that call the C library, for arrays backed by PyTorch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray as Values
from torch import Tensor

from mxtrain.gpu import copies, devices, queue, tape
from mxtrain.gpu.choice import visible_gpus
from mxtrain.gpu.handles import (
    Array,
    Handle,
    NDArray,
    SparseHandle,
    is_held,
    is_sparse,
    label,
    wrap,
)
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.operators.shapes import new_shape


def allocate(shape: Sequence[int], ctx: Any, delay_alloc: bool, dtype: Any = np.float32) -> Handle:
    place, sizes = devices.place_of(ctx), [*map(int, shape)]
    return Handle(torch.empty(sizes, dtype=copies.torch_type(dtype), device=place.device), place)


def allocate_sparse(stype: str, shape: Any, ctx: Any, *arguments: Any, **options: Any) -> Any:
    place = devices.place_of(ctx)
    real = mx.nd.sparse._new_alloc_handle(stype, shape, copies.CPU, *arguments, **options)
    handle = SparseHandle(real.value)
    handle.place = place
    return handle


def zeros(shape: Sequence[int], context: Any, dtype: Any, stype: str = "default") -> Array:
    if stype != "default":
        return mx.nd.sparse.zeros(stype, shape, context, dtype)
    place = devices.place_of(context)
    tensor = torch.zeros(shape, dtype=copies.torch_type(dtype), device=place.device)
    return wrap(Handle(tensor, place))


def shared_tensor(handle: Handle) -> Tensor:
    """The handle's tensor, made row-major. It may stay channels-last only until it is shared."""
    if not handle.tensor.is_contiguous():
        queue.flush()
        if handle.taped is None:
            handle.tensor = handle.tensor.contiguous()
        else:
            handle.taped = handle.taped.contiguous()
            handle.tensor = handle.taped.data
    return handle.tensor


def _view(array: Array, take: Callable[[Tensor], Tensor]) -> Array:
    """A view of an array. Reshapes and contiguous slices share memory, unlike op results."""
    handle = array.handle
    view = Handle(take(shared_tensor(handle)), handle.place)
    if (node := tape.node_of(array)) and mx.autograd.is_recording():
        view.node = tape.Node([node])
        view.taped = None if handle.taped is None else take(handle.taped)
    return wrap(view, type(array), writable=array.writable)


def reshape(array: Array, *shape: Any, **options: Any) -> Array:
    if unknown := options.keys() - {"shape", "reverse"}:
        raise TypeError(f"Got unknown keywords in reshape: {', '.join(unknown)}.")
    if len(shape) == 1 and isinstance(shape[0], list | tuple):
        shape = tuple(shape[0])
    elif not shape:
        assert options.get("shape"), "Shape must be provided."
        shape = options["shape"]
    old, codes = array.shape, [*map(int, shape)]
    try:
        sizes = new_shape(old, codes, reverse=options.get("reverse", False))
        fits = math.prod(sizes) == math.prod(old) or sizes.count(-1) == 1
        if fits:
            return _view(array, lambda x: x.view(sizes) if x.is_contiguous() else x.reshape(sizes))
    except (IndexError, RuntimeError):
        pass
    # Let MXNet raise its own error, or handle an empty array.
    sizes = NDArray.reshape(
        copies.on_host(array), codes, reverse=options.get("reverse", False)
    ).shape
    return _view(array, lambda x: x.reshape(sizes))


def at(array: Array, index: int) -> Array:
    index, size = int(index), array.shape[0]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis 0 with size {size}")
    keeps_axis = array.ndim == 1 and not mx.is_np_shape()
    return _view(array, lambda x: x[index][None] if keeps_axis else x[index])


def rows(array: Array, start: int | None, stop: int | None) -> Array:
    start, stop, _ = mx.nd.ndarray._get_index_range(start, stop, array.shape[0])
    if not 0 <= start <= stop <= array.shape[0]:
        raise mx.MXNetError(f"Rows {start} to {stop} are out of range for {array.shape[0]} rows.")
    return _view(array, lambda x: x[start:stop])


def basic_indexing(array: Array, key: tuple[Any, ...]) -> Array:
    is_numpy = type(array) is mx.np.ndarray
    stock = array._get_np_basic_indexing if is_numpy else array._get_nd_basic_indexing
    plain = tuple(part for part in key if part is not None)
    slices, _ = array._basic_indexing_key_int_to_slice(plain)
    if len(plain) != array.ndim or not array._basic_indexing_slice_is_contiguous(
        slices, array.shape
    ):
        return stock.__wrapped__(array, key)  # it raises, or calls an operator
    shape = np.broadcast_to(0, array.shape)[key].shape or (() if is_numpy else (1,))
    start, _ = array._basic_indexing_contiguous_flat_begin_end(slices, array.shape)
    return _view(array, lambda x: x.reshape(-1)[start : start + math.prod(shape)].reshape(shape))


def as_numpy_style(array: Array) -> Array:
    return wrap(array.handle, mx.np.ndarray, writable=array.writable)


def as_classic(array: Array) -> Array:
    return wrap(array.handle, NDArray, writable=array.writable)


def detach(array: Array) -> Array:
    if is_sparse(array):
        return label(copies.alias(array), array.handle.place)
    return wrap(Handle(shared_tensor(array.handle), array.handle.place), type(array))


def asnumpy(array: Array) -> Values[Any]:
    queue.flush()
    layout = torch.contiguous_format
    return array.handle.tensor.to(devices.HOST, copy=True, memory_format=layout).numpy()


def copy_from_numpy(array: Array, source: Any) -> None:
    tensor, values = array.handle.tensor, np.asarray(source, array.dtype)
    if values.shape != array.shape:
        raise ValueError(f"Shape inconsistent: expected {array.shape} vs got {values.shape}")
    staged = devices.staging(values.shape, tensor.dtype, tensor.device)
    staged.numpy()[...] = values
    queue.flush()
    tensor.copy_(devices.upload(staged, tensor.device))


def copy_into_sparse(target: Any, source: Handle, part: Any) -> int:
    """`MXNDArraySyncCopyFromNDArray`, which MXNet uses to assemble sparse arrays."""
    real = copies.on_host(wrap(source))
    return mx.base._LIB.MXNDArraySyncCopyFromNDArray(target, real.handle, part)


def wait_to_read(array: Array) -> None:
    queue.flush()
    devices.wait_for(array.handle.tensor.device)


def wait_for_all() -> None:
    queue.flush()
    devices.wait_for_all()
    mx.base.check_call(mx.base._LIB.MXNDArrayWaitAll())


def to_shared_memory(array: Array) -> Any:
    return copies.on_host(array, mx.Context("cpu_shared"))._to_shared_mem()


def handles_to_save(arrays: Sequence[Array]) -> Any:
    real = [copies.on_host(array) for array in arrays]
    handles = mx.base.c_handle_array(real)
    handles.owners = real
    return handles


def pickled_state(array: Array) -> dict[str, Any]:
    """The state to pickle. Stock MXNet ignores the GPU index, and loads the array on the CPU."""
    place, state = array.handle.place, NDArray.__getstate__(copies.on_host(array))
    return state | ({"gpu": place.index} if place.type_name == "gpu" else {})


def restore_state(array: Array, state: dict[str, Any]) -> None:
    NDArray.__setstate__(array, {"handle": state["handle"]})
    copies.adopt(array, devices.place_at("gpu", state["gpu"] % len(visible_gpus())))


def to_dlpack(data: Array) -> Any:
    if not is_held(data):
        raise mx.MXNetError("DLPack does not support sparse arrays.")
    wait_to_read(data)
    return torch.utils.dlpack.to_dlpack(shared_tensor(data.handle))


def from_dlpack(dlpack: Any) -> Array:
    tensor = torch.utils.dlpack.from_dlpack(dlpack)
    if not tensor.is_contiguous():
        raise mx.MXNetError("MXNet accepts only contiguous tensors through DLPack.")
    return wrap(Handle(tensor, devices.place_at("gpu", tensor.device.index)))

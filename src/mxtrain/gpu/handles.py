"""The objects that replace an NDArray's `handle` on a gpu context. Does not import PyTorch."""

import ctypes
import functools
from collections.abc import ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np

from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx

if TYPE_CHECKING:
    from torch import Tensor

    from mxtrain.gpu.devices import Place
    from mxtrain.gpu.tape import Node

NDArray = mx.nd.NDArray
Array = Any
"""An NDArray, dense or sparse, or an array of mx.np."""
GPU_TYPE = 2
_SPARSE = mx.nd.sparse.BaseSparseNDArray


class Handle:
    """A dense array's handle. Its place is the CPU only if it came from a GPU while recording."""

    __slots__ = ("node", "place", "taped", "tensor")
    stype = "default"

    def __init__(self, tensor: "Tensor", place: "Place") -> None:
        self.tensor, self.place = tensor, place
        self.node: Node | None = None
        self.taped: Tensor | None = None
        """The array as PyTorch's autograd sees it, if it is differentiable.

        It shares the tensor's memory and not its version counter, because MXNet lets a script
        overwrite what a backward pass still needs.
        """

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> type:
        return numpy_type(self.tensor.dtype)

    @property
    def _as_parameter_(self) -> Any:
        """ctypes asks for this when a function that was not redirected passes the handle on."""
        raise UserError(
            "This function does not support GPU arrays when mx.gpu() runs on PyTorch. Copy the "
            "array to mx.cpu() first."
        )


class SparseHandle(ctypes.c_void_p):
    """A real sparse array's handle. The data stays on the host, and `place` is only a label."""

    place: "Place"
    node: "Node | None" = None
    taped: "Tensor | None" = None


OURS = (Handle, SparseHandle)


@functools.cache
def numpy_type(dtype: Any) -> type:
    return np.dtype(str(dtype).removeprefix("torch.")).type


def memory_of(tensor: "Tensor") -> int:
    """An id that is the same for all tensors that share memory."""
    return tensor.untyped_storage()._cdata


def wrap(handle: Handle, kind: Any = NDArray, *, writable: bool = True) -> Array:
    array = kind.__new__(kind)
    array.handle, array.writable = handle, writable
    return array


def label(array: Array, place: "Place") -> Array:
    """Make a real sparse array report `place` as its context."""
    array.handle = SparseHandle(array.handle.value)
    array.handle.place = place
    return array


def is_held(array: Array) -> bool:
    """Whether the array is backed by a PyTorch tensor."""
    return type(array.handle) is Handle


def is_sparse(array: Array) -> bool:
    return isinstance(array, _SPARSE)


def listed(arrays: Any) -> list[Any]:
    return [] if arrays is None else [arrays] if isinstance(arrays, NDArray) else list(arrays)


def involves_gpu(*arguments: Any, **options: Any) -> bool:
    """Whether the arguments include a gpu context or one of our arrays, even in lists or dicts."""
    for value in (*arguments, *options.values()):
        if isinstance(value, NDArray):
            found = type(value.handle) in OURS
        elif isinstance(value, dict):
            found = involves_gpu(*value.values())
        elif isinstance(value, list | tuple | ValuesView):
            found = involves_gpu(*value)
        else:
            found = isinstance(value, mx.Context) and value.device_typeid == GPU_TYPE
        if found:
            return True
    return False

"""Calls into MXNet with their arguments marshalled once.

MXNet's Python wrappers spend about 100 microseconds on each operator call. That is as long as a
small network's layers take, and it uses the cores that compute them.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.runtime.mxnet_arrays import address_of
from mxtrain.runtime.mxnet_import import mx

_LIBRARY = mx.base._LIB
_check = mx.base.check_call


class Operator:
    """One operator on fixed arrays. Only its learning rate may change from call to call."""

    def __init__(self, name: str, inputs: Sequence[Any], out: Any, **attributes: Any) -> None:
        self._arrays = (*inputs, out)  # keeps the handles alive
        handle = ctypes.c_void_p()
        _check(_LIBRARY.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
        self._values = mx.base.c_str_array([str(value) for value in attributes.values()])
        self._lr_index = list(attributes).index("lr") if "lr" in attributes else None
        outputs = ctypes.cast(mx.base.c_handle_array([out]), ctypes.POINTER(ctypes.c_void_p))
        self._invoke = functools.partial(
            _LIBRARY.MXImperativeInvoke,
            *(handle, len(inputs), mx.base.c_handle_array(inputs)),
            *(ctypes.byref(ctypes.c_int(1)), ctypes.byref(outputs)),
            *(len(attributes), mx.base.c_str_array(list(attributes)), self._values),
        )

    def __call__(self, lr: float | None = None) -> None:
        if lr is not None:
            self._values[self._lr_index] = str(lr).encode()
        _check(self._invoke())


class HostBuffer:
    """Host memory for one device array, which numpy reads and writes in place."""

    def __init__(self, device_array: Any) -> None:
        device = device_array.context
        host = mx.cpu_pinned(device.device_id) if device.device_type == "gpu" else device
        self._array = mx.nd.zeros(device_array.shape, host, device_array.dtype)
        self._array.wait_to_read()  # its memory is allocated lazily
        dtype = np.dtype(device_array.dtype)
        memory = (ctypes.c_char * (self._array.size * dtype.itemsize)).from_address(
            address_of(self._array)
        )
        self._view = np.frombuffer(memory, dtype).reshape(device_array.shape)
        self._upload = Operator("_copyto", [self._array], device_array)
        self.download = Operator("_copyto", [device_array], self._array)

    def upload(self, values: NDArray[Any]) -> None:
        """Start copying `values` to the device. The previous upload must have finished."""
        self._view[...] = values
        self._upload()

    def read(self) -> NDArray[Any]:
        """Wait for the download. The result is valid until the next download."""
        self._array.wait_to_read()
        return self._view


def forward_pass(executor: Any, *, and_backward: bool) -> Callable[[], None]:
    def run() -> None:
        _check(_LIBRARY.MXExecutorForward(executor.handle, int(and_backward)))
        if and_backward:
            _check(_LIBRARY.MXExecutorBackwardEx(executor.handle, 0, None, 1))

    return run

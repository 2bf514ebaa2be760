"""Finds the address of an MXNet array's data, which MXNet's Python API does not expose."""

import ctypes
from typing import Any

from mxtrain.runtime.mxnet_import import mx


def address_of(array: Any) -> int:
    """The address of an array's data, or 0 if it has none. Does not wait for the engine."""
    address = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address.value or 0

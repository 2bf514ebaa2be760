"""MXNet's scheduler, or a parameter server that sums gradients, as DMLC_ROLE says.

It runs straight on libmxnet.so. That starts in a fraction of the Python package's time, and
leaves out the stock server's habit of unpickling whatever it is sent.
"""

import ctypes
import os
import signal
import sys
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any, NoReturn

from mxtrain.job.errors import JobError
from mxtrain.runtime.libmxnet import ACCUMULATE, load_library

_Controller = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
_Updater = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p, c_void_p)


def fail(message: str) -> NoReturn:
    """Exit at once. An exception in a callback would be ignored and corrupt the weights."""
    print(message, file=sys.stderr, flush=True)
    os._exit(1)


class Server:
    def __init__(self) -> None:
        self._library = load_library()
        self._library.MXGetLastError.restype = c_char_p
        self._store, self._add = c_void_p(), c_void_p()
        self._updater = _Updater(self._accumulate)
        self._call("NNGetOpHandle", b"elemwise_add", byref(self._add))

    def run(self) -> None:
        self._call("MXKVStoreCreate", b"dist", byref(self._store))
        self._call("MXKVStoreRunServer", self._store, _Controller(self._on_command), None)

    def _on_command(self, head: int, command: bytes, unused: int) -> None:
        if command != ACCUMULATE.encode():
            fail("A worker sent its optimizer, but this server only sums gradients.")
        self._call("MXKVStoreSetUpdater", self._store, self._updater, None)

    def _accumulate(self, key: int, pushed: int, stored: int, unused: int) -> None:
        inputs = (c_void_p * 2)(stored, pushed)
        outputs = ctypes.cast((c_void_p * 1)(stored), ctypes.POINTER(c_void_p))
        arguments = (2, inputs, byref(c_int(1)), byref(outputs), 0, None, None)
        self._call("MXImperativeInvoke", self._add, *arguments)
        for handle in (stored, pushed):  # copies that the callback owns
            self._call("MXNDArrayFree", c_void_p(handle))

    def _call(self, function: str, *arguments: Any) -> None:
        if getattr(self._library, function)(*arguments):
            fail(self._library.MXGetLastError().decode(errors="replace"))


def serve(kind: type[Server]) -> None:
    # Workers still need the server while they stop; the supervisor ends it afterwards.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        kind().run()
    except JobError as error:
        fail(str(error))


if __name__ == "__main__":
    serve(Server)

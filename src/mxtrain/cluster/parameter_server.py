"""MXNet's scheduler or summing server, as DMLC_ROLE says.

It runs straight on libmxnet.so. That starts in a fraction of the Python package's time, and
leaves out the stock server's habit of unpickling whatever it is sent.
"""

import ctypes
import signal
import sys

from mxtrain.cluster.children import die_with_parent
from mxtrain.job.errors import JobError
from mxtrain.runtime.libmxnet import load_library


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _refuse_command(command: int, body: bytes, handle: int) -> None:
    sys.stderr.write("A worker sent its optimizer, but this server only sums gradients.\n")
    signal.raise_signal(signal.SIGABRT)


def serve() -> None:
    die_with_parent()
    # Workers still need the server while they stop; the supervisor ends it afterwards.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    library = load_library()
    library.MXGetLastError.restype = ctypes.c_char_p
    store = ctypes.c_void_p()
    if library.MXKVStoreCreate(b"dist", ctypes.byref(store)) or library.MXKVStoreRunServer(
        store, _refuse_command, None
    ):
        raise JobError(library.MXGetLastError().decode(errors="replace"))


if __name__ == "__main__":
    try:
        serve()
    except JobError as error:
        sys.exit(str(error))

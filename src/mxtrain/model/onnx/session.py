"""A model in ONNX Runtime, on this process's share of the CPUs and with no telemetry."""

import contextlib
import ctypes
import importlib
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import excerpt
from mxtrain.model.onnx.graph import Arrays
from mxtrain.runtime.cpus import available_threads

# Unless this is set before its import, ONNX Runtime stores a device id and reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime: Any = importlib.import_module("onnxruntime")

_OPEN: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_open() -> None:
    """In a forked child, closing a session would wait for ever for its parent's threads."""
    for session in _OPEN:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_keep_open)


class RuntimeFailure(Exception):
    """onnxruntime could not load or run a model."""


class Session:
    def __init__(self, model: bytes, external: Arrays | None = None, threads: int = 0) -> None:
        """`external` has the values of the weights that the model only declares."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # it would print each error that it raises
        options.intra_op_num_threads = threads or available_threads()
        options.enable_mem_pattern = False  # it takes a second set of buffers, and saves no time
        # Between passes, the cores belong to the decoders and to other workers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with _as_runtime_failure():
            # The session may refer to these arrays' memory for as long as it lives.
            self._external = {
                name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
                for name, array in (external or {}).items()
            }
            if self._external:
                options.add_external_initializers([*self._external], [*self._external.values()])
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        _OPEN.add(self)

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        with _as_runtime_failure():
            return list(self._session.run(None, inputs))


@contextlib.contextmanager
def _as_runtime_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        said = re.split(r"Status Message:| : [A-Z_]+ : | was false\.", str(error))[-1]
        raise RuntimeFailure(f"fails in onnxruntime: {excerpt(said.strip(), 200)}") from None

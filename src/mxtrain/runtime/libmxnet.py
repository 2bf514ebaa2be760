"""Finds and loads MXNet's shared library without importing its Python package."""

import ctypes
import importlib.util
import sys
from pathlib import Path

from mxtrain.job.errors import JobError
from mxtrain.runtime.driver import DRIVER, use_placeholder_without_driver

ACCUMULATE = "accumulate"
"""The only custom server command: add each push to the stored value instead of replacing it."""

_REMEDIES = {
    "libgomp": "Install it: apt-get install libgomp1 libquadmath0",
    "libquadmath": "Install it: apt-get install libgomp1 libquadmath0",
    DRIVER: "This MXNet build needs NVIDIA's driver. Install it, or the CPU build mxnet==1.9.1.",
}


def library_path() -> Path:
    spec = importlib.util.find_spec("mxnet")
    if spec is None or spec.origin is None:
        raise JobError(
            f"MXNet is not installed. Run: {sys.executable} -m pip install --no-deps mxnet==1.9.1"
        )
    return Path(spec.origin).with_name("libmxnet.so")


def load_library() -> ctypes.CDLL:
    use_placeholder_without_driver()
    try:
        return ctypes.CDLL(str(library_path()), ctypes.RTLD_LOCAL)
    except OSError as error:
        remedy = next(
            (text for name, text in _REMEDIES.items() if name in str(error)),
            "Install the missing library, or reinstall MXNet.",
        )
        raise JobError(f"MXNet's library failed to load ({error}). {remedy}") from None

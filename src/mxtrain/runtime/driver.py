"""NVIDIA's driver library, and the placeholder that lets the GPU image run without one."""

import ctypes
import os
import sys
from pathlib import Path

DRIVER = "libcuda.so.1"
# Only the GPU image has this file. It is off the loader's path, so it cannot hide a real driver.
PLACEHOLDER = Path(sys.prefix) / "no-driver" / DRIVER


def load_driver() -> ctypes.CDLL | None:
    """The real driver, if the machine has one."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return None
    return None if hasattr(driver, "mxtrain_placeholder") else driver


def use_placeholder_without_driver() -> None:
    """Let this process and its children load mxnet-cu112, which links to the driver."""
    if not PLACEHOLDER.exists() or load_driver():
        return
    ctypes.CDLL(str(PLACEHOLDER), ctypes.RTLD_GLOBAL)
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), str(PLACEHOLDER.parent)]
    os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, folders)))

"""NVIDIA's driver library, and the placeholder that lets the GPU image run without one."""

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

Version = tuple[int, int]

DRIVER = "libcuda.so.1"
_MAPS = Path("/proc/self/maps")
# Only the GPU image has this file. It is not on the loader's path, so it cannot hide a real driver.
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


@dataclass(frozen=True)
class Driver:
    cuda: Version
    """The newest CUDA version that the driver fully supports."""
    release: str | None = None
    """The driver's version, such as 535.104.05."""

    def __str__(self) -> str:
        name = f"driver {self.release}" if self.release else "a driver"
        return f"{name} for CUDA {self.cuda[0]}.{self.cuda[1]}"


def describe_driver(driver: ctypes.CDLL) -> Driver:
    number = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    # Use the library's file name: a forward-compatible library is newer than the kernel module.
    release = re.search(r"/libcuda\.so\.(\d+\.[\d.]+)$", _MAPS.read_text(errors="replace"), re.M)
    return Driver(
        (number.value // 1000, number.value % 1000 // 10), release[1] if release else None
    )

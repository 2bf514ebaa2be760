"""Lists the machine's NVIDIA GPUs through the driver, independently of MXNet."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from mxtrain.job.errors import UserError, excerpt
from mxtrain.runtime.driver import Driver, describe_driver, load_driver

SIMULATED_VARIABLE = "MXTRAIN_SIMULATED_GPUS"
_MOST_SIMULATED = 16
_NO_DEVICE = 100
_CAPABILITY_ATTRIBUTES = (75, 76)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    simulated: bool = False
    """Whether PyTorch's CPU device stands in for this GPU."""

    @property
    def has_mxnet_kernels(self) -> bool:
        """mxnet-cu112 has machine code for these generations, and no PTX to compile for others."""
        return 5 <= self.capability[0] <= 8 and not self.simulated

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= (8, 0)

    def __str__(self) -> str:
        if self.simulated:
            return f"GPU {self.index} (simulated on the CPU)"
        major, minor = self.capability
        return f"GPU {self.index} ({self.name}, compute capability {major}.{minor})"


@dataclass(frozen=True)
class GpuSurvey:
    gpus: tuple[Gpu, ...] = ()
    problem: str | None = None
    """Why GPUs that seem to be there cannot be listed."""
    driver: Driver | None = None


def survey_gpus(devices: Path = Path("/dev")) -> GpuSurvey:
    if count := _simulated_count():
        return GpuSurvey(tuple(Gpu(index, "CPU", (9, 0), simulated=True) for index in range(count)))
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return GpuSurvey()  # hidden on purpose
    nodes = sorted(node.name for node in devices.glob("nvidia[0-9]*"))
    driver = load_driver()
    if driver is None:
        problem = (
            f"{devices / nodes[0]} exists, but NVIDIA's driver library does not" if nodes else None
        )
        return GpuSurvey(problem=problem)
    found = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(found)):
        if status == _NO_DEVICE and not nodes:
            return GpuSurvey()
        return GpuSurvey(problem=f"NVIDIA's driver failed to initialize (CUDA error {status})")
    gpus = tuple(_describe(driver, index) for index in range(found.value))
    return GpuSurvey(gpus, driver=describe_driver(driver))


def _simulated_count() -> int:
    text = os.environ.get(SIMULATED_VARIABLE, "").strip() or "0"
    if text not in map(str, range(_MOST_SIMULATED + 1)):
        raise UserError(
            f"{SIMULATED_VARIABLE} is {excerpt(text)}. Set it to a number of GPUs up to "
            f"{_MOST_SIMULATED}, or remove it."
        )
    return int(text)


def _describe(driver: ctypes.CDLL, index: int) -> Gpu:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    for number, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
    return Gpu(index, name.value.decode(errors="replace"), (major.value, minor.value))

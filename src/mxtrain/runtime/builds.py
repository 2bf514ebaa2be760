"""Finds the installed MXNet and PyTorch builds, without importing them, and checks the driver."""

import importlib.util
import os
import re
import runpy
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.runtime.driver import Driver
from mxtrain.runtime.gpus import GpuSurvey

FUSION_VARIABLE = "MXNET_USE_FUSION"
# With NVIDIA's minor version compatibility, machine code runs on any driver for the same major CUDA
# version.
_LEAST_DRIVERS = {11: "450.80.02", 12: "525.60.13", 13: "580.65.06"}
# PTX is the exception. MXNet's fusion compiles PTX with NVRTC 11.8, so it needs driver 520.
_FUSION_CUDA = (11, 8)


@dataclass(frozen=True)
class CudaBuild:
    package: str
    cuda_major: int


@dataclass(frozen=True)
class Installed:
    mxnet_cuda: CudaBuild | None
    torch: bool
    torch_cuda: CudaBuild | None = None

    @classmethod
    def here(cls) -> "Installed":
        torch = importlib.util.find_spec("torch")
        origin = torch.origin if torch else None
        return cls(_mxnet_cuda(), bool(origin), _torch_cuda(Path(origin)) if origin else None)


def _mxnet_cuda() -> CudaBuild | None:
    for package in metadata.distributions():
        if found := re.match(r"mxnet[-_]cu(\d+)\d", package.name or ""):
            return CudaBuild(package.name, int(found[1]))
    return None


def _torch_cuda(origin: Path) -> CudaBuild | None:
    facts = runpy.run_path(str(origin.with_name("version.py")))
    if not facts["cuda"]:
        return None
    return CudaBuild(f"PyTorch {facts['__version__']}", int(facts["cuda"].partition(".")[0]))


def check_driver(driver: Driver | None, build: CudaBuild | None, on_the_cpu: str) -> None:
    """Reject a driver that is too old. `on_the_cpu` says how to run without the GPU."""
    if not driver or not build or driver.cuda[0] >= build.cuda_major:
        return
    major = build.cuda_major
    least = (
        f"driver {_LEAST_DRIVERS[major]}" if major in _LEAST_DRIVERS else f"a CUDA {major} driver"
    )
    raise UserError(
        f"NVIDIA's driver is too old: this host has {driver}, but {build.package} is built for "
        f"CUDA {major} and needs {least} or later. Update the driver, use an instance type with a "
        f"newer one, or install a build for CUDA {driver.cuda[0]}. {on_the_cpu}"
    )


def prepare_driver_for_script(survey: GpuSurvey) -> dict[str, str]:
    """Reject a driver that is too old, or return the environment variables that a script needs."""
    if not survey.gpus or not survey.driver:
        return {}
    installed = Installed.here()
    check_driver(
        survey.driver,
        installed.mxnet_cuda or installed.torch_cuda,
        "To run on the CPU instead, set CUDA_VISIBLE_DEVICES=-1 in the job's environment.",
    )
    too_old = installed.mxnet_cuda and survey.driver.cuda < _FUSION_CUDA
    if not too_old or FUSION_VARIABLE in os.environ:
        return {}
    log.info("MXNet's fusion is off: it needs driver 520, and this host has %s", survey.driver)
    return {FUSION_VARIABLE: "0"}

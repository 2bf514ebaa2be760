"""Chooses a host's engine and GPUs. The supervisor uses it too, so it imports neither engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from mxtrain.job.errors import UserError
from mxtrain.runtime.builds import Installed, check_driver
from mxtrain.runtime.gpus import Gpu, GpuSurvey, survey_gpus

CPU_ON_PURPOSE = "To train on the CPU instead, set num_gpus=0."
GET_TORCH = "Use the torch image (scripts/build-image torch), or pip install 'mxtrain[torch]'."


class DeviceSettings(Protocol):
    """The hyperparameters that the choice depends on."""

    @property
    def engine(self) -> str: ...
    @property
    def gpus(self) -> Sequence[int] | None: ...
    @property
    def num_gpus(self) -> int | None: ...
    @property
    def cpu_contexts(self) -> int: ...
    @property
    def process_per_gpu(self) -> bool: ...


@dataclass(frozen=True)
class EngineChoice:
    engine: Literal["mxnet", "torch"]
    reason: str
    gpus: Sequence[Gpu]
    """The GPUs to use, or empty for the CPU. The CPU is never a silent fallback."""

    def __str__(self) -> str:
        return f"{self.engine}, on {'; '.join(map(str, self.gpus)) or 'the CPU'} ({self.reason})"


def choose_engine(
    settings: DeviceSettings, survey: GpuSurvey | None = None, installed: Installed | None = None
) -> EngineChoice:
    """Pick the engine and GPUs. This is fast, so workers call it before imports to fail early."""
    survey = GpuSurvey() if settings.num_gpus == 0 else survey or survey_gpus()
    gpus = _choose_gpus(settings, survey)
    if settings.engine != "torch" and not gpus:
        return EngineChoice(
            "mxnet", "the default" if settings.engine == "auto" else "set by engine", []
        )
    installed = installed or Installed.here()
    choice = _choose_installed(settings, gpus, installed)
    if gpus:
        build = installed.torch_cuda if choice.engine == "torch" else installed.mxnet_cuda
        check_driver(survey.driver, build, CPU_ON_PURPOSE)
    return choice


def workers_per_host(settings: DeviceSettings) -> int:
    """One worker per device on the torch engine. On MXNet, one worker drives all devices."""
    try:
        choice = choose_engine(settings)
    except UserError:
        return 1  # that worker hits the same error and reports it to all hosts
    several = choice.engine == "torch" and settings.process_per_gpu
    return (len(choice.gpus) or settings.cpu_contexts) if several else 1


def _choose_installed(
    settings: DeviceSettings, gpus: Sequence[Gpu], installed: Installed
) -> EngineChoice:
    if settings.engine == "torch":
        if not installed.torch:
            raise UserError(f"engine=torch needs PyTorch, which is not installed. {GET_TORCH}")
        return EngineChoice("torch", "set by engine", gpus)

    too_new = [gpu for gpu in gpus if not gpu.has_mxnet_kernels]
    if too_new:
        obstacle = f"MXNet has no kernels for {too_new[0]}; it supports 5.0 to 8.9"
    elif not installed.mxnet_cuda:
        obstacle = f"this is MXNet's CPU build, which cannot drive {gpus[0]}"
    else:
        reason = "MXNet has kernels for it" if settings.engine == "auto" else "set by engine"
        return EngineChoice("mxnet", reason, gpus)
    if installed.torch and settings.engine == "auto":
        return EngineChoice("torch", obstacle, gpus)
    if installed.torch:
        remedy = "Set engine=auto or engine=torch."
    elif too_new and too_new[0].capability >= (9, 0):
        remedy = f"The torch engine trains the same models there. {GET_TORCH}"
    else:
        remedy = "Use a p3, p4, g4dn or g5 instance." if too_new else "Use the GPU image."
    raise UserError(f"No engine for this host: {obstacle}. {remedy} {CPU_ON_PURPOSE}")


def _choose_gpus(settings: DeviceSettings, survey: GpuSurvey) -> list[Gpu]:
    if survey.problem:
        raise UserError(
            f"This host has a GPU that cannot be used: {survey.problem}. Start the container with "
            f"NVIDIA's runtime (--gpus all) on a host with a working driver. {CPU_ON_PURPOSE}"
        )
    present = len(survey.gpus)
    wanted = settings.gpus or range(settings.num_gpus or present)
    if wanted and max(wanted) >= present:
        asked = f"num_gpus={settings.num_gpus}" if settings.num_gpus else "gpus"
        raise UserError(
            f"{asked} asks for GPU {max(wanted)}, but this host has {present} (numbered from 0). "
            f"Remove that hyperparameter to use all available GPUs. {CPU_ON_PURPOSE}"
        )
    return [survey.gpus[index] for index in wanted]

"""Which devices and which kvstore a host uses, and why."""

from collections.abc import Sequence

from mxtrain.job.errors import UserError
from mxtrain.job.settings.cluster import ClusterSettings
from mxtrain.runtime.gpus import Gpu, GpuSurvey

# mxnet-cu112 holds machine code for these generations and no PTX to compile for others.
_CAPABILITY_MAJORS = range(5, 9)
_CPU_ON_PURPOSE = "To train on the CPU on purpose, set num_gpus=0."


def choose_gpus(settings: ClusterSettings, survey: GpuSurvey, *, cuda_build: bool) -> list[Gpu]:
    """The GPUs to train on. None means the CPU, which is never a silent fallback."""
    if settings.num_gpus == 0:
        return []
    if survey.problem:
        raise UserError(
            f"This host has a GPU that cannot be used: {survey.problem}. Start the container with "
            f"NVIDIA's runtime (--gpus all) on a host with a working driver. {_CPU_ON_PURPOSE}"
        )
    present = len(survey.gpus)
    wanted = settings.gpus or range(settings.num_gpus or present)
    if wanted and max(wanted) >= present:
        asked = f"num_gpus={settings.num_gpus}" if settings.num_gpus else "gpus"
        raise UserError(
            f"{asked} asks for GPU {max(wanted)}, but this host has {present} (counted from 0). "
            f"Remove that hyperparameter to use all that there are. {_CPU_ON_PURPOSE}"
        )
    gpus = [survey.gpus[index] for index in wanted]
    for gpu in gpus:
        if gpu.capability[0] not in _CAPABILITY_MAJORS:
            raise UserError(
                f"MXNet has no kernels for {gpu}; it runs on 5.0 to 8.9. Use a p3, p4, g4dn or g5 "
                f"instance, or name other GPUs in gpus. {_CPU_ON_PURPOSE}"
            )
        if not cuda_build:
            raise UserError(
                f"This host has {gpu}, but this is MXNet's CPU build. Use the GPU image. "
                f"{_CPU_ON_PURPOSE}"
            )
    return gpus


def check_precision(settings: ClusterSettings, gpus: Sequence[Gpu]) -> None:
    if settings.precision_dtype == "float16" and not gpus:
        raise UserError(
            "precision_dtype=float16 needs a GPU: MXNet has no float16 convolution or dense layer "
            "for the CPU. Use a GPU instance, or set precision_dtype=float32."
        )


def choose_kvstore(asked: str | None, hosts: int, gpus: int) -> tuple[str, str]:
    """The kvstore and the reason for it."""
    if asked:
        return asked, "set by kv_store"
    where = f"{hosts} hosts" if hosts > 1 else "one host"
    if gpus > 1:
        name = "dist_device_sync" if hosts > 1 else "device"
        return name, f"{where} with {gpus} GPUs, which sum their gradients among themselves"
    return ("dist_sync" if hosts > 1 else "local"), f"{where} with {'one' if gpus else 'no'} GPU"

"""Whether `mx.gpu()` needs PyTorch on this host. It imports neither MXNet nor PyTorch."""

import importlib.util
import json
import os
from collections.abc import Sequence
from dataclasses import astuple

from mxtrain.runtime.gpus import SIMULATED_VARIABLE, Gpu, GpuSurvey, survey_gpus

# The job lists the GPUs in advance: starting CUDA here would break processes that the script forks.
_SURVEY_VARIABLE = "MXTRAIN_GPUS"
_GET_TORCH = "Use the torch image, or pip install 'mxtrain[torch]'."


def survey_as_variables(survey: GpuSurvey) -> dict[str, str]:
    return {_SURVEY_VARIABLE: json.dumps([_selection(), [astuple(gpu) for gpu in survey.gpus]])}


def visible_gpus() -> Sequence[Gpu]:
    selection, gpus = json.loads(os.environ.get(_SURVEY_VARIABLE, "[null, []]"))
    if selection != _selection():  # there is no job, or its script has chosen other GPUs
        return survey_gpus().gpus
    return [Gpu(index, name, (major, minor), fake) for index, name, (major, minor), fake in gpus]


def _selection() -> list[str | None]:
    return [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", SIMULATED_VARIABLE)]


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def obstacle(gpus: Sequence[Gpu], *, cuda_build: bool, torch: bool) -> str | None:
    """Why MXNet's own kernels cannot be used, or None.

    With mixed GPUs and no PyTorch, the script is left to choose a GPU that works.
    """
    too_new = [gpu for gpu in gpus if not gpu.has_mxnet_kernels]
    if too_new and too_new[0].simulated:
        return f"{SIMULATED_VARIABLE} simulates {len(gpus)} GPU{'s' * (len(gpus) > 1)}"
    if too_new and (torch or len(too_new) == len(gpus)):
        return f"MXNet has no kernels for {too_new[0]}"
    if gpus and not cuda_build:
        return f"this is MXNet's CPU build, which cannot drive {gpus[0]}"
    return None


def refusal(reason: str) -> str:
    return (
        f"mx.gpu() needs PyTorch here, because {reason}, and PyTorch is not installed. "
        f"{_GET_TORCH} On p3, p4, g4dn and g5 instances, the GPU image also works."
    )

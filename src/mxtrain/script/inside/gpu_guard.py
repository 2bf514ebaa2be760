"""Stops a script, with the reason, when it first uses a GPU that MXNet cannot run on."""

import json
import os
from dataclasses import astuple
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.runtime.gpus import Gpu, GpuSurvey

# Surveyed beforehand: starting CUDA here would spoil it for the processes that a script forks.
_SURVEY_VARIABLE = "MXTRAIN_GPUS"
_GPU_TYPE = 2


def survey_as_variables(survey: GpuSurvey) -> dict[str, str]:
    return {_SURVEY_VARIABLE: json.dumps([astuple(gpu) for gpu in survey.gpus])}


def guard_gpus(mx: Any) -> None:
    gpus = [
        Gpu(index, name, (major, minor))
        for index, name, (major, minor) in json.loads(os.environ.get(_SURVEY_VARIABLE, "[]"))
    ]
    if gpus and (reason := refusal(gpus, cuda_build=mx.runtime.Features().is_enabled("CUDA"))):
        _refuse_use(mx.Context, reason)


def refusal(gpus: list[Gpu], *, cuda_build: bool) -> str | None:
    """Why MXNet can use none of these. With a mix, it is the script that must choose."""
    if not any(gpu.has_mxnet_kernels for gpu in gpus):
        return (
            f"The script asks MXNet for a GPU, but MXNet has no kernels for {gpus[0]}; it runs on "
            "5.0 to 8.9. Use the torch image with a built-in algorithm or mxtrain.fit, or a p3, "
            "p4, g4dn or g5 instance."
        )
    if not cuda_build:
        return (
            f"The script asks MXNet for {gpus[0]}, but this is MXNet's CPU build. Use the GPU "
            "image, or set CUDA_VISIBLE_DEVICES=-1 in the job's environment to hide the GPU."
        )
    return None


def _refuse_use(context: Any, reason: str) -> None:
    """Whatever puts an array on a device reads its type. To make or compare one is harmless."""

    def read(self: Any) -> int:
        if vars(self)["device_typeid"] == _GPU_TYPE:
            raise UserError(reason)  # no MXNetError, which scripts take for "no GPU here"
        return vars(self)["device_typeid"]

    def identity(self: Any) -> tuple[int, int]:
        return vars(self)["device_typeid"], self.device_id

    context.device_typeid = property(
        read, lambda self, value: vars(self).update(device_typeid=value)
    )
    context.__hash__ = lambda self: hash(identity(self))
    context.__eq__ = lambda self, other: (
        isinstance(other, context) and identity(self) == identity(other)
    )

"""Enables `mx.gpu()` on PyTorch, and imports PyTorch when a GPU is first used."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from mxtrain.gpu import choice, usage
from mxtrain.job.errors import UserError

_reason: str | None = None
"""Why MXNet's own kernels cannot be used."""
seeds: dict[int | None, int] = {}
"""Seeds that the script set before first using a GPU, by GPU index. None means all GPUs."""
is_started = False


def enable_gpus() -> None:
    """Make `mx.gpu()` work where MXNet has no kernels for the GPU. Elsewhere it does nothing.

    Jobs and endpoints call it themselves. In a program of your own, call it before using MXNet.
    """
    global _reason
    from mxtrain.runtime.mxnet_import import mx  # in a job, this import calls enable_gpus too

    if _reason is None:
        has_torch, cuda_build = choice.has_torch(), mx.runtime.Features().is_enabled("CUDA")
        _reason = choice.obstacle(choice.visible_gpus(), cuda_build=cuda_build, torch=has_torch)
        if _reason:
            importlib.import_module("mxtrain.gpu.install").install(reports_gpus=has_torch)


@functools.cache
def implementation(name: str) -> Callable[..., Any]:
    """Look up a function such as `arrays:reshape` in this package, starting PyTorch if needed."""
    global is_started
    if not is_started:
        if not choice.has_torch():
            # Not an MXNetError, which scripts treat as "no GPU here".
            raise UserError(choice.refusal(str(_reason)))
        version = importlib.import_module("mxtrain.gpu.devices").start(seeds)
        is_started = True
        usage.log_start(version, str(_reason))
    return pkgutil.resolve_name(f"mxtrain.gpu.{name}")

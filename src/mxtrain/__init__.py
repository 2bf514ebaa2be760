"""A SageMaker container for Apache MXNet. From Python, start with `fit` and `load`."""

import importlib
from typing import Any

# Resolved on first use: the supervisor imports this package too, and must not load MXNet.
_PUBLIC = {
    "enable_gpus": "mxtrain.gpu.startup",
    "fit": "mxtrain.api",
    "load": "mxtrain.api",
    "Model": "mxtrain.inference.model",
    "Result": "mxtrain.training.context",
    "Callback": "mxtrain.training.callbacks",
    "Progress": "mxtrain.training.callbacks",
    "JobError": "mxtrain.job.errors",
}
__all__ = ["Callback", "JobError", "Model", "Progress", "Result", "enable_gpus", "fit", "load"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'mxtrain' has no attribute {name!r}")
    return getattr(importlib.import_module(_PUBLIC[name]), name)

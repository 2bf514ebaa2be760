"""The input scaling that every graph starts with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import UserError, excerpt
from mxtrain.model.input import CENTERED, CONSTANTS, DATA, FLOATS, NORMALIZED, Normalization
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings

IMAGENET = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
UNSCALED = Normalization((0.0,), (1.0,))


def chosen_normalization(settings: NetworkSettings, of_data: Normalization) -> Normalization | None:
    """The normalization that the hyperparameters ask for, if any."""
    if settings.rgb_mean or settings.rgb_std:
        return Normalization(settings.rgb_mean or (0.0,), settings.rgb_std or (1.0,))
    named = {"data": of_data, "robust": of_data, "imagenet": IMAGENET, "none": UNSCALED, None: None}
    return named[settings.normalization]


def _check_fits(normalization: Normalization, sample_shape: tuple[int, ...]) -> None:
    mean, std = normalization.mean, normalization.std
    if {len(mean), len(std)} - {1, sample_shape[0]}:
        raise UserError(
            f"The input scaling (mean {excerpt(mean)}, std {excerpt(std)}) does not fit samples "
            f"of shape {sample_shape}. Set normalization=data, or give rgb_mean and rgb_std one "
            "value for each channel."
        )


def normalized_input(
    normalization: Normalization, sample_shape: tuple[int, ...], *, channels_last: bool = False
) -> tuple[Any, dict[str, NDArray[Any]]]:
    """The scaled `data`, and the constants that it needs among the weights."""
    _check_fits(normalization, sample_shape)
    x = mx.sym.cast(mx.sym.var(DATA), dtype="float32", name=FLOATS)
    mean, scale = np.broadcast_arrays(normalization.mean, np.reciprocal(normalization.std))
    if len(mean) == 1:  # MXNet's scalar operators are much faster than its broadcasts
        x = mx.sym._internal._minus_scalar(x, scalar=float(mean[0]), name=CENTERED)
        return mx.sym._internal._mul_scalar(x, scalar=float(scale[0]), name=NORMALIZED), {}
    sides = (1,) * len(sample_shape[1:])
    shape = (1, *sides, len(mean)) if channels_last else (1, len(mean), *sides)
    # The multipliers keep them constant for anyone who trains the exported model further.
    means, scales = (mx.sym.var(name, shape=shape, lr_mult=0, wd_mult=0) for name in CONSTANTS)
    x = mx.sym.broadcast_sub(x, means, name=CENTERED)
    arrays = [array.astype(np.float32).reshape(shape) for array in (mean, scale)]
    constants = dict(zip(CONSTANTS, arrays, strict=True))
    return mx.sym.broadcast_mul(x, scales, name=NORMALIZED), constants

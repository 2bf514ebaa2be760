"""The small built-in networks, `mlp` and `cnn`, and the layers that others share."""

from collections.abc import Sequence
from typing import Any

from mxtrain.model.input import DATA
from mxtrain.runtime.mxnet_import import mx


def mlp(classes: int, hidden_units: Sequence[int], dropout: float) -> Any:
    x = mx.sym.var(DATA)
    for number, units in enumerate(hidden_units, 1):
        x = dense(x, f"fc{number}", units, dropout)
    return mx.sym.FullyConnected(x, num_hidden=classes, name="head")


def cnn(classes: int, side: int, dropout: float) -> Any:
    """Four convolutions for 28 pixels, and one more for each doubling of the side."""
    x = _pool(convolution_unit(mx.sym.var(DATA), "conv1", "bn1", 16), "pool1")
    x = convolution_unit(x, "conv2", "bn2", 32)
    x = _pool(convolution_unit(x, "conv3", "bn3", 64), "pool3")
    x = convolution_unit(x, "conv4", "bn4", 64)
    number, side = 4, side // 4
    while side > 8:
        number, side = number + 1, side // 2
        x = _pool(convolution_unit(x, f"conv{number}", f"bn{number}", 64), f"pool{number}")
    x = dense(mx.sym.flatten(x, name="flatten"), "fc1", 128, dropout)
    return mx.sym.FullyConnected(x, num_hidden=classes, name="head")


def convolution(x: Any, name: str, filters: int, size: int = 3, stride: int = 1) -> Any:
    return mx.sym.Convolution(
        x,
        num_filter=filters,
        kernel=(size, size),
        stride=(stride, stride),
        pad=(size // 2, size // 2),
        no_bias=True,
        name=name,
    )


def batch_norm(x: Any, name: str) -> Any:
    return mx.sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=name)


def relu(x: Any, name: str) -> Any:
    return mx.sym.Activation(x, act_type="relu", name=f"{name}_relu")


def convolution_unit(x: Any, name: str, norm: str, filters: int, *shape: int) -> Any:
    return relu(batch_norm(convolution(x, name, filters, *shape), norm), norm)


def _pool(x: Any, name: str) -> Any:
    return mx.sym.Pooling(
        x, kernel=(2, 2), stride=(2, 2), pool_type="max", pooling_convention="full", name=name
    )


def dense(x: Any, name: str, units: int, dropout: float) -> Any:
    x = relu(mx.sym.FullyConnected(x, num_hidden=units, name=name), name)
    return mx.sym.Dropout(x, p=dropout, name=f"{name}_dropout") if dropout else x

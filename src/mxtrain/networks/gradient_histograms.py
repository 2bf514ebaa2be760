"""Histograms of oriented gradients (Dalal and Triggs, 2005) as a symbol with fixed weights.

They describe a small image by its edges, regardless of brightness or a stroke's exact position.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.runtime.mxnet_import import mx

DIRECTIONS, CELLS = 8, 7
WIDTH = DIRECTIONS * CELLS * CELLS
_CELL_STD = 0.6


def gradient_histograms(images: Any, shape: tuple[int, ...]) -> tuple[Any, dict[str, NDArray[Any]]]:
    """A row of `WIDTH` numbers for each image, and the weights that the symbol needs."""
    slopes = mx.sym.Convolution(
        images, kernel=(3, 3), num_filter=DIRECTIONS, no_bias=True, name="slopes"
    )
    # Each direction keeps only the part of its slope above what a gradient along the neighbouring
    # direction would produce.
    steepest = mx.sym.sqrt(mx.sym.sum(slopes.square(), axis=1, keepdims=True) * (2 / DIRECTIONS))
    x = mx.sym.relu(mx.sym.broadcast_sub(slopes, steepest * math.cos(2 * math.pi / DIRECTIONS)))
    weights = {"slopes_weight": _slope_filters(shape[0])}
    for name, side in (("cell_columns", shape[2]), ("cell_rows", shape[1])):
        x = mx.sym.FullyConnected(x, num_hidden=CELLS, flatten=False, no_bias=True, name=name)
        x = x.transpose((0, 1, 3, 2))
        weights[f"{name}_weight"] = _cell_weights(side)
    return mx.sym.sqrt(x.flatten()), weights


def _slope_filters(channels: int) -> NDArray[Any]:
    angles = np.arange(DIRECTIONS) * 2 * math.pi / DIRECTIONS
    across = np.outer([0, 1, 0], [-1, 0, 1])
    filters = np.multiply.outer(np.cos(angles), across) + np.multiply.outer(
        np.sin(angles), across.T
    )
    return np.repeat(filters[:, None], channels, axis=1).astype(np.float32)


def _cell_weights(side: int) -> NDArray[Any]:
    """A Gaussian window for each cell, over all pixels but the outermost."""
    positions = (np.arange(1, side - 1) + 0.5) * CELLS / side
    offsets = (positions - (np.arange(CELLS)[:, None] + 0.5)) / _CELL_STD
    return np.exp(-0.5 * offsets**2).astype(np.float32)

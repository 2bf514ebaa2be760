"""3 by 3 convolutions by Winograd's algorithm, with as little as a quarter of the arithmetic.

ONNX Runtime convolves directly, at the CPU's peak rate, so only less arithmetic can be faster. The
rewritten layers fit one image size, so they are used in our forward pass but never exported.
"""

import math

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.onnx.node import Converter, Node
from mxtrain.model.onnx.operators import CONVERTERS

_KERNEL = 3
_POINTS = {4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 2: (0, 1, -1)}
"""For each tile size, best first: the interpolation points, apart from infinity."""
# With fewer channels the transforms cost more than they save. With fewer tiles, so does reading
# the transformed weights, which are up to four times as large.
_LEAST_CHANNELS, _LEAST_TILES = 64, 36
_MANY_CHANNELS = 256


def converters(channels_last: set[str]) -> dict[str, Converter]:
    """Converters for one graph. They add each rewritten layer's output to `channels_last`."""

    def convolution(n: Node) -> str | list[str]:
        if not (tile := _tile(n)):
            return CONVERTERS["Convolution"](n)
        channels_last.add(y := _convolution(n, tile))
        return y

    def batch_norm(n: Node) -> str | list[str]:
        is_after = n.x.name in channels_last and n.axis(1) == 1
        return _batch_norm(n) if is_after else CONVERTERS["BatchNorm"](n)

    return {"Convolution": convolution, "BatchNorm": batch_norm}


def _tile(n: Node) -> int | None:
    """The side of the output's tiles. None if the layer is better left as it is."""
    steps = {*n.integers("stride"), *n.integers("dilate"), n.integer("num_group", 1)}
    is_plain = n.integers("kernel") == [_KERNEL, _KERNEL] and steps == {1}
    if not is_plain or min(n.inputs[1].shape[:2]) < _LEAST_CHANNELS:
        return None
    sides = n.outputs[0].shape[2:]
    return next((t for t in _POINTS if math.prod(-(-s // t) for s in sides) >= _LEAST_TILES), None)


def _convolution(n: Node, tile: int) -> str:
    """ONNX Runtime transforms the kernels once, and cancels the transposes between such layers."""
    x, weight, *bias = n.inputs
    filters, channels = weight.shape[:2]
    patches, pixels = _indices(n, tile)
    of_kernel, of_patch, to_tile = _transforms(tile)
    points = len(of_patch)
    kernels = n.Reshape(n.Transpose(weight, perm=[2, 3, 1, 0]), [_KERNEL**2, -1])
    kernels = n.Reshape(n.MatMul(of_kernel, kernels), [points, channels, filters])

    y = n.Reshape(n.Transpose(x, perm=[0, 2, 3, 1]), [0, -1, channels])
    y = n.Gather(n.Pad(y, [0, 0, 0, 0, 1, 0]), patches, axis=1)
    y = n.MatMul(of_patch, n.Reshape(y, [0, points, -1]))
    y = n.Reshape(y, [0, points, -1, channels])
    if channels >= _MANY_CHANNELS:  # ONNX Runtime packs single matrices once, and a stack each time
        parts = n.write_several(points, "Split", y, axis=1)
        y = n.Concat(*(n.MatMul(p, n.Gather(kernels, at)) for at, p in enumerate(parts)), axis=1)
    else:
        y = n.MatMul(y, kernels)
    y = n.MatMul(to_tile, n.Reshape(y, [0, points, -1]))
    y = n.Gather(n.Reshape(y, [0, -1, filters]), pixels, axis=1)
    return n.Transpose(n.Add(y, *bias) if bias else y, perm=[0, 3, 1, 2])


def _transforms(tile: int) -> list[NDArray[np.float32]]:
    """The matrices for a flattened kernel, for a patch of the input, and back to a tile."""

    def evaluation(terms: int) -> NDArray[np.float64]:
        along_one = np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])
        return np.kron(along_one, along_one).astype(np.float64)

    interpolation = np.linalg.inv(evaluation(tile + _KERNEL - 1))
    return [
        m.astype(np.float32) for m in (evaluation(_KERNEL), interpolation.T, evaluation(tile).T)
    ]


def _indices(n: Node, tile: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The input pixel at each position of each patch, and each output pixel's index in the tiles.

    In both, the tile's number varies fastest. The pixel after the input's last is the padding.
    """
    (height, width), sides = n.x.shape[2:], n.outputs[0].shape[2:]
    down, across = counts = [math.ceil(side / tile) for side in sides]
    rows, columns = (
        np.arange(tile + _KERNEL - 1)[:, None] + tile * np.arange(count) - pad
        for count, pad in zip(counts, n.integers("pad", [0, 0]), strict=True)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    patches = np.where(is_inside, rows * width + columns, height * width)
    positions = np.arange(tile * tile * down * across).reshape(tile, tile, down, across)
    pixels = positions.transpose(2, 0, 3, 1).reshape(down * tile, across * tile)
    return patches.ravel(), pixels[: sides[0], : sides[1]]


def _batch_norm(n: Node) -> str:
    """BatchNorm as plain arithmetic, since ONNX's operator would need the channels first again."""
    x, gamma, beta, mean, variance = n.inputs
    std = n.Sqrt(n.Add(variance, n.number("eps", 1e-3)))
    scale = n.Reciprocal(std) if n.flag("fix_gamma", True) else n.Div(gamma, std)
    return n.Add(n.Mul(x, n.along(scale, 1)), n.along(n.Sub(beta, n.Mul(mean, scale)), 1))

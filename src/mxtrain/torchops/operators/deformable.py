"""Deformable convolution, in which each kernel tap reads at its own offset."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Operator, marked


def _neighbours(points: Tensor, side: int, *, fades: bool) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each point of an axis, with their weights.

    Past the edge, values fade to 0 over one pixel if `fades`, and otherwise drop straight to 0.
    """
    below = points.detach().floor()
    pairs = []
    for pixels, weights in (below, 1 - (points - below)), (below + 1, points - below):
        tested = pixels if fades else points
        inside = (tested >= 0) & (tested < side) & (points > -1)
        pairs.append((pixels.long().clamp(0, side - 1), weights * inside))
    return pairs


def _deformable(*, modulated: bool) -> Builder:
    def build(a: Attributes) -> Operator:
        a.ignore("im2col_step")
        a.choice("layout", ("", "NCHW"))
        kernel, groups = a.integers("kernel"), a.integer("num_group", 1)
        stride, dilate = a.integers("stride", (1, 1)), a.integers("dilate", (1, 1))
        pad, parts = a.integers("pad", (0, 0)), a.integer("num_deformable_group", 1)
        if len(kernel) != 2:
            raise Untranslatable(f"kernel={kernel}")

        def points(offsets: Tensor, axis: int) -> Tensor:
            """Where each tap reads along an axis: (rows, parts, *kernel, *the output's sides)."""
            offsets = offsets.reshape(len(offsets), parts, *kernel, 2, *offsets.shape[2:])
            taps = torch.arange(kernel[axis], device=offsets.device) * dilate[axis]
            starts = torch.arange(offsets.shape[5 + axis], device=offsets.device) * stride[axis]
            plain = (taps[:, None] + starts - pad[axis])[:, None]
            return offsets[:, :, :, :, axis] + (plain if axis else plain[..., None])

        def convolve(x: Tensor, offsets: Tensor, *rest: Tensor) -> Tensor:
            """`rest` is the mask (if modulated), the weight and an optional bias."""
            weight, *bias = rest[modulated:]
            rows, channels, height, width = x.shape
            pixels, read = x.reshape(rows, parts, channels // parts, -1), x.new_zeros(())
            for (ys, y_weights), (xs, x_weights) in itertools.product(
                _neighbours(points(offsets, 0), height, fades=modulated),
                _neighbours(points(offsets, 1), width, fades=modulated),
            ):
                indices = (ys * width + xs).reshape(rows, parts, 1, -1)
                values = pixels.gather(3, indices.expand(-1, -1, channels // parts, -1))
                read = read + values * (y_weights * x_weights).reshape(indices.shape)
            read = read * rest[0].reshape(rows, parts, 1, -1) if modulated else read
            taps = read.reshape(rows, channels * math.prod(kernel), *offsets.shape[2:])
            return functional.conv2d(taps, weight.flatten(1)[..., None, None], *bias, groups=groups)

        return convolve

    return build


OPERATORS = marked(
    {
        "_contrib_DeformableConvolution": _deformable(modulated=False),
        "_contrib_ModulatedDeformableConvolution": _deformable(modulated=True),
    },
    precision="float32",
)

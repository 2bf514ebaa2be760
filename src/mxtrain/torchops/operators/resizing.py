"""Operators that resample images, or parts of them."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Kernel, Operator
from mxtrain.torchops.operators.elementwise import round_halves_away


def _bilinear_resize(a: Attributes) -> Operator:
    a.choice("mode", ("size", "like"), "size")
    size, corners = (a.integer("height", 1), a.integer("width", 1)), a.flag("align_corners", True)
    scales = a.number("scale_height"), a.number("scale_width")

    def resize(x: Tensor, like: Tensor | None = None) -> Tensor:
        new = size if like is None else like.shape[2:]
        if like is None and scales[0]:
            new = [int(np.float32(s * n)) for s, n in zip(scales, x.shape[2:], strict=True)]
        # When resizing a side to one pixel, MXNet takes the first pixel and PyTorch the middle one.
        x = x[:, :, : 1 if new[0] == 1 else None, : 1 if new[1] == 1 else None]
        return functional.interpolate(x, tuple(new), mode="bilinear", align_corners=corners)

    return resize


def _upsampling(a: Attributes) -> Operator:
    scale, kind = a.integer("scale"), a.choice("sample_type", ("nearest", "bilinear"))
    adds = a.choice("multi_input_mode", ("concat", "sum"), "concat") == "sum"

    def nearest(*xs: Tensor) -> Tensor:
        size = [side * scale for side in xs[0].shape[2:]]
        first, *others = [functional.interpolate(x, size, mode="nearest-exact") for x in xs]
        return sum(others, first) if adds or not others else torch.cat([first, *others], 1)

    def bilinear(x: Tensor, weight: Tensor) -> Tensor:
        return torch.conv_transpose2d(x, weight, None, scale, scale // 2, 0, len(weight))

    return nearest if kind == "nearest" else bilinear


def _roi_align(a: Attributes) -> Kernel:
    a.must_be_off("position_sensitive")
    bins, scale = a.integers("pooled_size"), a.number("spatial_scale")
    ratio, aligned = a.integer("sample_ratio", -1), a.flag("aligned")
    if len(bins) != 2:
        raise Untranslatable(f"pooled_size={bins}")

    def along(start: Tensor, end: Tensor, count: int, side: int) -> tuple[Tensor, Tensor]:
        """The pixels that each bin reads along one axis, and their weights: (rois, bins, reads)."""
        size = (end - start if aligned else (end - start).clamp_min(1))[:, None, None] / count
        samples = torch.full_like(size, ratio) if ratio > 0 else size.ceil().clamp_min(1)
        steps = torch.arange(ratio if ratio > 0 else int(samples.max()), device=size.device)
        firsts = start[:, None, None] + torch.arange(count, device=size.device)[:, None] * size
        points = firsts + (steps + 0.5) * size / samples
        shares = ((steps < samples) & (points >= -1) & (points <= side)) / samples
        points = points.nan_to_num().clamp(0, side - 1)
        below, rest = points.long(), points.frac()
        pixels = torch.cat([below, (below + 1).clamp_max(side - 1)], 2)
        return pixels, torch.cat([shares * (1 - rest), shares * rest], 2)

    def align(x: Tensor, rois: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        rois = rois.detach().to(dtype := torch.promote_types(x.dtype, torch.float32))
        left, top, right, bottom = (rois[:, 1:] * scale - 0.5 * aligned).unbind(1)
        rows, row_weights = along(top, bottom, bins[0], height)
        columns, column_weights = along(left, right, bins[1], width)
        images = rois[:, 0, None, None]
        rows, row_weights = rows + images.long().clamp_min(0) * height, row_weights * (images > -1)
        pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        # embedding_bag computes the weighted sums without materializing every value that it reads.
        sums = functional.embedding_bag(
            pixels.reshape(len(rois) * math.prod(bins), -1),
            x.permute(0, 2, 3, 1).reshape(-1, channels).to(dtype),
            per_sample_weights=weights.reshape(len(rois) * math.prod(bins), -1),
            mode="sum",
        )
        return sums.reshape(len(rois), *bins, channels).permute(0, 3, 1, 2).to(x.dtype)

    return Kernel(align, precision="float32", capturable=False)


def _roi_pooling(a: Attributes) -> Kernel:
    bins, scale = a.integers("pooled_size"), a.number("spatial_scale")

    def along(first: Tensor, last: Tensor, count: int, side: int) -> tuple[Tensor, Tensor]:
        """Each bin's pixels along one axis, as (reads, rois, bins), and a mask of empty bins."""
        # On a GPU, PyTorch divides by a scalar through its reciprocal, which would move some edges.
        size = (last - first + 1).clamp_min(1) / torch.full_like(first, count)
        edges = torch.arange(count + 1, device=size.device) * size
        starts = (edges[:, :-1].floor() + first).clamp(0, side).long()
        ends = (edges[:, 1:].ceil() + first).clamp(0, side).long()
        steps = torch.arange(max(1, int((ends - starts).max())), device=size.device)
        return (starts + steps[:, None, None]).minimum(ends - 1).clamp_min(0), ends <= starts

    def pool(x: Tensor, rois: Tensor) -> Tensor:
        images = rois[:, 0, None, None].long()
        left, top, right, bottom = round_halves_away(rois.detach()[:, 1:] * scale).split(1, 1)
        rows, no_rows = along(top, bottom, bins[0], x.shape[2])
        columns, no_columns = along(left, right, bins[1], x.shape[3])
        known, pixels = images.clamp(0, len(x) - 1), x.movedim(1, -1).contiguous()
        best = x.new_full((), -torch.inf)
        for row, column in itertools.product(rows, columns):
            values = pixels[known, row[:, :, None], column[:, None]]
            best = torch.where(values > best, values, best)
        empty = no_rows[:, :, None] | no_columns[:, None] | (images != known)
        return best.masked_fill(empty[..., None], 0).movedim(-1, 1)

    return Kernel(pool, precision="float32", capturable=False)


def _depth_to_space(a: Attributes) -> Operator:
    size = a.integer("block_size")

    def spread(x: Tensor) -> Tensor:
        rows, _, height, width = x.shape
        blocks = x.reshape(rows, size, size, -1, height, width).permute(0, 3, 4, 1, 5, 2)
        return blocks.reshape(rows, -1, height * size, width * size)

    return spread


def _space_to_depth(a: Attributes) -> Operator:
    size = a.integer("block_size")

    def stack(x: Tensor) -> Tensor:
        height, width = x.shape[2] // size, x.shape[3] // size
        blocks = x.reshape(len(x), -1, height, size, width, size).permute(0, 3, 5, 1, 2, 4)
        return blocks.reshape(len(x), -1, height, width)

    return stack


OPERATORS: dict[str, Builder] = {
    "_contrib_BilinearResize2D": _bilinear_resize,
    "UpSampling": _upsampling,
    "_contrib_ROIAlign": _roi_align,
    "ROIPooling": _roi_pooling,
    "depth_to_space": _depth_to_space,
    "space_to_depth": _space_to_depth,
}

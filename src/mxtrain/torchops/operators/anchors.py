"""The anchor, detection and proposal layers of MXNet's own SSD and Faster R-CNN."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Operator, marked
from mxtrain.torchops.operators.boxes import decoded, survivors


def _on_grid(xs: Tensor, ys: Tensor, sizes: Sequence[tuple[float, float]]) -> Tensor:
    """The corners of a box of each width and height around each point, row by row."""
    middles = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[:, :, None]
    halves = xs.new_tensor(sizes) / 2
    return torch.cat([middles - halves, middles + halves], -1).reshape(-1, 4)


def _priors(a: Attributes) -> Operator:
    sizes, ratios, clips = a.numbers("sizes", (1,)), a.numbers("ratios", (1,)), a.flag("clip")
    steps, offsets = a.numbers("steps", (-1, -1)), a.numbers("offsets", (0.5, 0.5))
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]

    def priors(x: Tensor) -> Tensor:
        height, width = sides = x.shape[2:]
        ys, xs = (
            (torch.arange(side, dtype=x.dtype, device=x.device) + offset)
            * (step if min(steps) > 0 else 1 / side)
            for side, offset, step in zip(sides, offsets, steps, strict=True)
        )
        boxes = _on_grid(xs, ys, [(s * height / width * r**0.5, s / r**0.5) for s, r in kinds])
        return (boxes.clamp(0, 1) if clips else boxes)[None]

    return priors


def _detections(a: Attributes) -> Operator:
    a.ignore("background_id")  # MXNet always uses the first class
    least_score, clips = a.number("threshold", 0.01), a.flag("clip", True)
    stds = a.numbers("variances", (0.1, 0.1, 0.2, 0.2))
    threshold, most = a.number("nms_threshold", 0.5), a.integer("nms_topk", -1)
    across_classes = a.flag("force_suppress")
    # Unlike box_nms, it also suppresses at the threshold itself.
    just_below = float(np.nextafter(np.float32(threshold), np.float32(0)))

    def detect(probs: Tensor, codes: Tensor, anchors: Tensor) -> Tensor:
        scores, classes = probs.detach()[:, 1:].max(1)
        boxes = decoded(codes.reshape(len(codes), -1, 4), anchors, "corner", stds)
        boxes = boxes.clamp(0, 1) if clips else boxes
        rows = torch.cat([classes[..., None].to(boxes.dtype), scores[..., None], boxes], -1)
        weak = (scores < least_score)[..., None]
        rows = rows.masked_fill(weak, -1).take_along_dim(weak.byte().argsort(dim=1, stable=True), 1)
        if not 0 < threshold <= 1:
            return rows
        count = max(1, int((~weak).sum(1).max()))
        order = rows[..., 1:2].argsort(dim=1, descending=True, stable=True)
        best = rows.take_along_dim(order[:, : min(count, most) if most > 0 else count], 1)
        ids = best[..., 0]
        kept = survivors(best[..., 2:], None if across_classes else ids, ids >= 0, just_below)
        # A suppressed box keeps its row, with class -1.
        ids.masked_fill_(~kept, -1)
        rows[..., 0] = -1
        rows[:, : best.shape[1]] = best
        return rows

    return detect


def _proposals(a: Attributes) -> Operator:
    """Region proposals. Box corners are inclusive, so a side is their distance plus 1."""
    a.must_be_off("iou_loss")
    before, after = a.integer("rpn_pre_nms_top_n", 6000), a.integer("rpn_post_nms_top_n", 300)
    threshold, least_side = a.number("threshold", 0.7), a.integer("rpn_min_size", 16)
    stride, gives_scores = a.integer("feature_stride", 16), a.flag("output_score")
    sizes = []
    for ratio in a.numbers("ratios", (0.5, 1, 2)):
        width = math.floor(math.floor(np.float32(stride**2) / np.float32(ratio)) ** 0.5 + 0.5)
        height = math.floor(np.float32(width) * np.float32(ratio) + 0.5)
        sizes += [(width * by, height * by) for by in a.numbers("scales", (4, 8, 16, 32))]

    def candidates(probs: Tensor, codes: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes and scores, -1 if invalid. `images` has each image's height, width and scale."""
        ys, xs = (torch.arange(n, dtype=codes.dtype, device=codes.device) for n in codes.shape[2:])
        anchors = _on_grid((xs + 0.5) * stride, (ys + 0.5) * stride, sizes)
        boxes = decoded(codes.movedim(1, -1).reshape(len(codes), -1, 4), anchors, "corner")
        boxes[..., 2:] -= 1
        boxes = boxes.minimum(images[:, None, [1, 0, 1, 0]] - 1).clamp_min(0)
        rows, columns = (images[:, :2, None, None, None] / stride).trunc().unbind(1)
        padding = (ys[:, None] >= rows) | (xs >= columns)
        scores = probs[:, len(sizes) :].masked_fill(padding, -1).movedim(1, -1).flatten(1)
        least = least_side * images[:, None, 2:]
        small = (boxes[..., 2:] - boxes[..., :2] + 1 < least).any(-1, keepdim=True)
        grown = boxes + least / 2 * boxes.new_tensor([-1, -1, 1, 1])
        return torch.where(small, grown, boxes), scores[..., None].masked_fill(small, -1)

    def propose(*inputs: Tensor) -> tuple[Tensor, ...]:
        boxes, scores = candidates(*[x.detach() for x in inputs])
        order = scores.argsort(dim=1, descending=True, stable=True)
        order = order[:, :before] if before > 0 else order
        edges = boxes.take_along_dim(order, 1) + boxes.new_tensor([0, 0, 1, 1])
        kept = survivors(edges, None, torch.ones_like(order[..., 0], dtype=torch.bool), threshold)
        # If too few boxes survive, repeat them.
        turns = torch.arange(after, device=kept.device) % kept.sum(1, keepdim=True)
        chosen = (~kept).byte().argsort(dim=1, stable=True).gather(1, turns)
        order = order.take_along_dim(chosen[..., None], 1)
        images = torch.arange(len(boxes), device=kept.device).repeat_interleave(after)[:, None]
        rois = torch.cat([images, boxes.take_along_dim(order, 1).flatten(0, 1)], 1)
        return (rois, scores.take_along_dim(order, 1).flatten(0, 1))[: 1 + gives_scores]

    return propose


OPERATORS = marked(
    {
        "_contrib_MultiBoxPrior": _priors,
        "_contrib_MultiBoxDetection": _detections,
        **dict.fromkeys(("_contrib_Proposal", "_contrib_MultiProposal"), _proposals),
    },
    precision="float32",
    capturable=False,
)

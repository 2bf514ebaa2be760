"""Bounding boxes: their overlap, their coding against anchors, and non-maximum suppression."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Kernel, Operator, marked, plain

_FORMATS = ("corner", "center")
_PAIRS_AT_ONCE, _LEAST_BOXES_AT_ONCE = 1 << 24, 32


def _as_corners(boxes: Tensor, given_as: str) -> Tensor:
    if given_as == "corner":
        return boxes
    middle, size = boxes.split(2, -1)
    return torch.cat([middle - size / 2, middle + size / 2], -1)


def _middle_and_size(corners: Tensor) -> tuple[Tensor, Tensor]:
    start, end = corners.split(2, -1)
    return start + (end - start) / 2, end - start


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of each pair, from (..., m, 4) and (..., n, 4) to (..., m, n)."""
    first, second = first.unsqueeze(-2), second.unsqueeze(-3)

    def area(start: Tensor, end: Tensor) -> Tensor:
        return torch.mul(*(end - start).clamp_min(0).unbind(-1))

    shared = area(first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:]))
    union = area(*first.split(2, -1)) + area(*second.split(2, -1)) - shared
    return torch.where(shared <= 0, 0, shared / union)


def _iou(a: Attributes) -> Operator:
    given_as = a.choice("format", _FORMATS, "corner")

    def iou(first: Tensor, second: Tensor) -> Tensor:
        flat = [_as_corners(boxes.detach().reshape(-1, 4), given_as) for boxes in (first, second)]
        return _overlaps(*flat).reshape(*first.shape[:-1], *second.shape[:-1])

    return iou


def _encode(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    samples, matches, anchors, truths, means, stds = [x.detach() for x in inputs]
    chosen = matches.long().clamp(0, truths.shape[1] - 1)[..., None].expand(-1, -1, 4)
    middle, size = _middle_and_size(truths.gather(1, chosen))
    anchor_middle, anchor_size = _middle_and_size(anchors)
    codes = torch.cat([(middle - anchor_middle) / anchor_size, (size / anchor_size).log()], -1)
    mask = (samples > 0.5)[..., None].expand(-1, -1, 4)
    return torch.where(mask, (codes - means) / stds, 0), mask.to(anchors.dtype)


def _decode(a: Attributes) -> Operator:
    stds = [a.number(f"std{index}", 1) for index in range(4)]
    limit, given_as = a.number("clip", -1), a.choice("format", _FORMATS, "center")
    return lambda codes, anchors: decoded(codes, anchors, given_as, stds, limit)


def decoded(
    codes: Tensor,
    anchors: Tensor,
    given_as: str,
    stds: Sequence[float] = (1, 1, 1, 1),
    limit: float = -1,
) -> Tensor:
    """Decode offsets against their anchors, into box corners."""
    codes, anchors = codes.detach(), anchors.detach()
    middle, size = _middle_and_size(anchors) if given_as == "corner" else anchors.split(2, -1)
    scaled = [code * by for code, by in zip(codes.unbind(-1), stds, strict=True)]
    shift, growth = torch.stack(scaled, -1).split(2, -1)
    growth = growth.clamp_max(limit) if limit > 0 else growth
    return _as_corners(torch.cat([middle + shift * size, growth.exp() * size], -1), "center")


def _suppression(a: Attributes) -> Kernel:
    threshold, least_score = a.number("overlap_thresh", 0.5), a.number("valid_thresh")
    most, start = a.integer("topk", -1), a.integer("coord_start", 2)
    score_index, id_index = a.integer("score_index", 1), a.integer("id_index", -1)
    background, across_classes = a.integer("background_id", -1), a.flag("force_suppress")
    given_as = a.choice("in_format", _FORMATS, "corner")
    a.choice("out_format", (given_as,), "corner")

    def suppress(x: Tensor) -> Tensor:
        rows = x.reshape(-1, *x.shape[-2:])
        scores = rows[..., score_index].detach()
        valid = scores > least_score
        if id_index >= 0:
            valid &= rows[..., id_index] != background
        count = max(1, int(valid.sum(1).max()))
        order = scores.masked_fill(~valid, -torch.inf).argsort(dim=1, descending=True, stable=True)
        order = order[:, : min(count, most) if most > 0 else count]
        best = rows.take_along_dim(order[..., None], 1)
        boxes = best.detach()[..., start : start + 4].to(
            torch.promote_types(x.dtype, torch.float32)
        )
        classes = None if across_classes or id_index < 0 else best[..., id_index].long()
        kept = survivors(_as_corners(boxes, given_as), classes, valid.gather(1, order), threshold)
        packed = (~kept).byte().argsort(dim=1, stable=True)
        found = best.masked_fill(~kept[..., None], -1).take_along_dim(packed[..., None], 1)
        padding = rows.new_full((len(rows), rows.shape[1] - found.shape[1], rows.shape[2]), -1)
        return torch.cat([found, padding], 1).reshape(x.shape)

    return Kernel(suppress if most else lambda x: x, capturable=False)


def survivors(boxes: Tensor, classes: Tensor | None, kept: Tensor, threshold: float) -> Tensor:
    """Greedy non-maximum suppression of sorted boxes, a block of boxes at a time."""
    count = kept.shape[1]
    size = max(_LEAST_BOXES_AT_ONCE, _PAIRS_AT_ONCE // kept.numel())
    for first in range(0, count, size):
        block = slice(first, last := min(first + size, count))
        beats = (_overlaps(boxes[:, block], boxes[:, first:]) > threshold).triu(1)
        if classes is not None:
            beats &= classes[:, block, None] == classes[:, None, first:]
        # Each round settles at least one more box, and a few rounds nearly always settle all.
        within, candidates, alive = beats[..., : last - first], kept[:, block], kept[:, block]
        while not torch.equal(alive, new := candidates & ~(within & alive[..., None]).any(1)):
            alive = new
        kept[:, first:] &= ~(beats & alive[..., None]).any(1)
    return kept


OPERATORS = marked(
    {
        "_contrib_box_iou": _iou,
        "_contrib_box_encode": plain(_encode),
        "_contrib_box_decode": _decode,
        "_contrib_box_nms": _suppression,
    },
    precision="float32",
)

"""Anchors, and non-maximum suppression."""

import math

import numpy as np

from mxtrain.model.onnx.node import Converter, Node


def _best_first(n: Node, rows: str, scores: str, most: int = -1) -> tuple[str, str]:
    """Each image's top scores and their rows. Ties keep their order, as in MXNet."""
    count = n.Min(n.size(rows, 1), most) if most > 0 else n.size(rows, 1)
    scores, order = n.write_several(2, "TopK", scores, count, axis=1)
    return scores, n.GatherND(rows, n.Unsqueeze(order, [2]), batch_dims=1)


def _survivors(
    n: Node, boxes: str, valid: str, ids: str | None, threshold: float, *, centred: bool = False
) -> str:
    """The image and the rank of each sorted box that no better one of its class overlaps."""
    competes, count = n.Unsqueeze(valid, [1]), n.size(boxes, 1)
    if ids and not n.flag("force_suppress"):
        ids = n.cast(ids, "int64")
        classes = n.Range(n.ReduceMin(ids, keepdims=0), n.Add(n.ReduceMax(ids, keepdims=0), 1), 1)
        competes = n.And(competes, n.Equal(n.Unsqueeze(ids, [1]), n.Unsqueeze(classes, [1])))
    # ONNX takes a row of scores for each class. As ranks they have no ties, and 0 means "none".
    ranks = n.Where(competes, n.cast(n.Sub(count, n.count_to(count))), 0.0)
    # MXNet treats a box with swapped corners as empty, whereas ONNX would swap them back.
    first, second = n.part(boxes, 2, 0, 2), n.part(boxes, 2, 2, 4)
    boxes = n.Concat(first, n.Max(second, 0.0 if centred else first), axis=2)
    limits = count, [threshold], [0.5]
    kept = n.NonMaxSuppression(boxes, ranks, *limits, center_point_box=int(centred))
    return n.Gather(kept, [0, 2], axis=1)


def _suppression(n: Node) -> str:
    """MXNet's converter lets a box suppress those of other classes."""
    given_as = n.require("in_format", "corner", "center")
    if n.text("out_format", "corner") != given_as:
        raise NotImplementedError("out_format differs from in_format")
    rows = n.Reshape(n.x, n.joined(-1, n.size(n.x, -2, -1)))
    scores = n.Gather(rows, n.integer("score_index", 1), axis=2)
    valid = n.Greater(scores, n.number("valid_thresh"))
    if (id_index := n.integer("id_index", -1)) >= 0:
        is_background = n.Equal(n.Gather(rows, id_index, axis=2), n.number("background_id", -1))
        valid = n.And(valid, n.Not(is_background))
    scores, best = _best_first(n, rows, n.Where(valid, scores, -np.inf), n.integer("topk", -1))
    kept = _survivors(
        n,
        n.part(best, 2, n.integer("coord_start", 2)),
        n.Greater(scores, -np.inf),
        n.Gather(best, id_index, axis=2) if id_index >= 0 else None,
        n.number("overlap_thresh", 0.5),
        centred=given_as == "center",
    )
    # The boxes that are kept move to the front, and -1 fills the rest.
    marks = n.ScatterND(n.Expand(0, n.Shape(scores)), kept, n.Expand(1, n.size(kept, 0)))
    positions = n.Unsqueeze(n.GatherND(n.CumSum(marks, 1, exclusive=1), kept), [1])
    targets = n.Concat(n.part(kept, 1, 0, 1), positions, axis=1)
    packed = n.ScatterND(n.Expand(-1.0, n.Shape(rows)), targets, n.GatherND(best, kept))
    return n.Reshape(packed, n.Shape(n.x))


def _priors(n: Node) -> str:
    """MXNet cannot convert MultiBoxPrior or MultiBoxDetection, which end the symbol API's SSDs."""
    sizes, ratios = n.numbers("sizes", [1]), n.numbers("ratios", [1])
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    steps, offsets = n.numbers("steps", [-1, -1]), n.numbers("offsets", [0.5, 0.5])
    height, width = (n.cast(n.size(n.x, axis)) for axis in (2, 3))

    def centres(axis: int, side: str) -> str:
        positions = n.Add(n.cast(n.count_to(n.size(n.x, 2 + axis))), offsets[axis])
        return n.Mul(positions, steps[axis]) if min(steps) > 0 else n.Div(positions, side)

    ys = n.Mul(n.Reshape(centres(0, height), [-1, 1, 1, 1]), [0.0, 1.0] * 2)
    xs = n.Mul(n.Reshape(centres(1, width), [-1, 1, 1]), [1.0, 0.0] * 2)
    halves = [(size * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2) for size, ratio in kinds]
    stretch = n.Concat(*[n.Div(height, width), [1.0]] * 2, axis=0)
    corners = n.Mul([[-w, -h, w, h] for w, h in halves], stretch)
    boxes = n.Reshape(n.Add(n.Add(ys, xs), corners), [1, -1, 4])
    return n.Clip(boxes, 0.0, 1.0) if n.flag("clip") else boxes


def _decoded(n: Node) -> str:
    _, codes, anchors = n.inputs
    scaled = n.Mul(n.Reshape(codes, [0, -1, 4]), n.numbers("variances", [0.1, 0.1, 0.2, 0.2]))
    start, end = n.part(anchors, 2, 0, 2), n.part(anchors, 2, 2)
    size = n.Sub(end, start)
    middle = n.Add(n.Mul(n.part(scaled, 2, 0, 2), size), n.Div(n.Add(start, end), 2.0))
    half = n.Div(n.Mul(n.Exp(n.part(scaled, 2, 2)), size), 2.0)
    boxes = n.Concat(n.Sub(middle, half), n.Add(middle, half), axis=2)
    return n.Clip(boxes, 0.0, 1.0) if n.flag("clip", True) else boxes


def _detections(n: Node) -> str:
    probabilities = n.swapped(n.part(n.x, 1, 1), 3, 1, 2)  # the first class is the background
    scores, ids = n.write_several(2, "TopK", probabilities, [1], axis=2)
    is_strong = n.GreaterOrEqual(scores, n.number("threshold", 0.01))
    rows = n.Where(is_strong, n.Concat(n.cast(ids), scores, _decoded(n), axis=2), -1.0)
    _, rows = _best_first(n, rows, n.cast(n.Squeeze(is_strong, [2])))
    if not 0 < (threshold := n.number("nms_threshold", 0.5)) <= 1:
        return rows
    _, best = _best_first(n, rows, n.Gather(rows, 1, axis=2), n.integer("nms_topk", -1))
    ids = n.Gather(best, 0, axis=2)
    just_below = float(np.nextafter(np.float32(threshold), np.float32(0)))  # MXNet's test is >=
    kept = _survivors(n, n.part(best, 2, 2), n.GreaterOrEqual(ids, 0.0), ids, just_below)
    # A suppressed box keeps its row, with the class -1.
    ids = n.ScatterND(n.Expand(-1.0, n.size(rows, 0, 1)), kept, n.GatherND(ids, kept))
    others = n.Slice(rows, n.size(best, 1), n.size(rows, 1), [1])
    return n.Concat(n.Unsqueeze(ids, [2]), n.part(n.Concat(best, others, axis=1), 2, 1), axis=2)


CONVERTERS: dict[str, Converter] = {
    "_contrib_box_nms": _suppression,
    "_contrib_MultiBoxPrior": _priors,
    "_contrib_MultiBoxDetection": _detections,
}

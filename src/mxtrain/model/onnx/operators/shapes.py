"""Operators that reshape or slice an array, or create one of a given shape."""

import itertools
from typing import Any

from mxtrain.model.onnx.node import END, Converter, Node

_SAME, _INFERRED, _REST, _MERGED, _SPLIT = 0, -1, -2, -3, -4


def _reshape(n: Node) -> str:
    """MXNet's converter supports the codes below -1 only in the patterns of a few models."""
    codes, axes = n.integers("shape"), [*range(n.rank)]
    if not codes:  # the `target_shape` of old symbols
        return n.Reshape(n.x, [-1, *n.outputs[0].shape[1:]])
    if min(codes) >= _INFERRED and not n.flag("reverse"):
        return n.Reshape(n.x, codes)
    step = -1 if n.flag("reverse") else 1
    codes, axes = codes[::step], axes[::step]
    new: list[Any] = []
    while codes:
        code = codes.pop(0)
        if code == _SAME:
            new.append(n.size(n.x, axes[0]))
        elif code == _REST:
            new, axes = new + [n.size(n.x, axis) for axis in axes], []
        elif code == _MERGED:
            new.append(n.Mul(n.size(n.x, axes.pop(0)), n.size(n.x, axes[0])))
        elif code == _SPLIT:
            pair = codes.pop(0), codes.pop(0)
            new += [n.Div(n.size(n.x, axes[0]), max(pair)) if p == _INFERRED else p for p in pair]
        else:
            new.append(code)
        axes = axes[1:]
    return n.Reshape(n.x, n.joined(*new[::step]))


def _squeeze(n: Node) -> str:
    """MXNet keeps one axis where its converter would leave none."""
    axes = n.integers("axis")
    if n.outputs[0].shape == (1,) and len(axes) in (0, n.rank):
        return n.Reshape(n.x, [-1])
    return n.Squeeze(n.x, axes) if axes else n.Squeeze(n.x)


def _slice(n: Node) -> str:
    """MXNet's converter takes no negative steps."""
    starts, ends, steps = [], [], []
    bounds = map(n.words, ("begin", "end", "step"))
    for begin, end, step in itertools.zip_longest(*bounds, fillvalue="None"):
        steps.append(1 if step == "None" else int(step))
        first, last = (0, END) if steps[-1] > 0 else (-1, -END)
        starts.append(first if begin == "None" else int(begin))
        ends.append(last if end == "None" else int(end))
    return n.Slice(n.x, starts, ends, [*range(len(steps))], steps)


def _crop(n: Node) -> str:
    """MXNet's converter cannot crop the centre."""
    sides = n.size(n.inputs[1], 2, 3) if len(n.inputs) > 1 else n.integers("h_w")
    is_centred, offset = n.flag("center_crop"), n.integers("offset", [0, 0])
    start = n.Div(n.Sub(n.size(n.x, 2, 3), sides), 2) if is_centred else offset
    return n.Slice(n.x, start, n.Add(start, sides), [2, 3])


def _filled(value: float) -> Converter:
    """MXNet infers a length of 0, such as the batch size of a recurrent layer's initial state.
    Its converters turn that length into 1."""

    def fill(n: Node) -> str:
        inferred = n.outputs[0].shape
        stated = n.integers("shape", [0] * len(inferred))
        lengths = [
            given or n.Mul(n.size(n.first_input, 0), length)
            for given, length in zip(stated, inferred, strict=True)
        ]
        return n.Expand(n.number("value", value), n.joined(*lengths))

    return fill


def _arange_like(n: Node) -> str:
    """MXNet's converter takes no `repeat`."""
    shape = n.size(n.x, n.axis()) if n.text("axis") else n.Shape(n.x)
    positions = n.cast(n.Div(n.count_to(n.ReduceProd(shape)), n.integer("repeat", 1)))
    return n.Reshape(n.Add(n.Mul(positions, n.number("step", 1)), n.number("start")), shape)


CONVERTERS: dict[str, Converter] = {
    "Reshape": _reshape,
    "squeeze": _squeeze,
    "slice": _slice,
    "Crop": _crop,
    # MXNet's converter takes no negative axes.
    "SwapAxis": lambda n: n.swapped(n.x, n.rank, n.integer("dim1"), n.integer("dim2")),
    # MXNet's converter lists its constants as inputs.
    "broadcast_to": lambda n: n.Expand(n.x, [max(1, each) for each in n.integers("shape")]),
    **dict.fromkeys(("_zeros", "_npi_zeros", "_full"), _filled(0)),
    **dict.fromkeys(("_ones", "_npi_ones"), _filled(1)),
    "_contrib_arange_like": _arange_like,
    "_np_reshape": lambda n: n.Reshape(n.x, n.integers("newshape")),
    "_np_transpose": lambda n: n.Transpose(n.x, perm=n.integers("axes") or None),
    "_np_squeeze": _squeeze,
    "_npi_stack": lambda n: n.Concat(
        *(n.Unsqueeze(x, [n.integer("axis")]) for x in n.inputs), axis=n.integer("axis")
    ),
    "_npi_concatenate": lambda n: n.Concat(*n.inputs, axis=n.axis(n.integer("dim"))),
}

"""Trains Deconvolution on a CPU without MKL-DNN's kernel for it.

That kernel swaps two axes of the weight and its gradient by relabelling their storage. Views, such
as our weights and any computed weight, share their storage, so the result is a failed check, a
wrong gradient or a crash. The kernel also fails for some layers with one output channel.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from mxtrain.engines.mxnet.rewriting import Node, rewritten
from mxtrain.runtime.mxnet_import import mx

_INPUTS = ("data", "weight", "bias")


def with_plain_deconvolutions(symbol: Any, shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """Rewrite each Deconvolution as a 1x1 convolution and `col2im`. `shapes` is by variable."""
    if not any(map(_is_deconvolution, json.loads(symbol.tojson())["nodes"])):
        return symbol
    inner = symbol.get_internals()
    graph, known = json.loads(inner.tojson()), {name: shapes[name] for name in inner.list_inputs()}
    outputs = zip(graph["heads"], inner.infer_shape(**known)[1], strict=True)
    shape_of = {(at, output): shape for (at, output, *_), shape in outputs}
    sizes = (  # in the order that `rewritten` visits them
        (shape_of[tuple(node["inputs"][0][:2])], shape_of[at, 0])
        for at, node in enumerate(graph["nodes"])
        if _is_deconvolution(node)
    )
    return rewritten(
        symbol,
        _INPUTS,
        lambda node, _: _replacement(node, *next(sizes)) if _is_deconvolution(node) else None,
    )


def _is_deconvolution(node: Node) -> bool:
    return node["op"] == "Deconvolution"


def _replacement(node: Node, before: tuple[int, ...], after: tuple[int, ...]) -> Any:
    ones = (1,) * len(before[2:])

    def option(name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", node["attrs"].get(name, ""))))

    kernel, stride, dilate = (option(name) or ones for name in ("kernel", "stride", "dilate"))
    pad = option("pad") or (0,) * len(ones)
    if any(option("target_shape")):  # it overrides the padding
        sizes = zip(before[2:], after[2:], kernel, stride, dilate, strict=True)
        pad = tuple((s * (n - 1) + d * (k - 1) + 2 - size) // 2 for n, size, k, s, d in sizes)
    data, weight, bias = map(mx.sym.var, _INPUTS)
    groups, rows = int(node["attrs"].get("num_group", 1)), after[1] * math.prod(kernel)
    weight = weight.reshape((groups, before[1] // groups, -1)).transpose((0, 2, 1))
    columns = mx.sym.Convolution(
        data.reshape((0, 0, -1, 1)),
        weight.reshape((rows, -1, 1, 1)),
        kernel=(1, 1),
        num_filter=rows,
        num_group=groups,
        no_bias=True,
    )
    axes: list[tuple[int, ...]] = list(zip(after[2:], kernel, stride, dilate, pad, strict=True))
    result = _spread(columns, before[2:], axes).reshape((0, *after[1:]))
    has_bias = len(node["inputs"]) == len(_INPUTS)
    return mx.sym.broadcast_add(result, bias.reshape((1, -1, *ones))) if has_bias else result


def _spread(columns: Any, sides: tuple[int, ...], axes: list[tuple[int, ...]]) -> Any:
    """Apply `col2im`, whose gradient needs exactly two axes. `axes` has its arguments per axis."""
    positions = math.prod(sides)
    if len(axes) == 1:
        axes = [*axes, (1, 1, 1, 1, 0)]
    elif len(axes) == 3:  # first each plane, then along the depth
        _, rows, across = axes
        planes = columns.reshape((0, -1, rows[1] * across[1], sides[0], positions // sides[0]))
        columns = _spread(planes.transpose((0, 1, 3, 2, 4)), sides[1:], axes[1:])
        axes = [axes[0], (rows[0] * across[0], 1, 1, 1, 0)]
        positions = sides[0] * rows[0] * across[0]
    return mx.sym.col2im(columns.reshape((0, -1, positions)), *zip(*axes, strict=True))

"""Queues an optimizer's updates, which come a few weights at a time, for `foreach` kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, queue, usage
from mxtrain.gpu.handles import Array, is_held, listed
from mxtrain.torchops.updates import UPDATES, UpdateOperator

_FOR_EACH_WEIGHT = {
    **{"lrs": "lr", "learning_rates": "lr", "wds": "wd", "etas": "eta", "step_count": "t"},
}
_NOT_NUMBERS = ("num_weights", "num_tensors", "lazy_update")
_LAZY = ("sgd_update", "sgd_mom_update", "adam_update", "ftrl_update")


def enqueue(name: str, inputs: Sequence[Array], given: Mapping[str, Any], out: Any) -> bool:
    """Queue an update. Returns False if it is not a plain in-place one, so MXNet must run it."""
    operator, outs = UPDATES[name], listed(out)
    count = len(outs) * operator.width
    rows = [inputs[start : start + operator.width] for start in range(0, count, operator.width)]
    if (
        not outs
        or len(inputs) < count
        or any(o.handle is not row[0].handle for o, row in zip(outs, rows, strict=True))
    ):
        return False
    numbers = _numbers(name, given, inputs[count:], len(rows))
    if numbers is None:
        return False
    if name in _LAZY and getattr(inputs[1], "stype", "") == "row_sparse":
        return str(given.get("lazy_update")) != "False" and _update_rows(
            operator, numbers[0], inputs
        )
    if not all(_is_plain(operator, row) for row in rows):
        return False
    for row, own in zip(rows, numbers, strict=True):
        tensors = [array.handle.tensor for array in row]
        common = (name, *own.items()), tensors[0].dtype, row[0].handle.place
        queue.add(queue.Phase.UPDATE, _run, common, tensors, tensors)
    usage.count_translated()
    return True


def _run(common: Any, rows: list[list[Tensor]]) -> None:
    (name, *numbers), _, _ = common
    UPDATES[name].apply(dict(numbers), rows)


def _numbers(
    name: str, given: Mapping[str, Any], extra: Sequence[Array], count: int
) -> list[dict[str, float]] | None:
    """Each weight's hyperparameters. Some operators pass a few as arrays, which must be read."""
    expected = (
        ("lrs", "wds") if name.startswith("preloaded") else ("rescale_grad",) * ("adamw" in name)
    )
    if len(extra) != len(expected):
        return None
    read = {key: array.asnumpy() for key, array in zip(expected, extra, strict=True)}
    defaults = UPDATES[name].defaults
    numbers = [dict(defaults) for _ in range(count)]
    try:
        for key, value in {**given, **read}.items():
            if key in _NOT_NUMBERS:
                continue
            if _FOR_EACH_WEIGHT.get(key, key) not in defaults:
                return None
            values = (
                value
                if key in _FOR_EACH_WEIGHT
                else [value.item() if key in read else value] * count
            )
            for own, each in zip(numbers, values, strict=True):
                own[_FOR_EACH_WEIGHT.get(key, key)] = float(each)
    except (TypeError, ValueError):
        return None
    return numbers


def _is_plain(operator: UpdateOperator, row: Sequence[Array]) -> bool:
    if not all(map(is_held, row)):
        return False
    place, (weight, gradient, *states) = row[0].handle.place, (each.handle.tensor for each in row)
    state_type = torch.float32 if operator.keeps_master else weight.dtype
    return (
        weight.is_floating_point()
        and gradient.dtype == weight.dtype
        and all(state.dtype == state_type for state in states)
        and all(
            each.handle.place is place and each.handle.tensor.shape == weight.shape for each in row
        )
    )


def _update_rows(operator: UpdateOperator, numbers: dict[str, float], row: Sequence[Array]) -> bool:
    """Apply a sparse gradient to only its rows of a dense weight and of the weight's states."""
    weight, gradient, *states = row
    if (
        not _is_plain(operator, [weight, weight, *states])
        or gradient.shape != weight.shape
        or gradient.dtype != weight.dtype
    ):
        return False
    queue.flush()
    device, indices = weight.handle.place.device, gradient.indices
    if indices.size:
        chosen, whole = (
            copies.from_real(indices, device),
            [a.handle.tensor for a in (weight, *states)],
        )
        parts = [tensor.index_select(0, chosen) for tensor in whole]
        operator.apply(numbers, [[parts[0], copies.from_real(gradient.data, device), *parts[1:]]])
        for tensor, part in zip(whole, parts, strict=True):
            tensor.index_copy_(0, chosen, part)
    usage.count_translated()
    return True

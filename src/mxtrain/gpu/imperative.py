"""The entry point through which `mx.nd` and `mx.np` functions call their operators."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxtrain.gpu import copies, tape, updates, usage
from mxtrain.gpu.calls import Call
from mxtrain.gpu.handles import Array, NDArray, is_held, memory_of
from mxtrain.gpu.operators import Operator, describe, owned
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.operators.reductions import all_finite
from mxtrain.torchops.updates import UPDATES


@functools.lru_cache(maxsize=8192)
def _operator(name: str, keys: tuple[str, ...], texts: tuple[str, ...], training: bool) -> Operator:
    return Operator(name, dict(zip(keys, texts, strict=True)), training)


def invoke(
    handle: int,
    inputs: Sequence[Array],
    keys: Sequence[str],
    values: Sequence[Any],
    out: Any,
    is_numpy: bool,
    gives_list: bool,
) -> Any:
    name, given = describe(handle)[0], dict(zip(keys, values, strict=True))
    if name in UPDATES and updates.enqueue(name, inputs, given, out):
        return out
    call = Call(inputs, out, mx.np.ndarray if is_numpy else NDArray, str(given.get("ctx")))
    if name.startswith("_random") and call.outs and not inputs:  # shape and dtype come from `out`
        shape, dtype = call.outs[0].shape, np.dtype(call.outs[0].dtype).name
        given = {"shape": shape, "dtype": dtype} | {
            k: v for k, v in given.items() if v not in (None, ())
        }
    operator = _operator(name, tuple(given), tuple(map(str, given.values())), call.training)
    arrays = _SPECIAL.get(name, _run)(operator, call)
    if out is not None:
        return out
    return arrays[0] if len(arrays) == 1 and not gives_list else arrays


def _run(operator: Operator, call: Call) -> list[Array]:
    kernel = operator.kernel
    if kernel and not call.reason_for_host:
        inputs = call.tensors()
        if kernel.in_place and _is_in_place(call, inputs) and operator.is_proven_for(inputs):
            kernel.in_place(*inputs)
            usage.count_translated()
            return call.outs
        if results := operator.translated(inputs, call.place.device):
            count = len(results) - len(kernel.changes)
            outputs = owned(results[:count], inputs)
            if call.fits(outputs):
                for index, new in zip(kernel.changes, results[count:], strict=True):
                    copies.write(call.inputs[index], new)
                for index in kernel.fills_with_ones:
                    copies.write(call.inputs[index], torch.ones_like(inputs[index]))
                return call.deliver(outputs, outputs if kernel.is_loss else ())
    arrays = call.on_host(operator.on_host, is_loss=operator.is_loss)
    operator.count_fallback(call.reason_for_host)
    return arrays


def _is_in_place(call: Call, inputs: Sequence[Tensor]) -> bool:
    target = call.inputs[0]
    if (
        call.recording
        or not is_held(target)
        or [out.handle for out in call.outs] != [target.handle]
    ):
        return False
    return memory_of(inputs[0]) not in map(memory_of, inputs[1:])


def _copy(operator: Operator, call: Call) -> list[Array]:
    """`copyto`, which also implements `as_in_context` and `astype`."""
    (source,), (target,) = call.inputs, call.outs
    if not call.reason_for_host and source.shape == target.shape:
        (x,) = call.tensors()
        if is_held(target) and memory_of(x) == memory_of(target.handle.tensor):
            x = x.clone()  # they may overlap
        return call.deliver([x])
    nodes, call.nodes = call.nodes, []
    call.on_host(operator.on_host)
    if nodes and call.carriers:
        tape.put_on_tape(target, tape.Node(nodes), call.carriers[0])
    return call.outs


def _cast(operator: Operator, call: Call) -> list[Array]:
    """Cast. As in MXNet, the gradient passes back even through a cast to integers."""
    (result,) = _run(operator, call)
    if call.nodes and call.carriers and np.issubdtype(result.dtype, np.integer):
        tape.put_on_tape(result, result.handle.node, call.carriers[0])
    return [result]


def _share_memory(operator: Operator, call: Call) -> list[Array]:
    """Whether two arrays overlap. The CPU fallback would only see copies of them."""
    one, other = call.tensors()
    offset = one.data_ptr() - other.data_ptr()
    shares = min(one.nbytes, other.nbytes) > 0 and -one.nbytes < offset < other.nbytes
    return call.deliver([torch.full((), shares, device=call.place.device)])


def _reset_arrays(operator: Operator, call: Call) -> list[Array]:
    if not all(map(is_held, call.inputs)):
        return _run(operator, call)
    torch._foreach_zero_([array.handle.tensor for array in call.inputs])
    usage.count_translated()
    return []


def _all_finite(operator: Operator, call: Call) -> list[Array]:
    """As AMP expects, clear `out` if any value is not finite, and otherwise leave it unchanged."""
    if operator.kernel or call.reason_for_host or len(call.outs) != 1:
        return _run(operator, call)
    before = copies.tensor_of(call.outs[0], call.place.device)
    usage.count_translated()
    return call.deliver([before * all_finite(*call.tensors())])


_SPECIAL = {
    "_copyto": _copy,
    "Cast": _cast,
    "_npi_share_memory": _share_memory,
    "reset_arrays": _reset_arrays,
    **dict.fromkeys(("all_finite", "multi_all_finite"), _all_finite),
}


def numpy_zeros(shape: Any, dtype: str, context: str) -> Array:
    """`mx.np.zeros`. It and `tensordot` are the only two functions that bypass `invoke`."""
    shape = tuple(shape) if np.ndim(shape) else (shape,)
    return mx.nd.numpy._internal.zeros(shape=shape, dtype=dtype, ctx=context)


def numpy_tensordot(first: Array, second: Array, axes: Any) -> Array:
    if np.isscalar(axes):
        return mx.nd.numpy._internal.tensordot_int_axes(first, second, axes)
    own, others = (tuple(map(int, np.atleast_1d(each))) for each in axes)
    return mx.nd.numpy._internal.tensordot(first, second, own, others)

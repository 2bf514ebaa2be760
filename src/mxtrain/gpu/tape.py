"""Emulates MXNet's tape. PyTorch computes the gradients; these nodes decide which arrays get one.

MXNet's rules differ from PyTorch's. A variable behind BlockGrad gets zeros, and counts as fresh. A
backward pass takes the arrays that it reaches off the tape, so that they can be used again.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, devices
from mxtrain.gpu.handles import OURS, Array, Handle, is_held, is_sparse, wrap
from mxtrain.runtime.mxnet_import import mx


class Node:
    """A recorded call."""

    __slots__ = ("inputs", "losses", "training")

    def __init__(
        self, inputs: Sequence["Node"], losses: Sequence[Tensor] = (), training: bool | None = None
    ) -> None:
        self.training = training
        self.inputs: Sequence[Node] | None = inputs
        """The input nodes, or None once a backward pass has freed this node."""
        self.losses = losses
        """The results of the call's loss heads, which emit a gradient even if they receive none."""


class Variable(Node):
    __slots__ = ("fresh", "grad", "leaf", "request")

    def __init__(self, leaf: Tensor, grad: Array, request: str) -> None:
        super().__init__(())
        self.leaf, self.grad, self.request, self.fresh = leaf, grad, request, 0


class Bridge(Node):
    """A real array on MXNet's own tape. Its gradient is passed on to that tape."""

    __slots__ = ("array", "leaf")

    def __init__(self, leaf: Tensor, array: Array) -> None:
        super().__init__(())
        self.leaf, self.array = leaf, array


def placeholder(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Carries the gradient of a sparse or integer array, whose operators run on the host."""
    dtype = dtype if dtype.is_floating_point else torch.float64
    return torch.zeros((), dtype=dtype, device=devices.HOST).expand(shape)


def leaf_for(array: Array, device: torch.device) -> Tensor:
    dtype = copies.torch_type(array.dtype)
    if is_sparse(array) or not dtype.is_floating_point:
        return placeholder(array.shape, dtype).requires_grad_()
    return copies.tensor_of(array, device).data.requires_grad_()


def node_of(array: Array) -> Node | None:
    """The array's node, or None if it is not on our tape."""
    node = getattr(array.handle, "node", None)
    return None if node is None or node.inputs is None else node


def has_integer_gradient(array: Array) -> bool:
    handle = array.handle
    is_taped = type(handle) is Handle and handle.taped is not None and node_of(array) is not None
    return is_taped and not handle.tensor.is_floating_point()


def carriers_of(arrays: Sequence[Array], place: devices.Place) -> tuple[list[Any], list[Node]]:
    """For a recorded call, each input's autograd tensor (or None), and the inputs' nodes."""
    carriers, nodes = [], []
    for array in arrays:
        if node := node_of(array):
            carriers.append(array.handle.taped)
        elif type(array.handle) not in OURS and _is_on_real_tape(array):
            node = Bridge(leaf_for(array, place.device), _shallow_copy(array))
            carriers.append(node.leaf)
        else:
            carriers.append(None)
            continue
        nodes.append(node)
    return carriers, nodes


def tensors_of(
    arrays: Sequence[Array], place: devices.Place, carriers: Sequence[Any] | None = None
) -> list[Tensor]:
    """The inputs of a call on `place`. `carriers` are given if the call is recorded."""
    tensors = [
        array.handle.tensor
        if type(array.handle) is Handle and array.handle.place is place
        else copies.tensor_of(array, place.device)
        for array in arrays
    ]
    if carriers is None:
        return tensors
    return [
        x.data if carrier is None or not x.is_floating_point() else carrier.to(place.device)
        for x, carrier in zip(tensors, carriers, strict=True)
    ]


def _is_on_real_tape(array: Array) -> bool:
    symbol = ctypes.c_void_p()
    if mx.base._LIB.MXAutogradGetSymbol(array.handle, ctypes.byref(symbol)):
        return False
    mx.base._LIB.NNSymbolFree(symbol)
    return True


def _shallow_copy(array: Array) -> Array:
    """A copy that stays on MXNet's tape, whatever happens to the original."""
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXShallowCopyNDArray(array.handle, ctypes.byref(handle)))
    return type(array)(handle)


def new_array(result: Tensor, place: devices.Place, kind: Any, node: Node | None) -> Array:
    if not result.requires_grad:
        handle = Handle(result, place)
    else:
        handle = Handle(result.data, place)
        handle.taped = result
    handle.node = node
    return wrap(handle, kind)


def check_writable(outs: Sequence[Array], inputs: Sequence[Array], is_taped: bool) -> None:
    """Reject in-place writes to taped arrays while recording."""
    for out in outs:
        if node_of(out) or (is_taped and any(out.handle is each.handle for each in inputs)):
            raise mx.MXNetError(
                "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording with "
                "autograd: this array is in a computational graph. Make a new array instead."
            )


def put_on_tape(array: Array, node: Node, carrier: Tensor | None) -> None:
    """Record an array that already has its values. Its gradient goes to `carrier`."""
    if type(array.handle) not in OURS:  # from here on, only our tape tracks it
        copies.adopt(array, devices.place_of(array.context))
    handle = array.handle
    handle.node, handle.taped = node, None
    if carrier is None or not carrier.requires_grad:
        return
    if is_held(array) and handle.tensor.is_floating_point():
        handle.taped = _StandsFor.apply(handle.tensor, carrier.to(handle.tensor))
    elif is_held(array):  # an integer array's gradient is truncated
        handle.taped = carrier.view_as(carrier)
        handle.taped.register_hook(lambda gradient: None if gradient is None else gradient.trunc())
    else:
        handle.taped = carrier


class _StandsFor(torch.autograd.Function):
    """An array's own memory, with its gradient passed to another tensor."""

    @staticmethod
    def forward(context: Any, memory: Tensor, carrier: Tensor) -> Tensor:
        return memory.data

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


def reachable(heads: Sequence[Node]) -> list[Node]:
    found, pending = dict.fromkeys(heads), list(heads)
    while pending:
        if (inputs := pending.pop().inputs) is None:
            raise mx.MXNetError(
                "An earlier backward pass has freed part of this computational graph. Pass "
                "retain_graph=True to that backward call."
            )
        for node in inputs:
            if node not in found:
                found[node] = None
                pending.append(node)
    return list(found)

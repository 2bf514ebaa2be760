"""`mx.autograd` on a GPU: variables, backward passes and custom functions."""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, devices, queue, tape, usage
from mxtrain.gpu.arrays import shared_tensor, zeros
from mxtrain.gpu.handles import OURS, Array, Handle, is_held, is_sparse, listed, wrap
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx

autograd = mx.autograd


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    variables = listed(variables)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for array, gradient, request in zip(variables, listed(gradients), requests, strict=True):
        handle = array.handle
        if request not in mx.nd.ndarray._GRAD_REQ_MAP:
            raise KeyError(request)
        if type(handle) not in OURS:
            if is_held(gradient):
                raise mx.MXNetError("A variable on the CPU needs its gradient on the CPU.")
            autograd.mark_variables(array, copies.on_host(gradient), request)
            continue
        if is_held(array):
            shared_tensor(handle)
        handle.taped = tape.leaf_for(array, handle.place.device)
        handle.node = tape.Variable(handle.taped, gradient, request)


def attach_grad(array: Array, grad_req: str = "write", stype: str | None = None) -> None:
    gradient = zeros(array.shape, array.handle.place.context, array.dtype, stype or array.stype)
    mark_variables(array, gradient, grad_req)


def grad_of(array: Array) -> Array | None:
    gradient = getattr(tape.node_of(array), "grad", None)
    if gradient is None or not is_held(gradient):
        return gradient
    return wrap(gradient.handle, mx.nd.NDArray if is_sparse(array) else type(array))


def is_fresh(array: Array) -> int:
    return getattr(array.handle.node, "fresh", 0)


def set_fresh(array: Array, state: int) -> None:
    if not isinstance(array.handle.node, tape.Variable):
        raise mx.MXNetError("The array has not been marked as a variable, and has no gradient.")
    array.handle.node.fresh = int(state)


def store(targets: Sequence[Array], gradients: Sequence[Any], requests: Sequence[str]) -> None:
    """Write or add gradients to their arrays, batched into a few kernels. None means zeros."""
    groups = collections.defaultdict(list)
    for target, gradient, request in zip(targets, gradients, requests, strict=True):
        if gradient is None:
            if request != "add":
                copies.fill_with_zeros(target)
        elif not is_held(target):
            _store_on_host(target, gradient, request)
        else:
            tensor, gradient = target.handle.tensor, gradient.detach().to_dense()
            if tensor.is_contiguous() and gradient.is_contiguous():  # so that the strides agree
                tensor, gradient = tensor.view(-1), gradient.view(-1)
            key = request, tensor.dtype, tensor.device, tensor.stride() == gradient.stride()
            groups[key].append((tensor, gradient.to(tensor)))
    for (request, *_), pairs in groups.items():
        update = torch._foreach_add_ if request == "add" else torch._foreach_copy_
        update(*map(list, zip(*pairs, strict=True)))


def _store_on_host(target: Array, gradient: Tensor, request: str) -> None:
    with autograd.pause():
        target, gradient = (
            copies.alias(target).as_nd_ndarray(),
            gradient.to(copies.torch_type(target.dtype)),
        )
        if target.stype == "row_sparse":
            new = copies.to_row_sparse(gradient)
        else:
            new = copies.to_real(gradient.to_dense()).tostype(target.stype)
        (target + new if request == "add" else new).copyto(target)


def differentiate(
    pairs: Sequence[tuple[Tensor, Tensor | None]],
    losses: Sequence[Tensor],
    leaves: Sequence[Tensor],
    *,
    retain: bool = False,
    create: bool = False,
) -> Sequence[Tensor | None]:
    """The gradients of `leaves`, given (result, head gradient) pairs. Heads default to ones."""
    pairs = [(x, torch.ones_like(x) if seed is None else seed) for x, seed in pairs]
    pairs += [(loss, torch.zeros_like(loss)) for loss in losses]
    pairs = [(x, seed) for x, seed in pairs if x.requires_grad]
    if not pairs or not leaves:
        return [None] * len(leaves)
    # Stay on this thread: the script's own backward functions need MXNet's thread-local state.
    with torch.autograd.set_multithreading_enabled(False):
        results, seeds = zip(*pairs, strict=True)
        return torch.autograd.grad(results, leaves, seeds, retain, create, allow_unused=True)


def seed_for(result: Tensor, given: Tensor) -> Tensor:
    if given.numel() != result.numel():
        raise mx.MXNetError(
            f"The head gradient has shape {tuple(given.shape)}, but its output has shape "
            f"{tuple(result.shape)}."
        )
    return given.to(result).reshape(result.shape)


class _Pass:
    """One backward pass: through our tape, and then through MXNet's own for real arrays."""

    def __init__(self, heads: Any, head_grads: Any, training: bool) -> None:
        queue.flush()
        heads = listed(heads)
        head_grads = listed(head_grads) or [None] * len(heads)
        assert len(heads) == len(head_grads), "heads and head_grads must have the same length"
        self.real_heads: list[tuple[Array, Array | None]] = []
        self._heads: list[tuple[Array, Array | None]] = []
        for head, given in zip(heads, head_grads, strict=True):
            if type(head.handle) not in OURS:
                self.real_heads.append((head, None if given is None else copies.on_host(given)))
            elif tape.node_of(head):
                self._heads.append((head, given))
            else:
                raise mx.MXNetError(
                    "Cannot differentiate node because it is not in a computational graph. Compute "
                    "it under autograd.record(), and pass retain_graph=True to any earlier "
                    "backward call that goes through it."
                )
        self.nodes = tape.reachable([head.handle.node for head, _ in self._heads])
        if any(node.training is (not training) for node in self.nodes):
            usage.warn_once(
                "backward was called with a different train_mode from the forward pass, and uses "
                "the forward pass's mode. MXNet's BatchNorm and Dropout would mix the two modes."
            )
        self.sources: list[tape.Node] = [n for n in self.nodes if isinstance(n, tape.Variable)]
        """The nodes that the gradients depend on. Backward through them keeps the heads taped."""

    def run(self, variables: Sequence[Any], retain: bool, create: bool) -> Sequence[Tensor | None]:
        pairs = [
            (head.handle.taped, self._seed(head, given, create))
            for head, given in self._heads
            if head.handle.taped is not None
        ]
        bridges = [node for node in self.nodes if isinstance(node, tape.Bridge)]
        leaves = [node.leaf for node in (*variables, *bridges)]
        losses = [loss for node in self.nodes for loss in node.losses]
        found = differentiate(pairs, losses, leaves, retain=retain or create, create=create)
        for bridge, gradient in zip(bridges, found[len(variables) :], strict=True):
            gradient = torch.zeros_like(bridge.leaf) if gradient is None else gradient.to_dense()
            gradient = gradient.to(copies.torch_type(bridge.array.dtype))
            self.real_heads.append((bridge.array, copies.to_real(gradient)))
        for node in () if retain else self.nodes:
            if not isinstance(node, tape.Variable) or node.request == "null":
                node.inputs, node.losses = None, ()
        return found[: len(variables)]

    def _seed(self, head: Array, given: Array | None, create: bool) -> Tensor | None:
        if given is None:
            return None
        place = head.handle.place
        carriers, nodes = tape.carriers_of([given], place) if create else (None, [])
        self.sources += nodes
        return seed_for(head.handle.taped, *tape.tensors_of([given], place, carriers))

    def real_arguments(self) -> tuple[list[Array], list[Array | None]]:
        """Heads for MXNet's tape, plus a dummy variable: MXNet rejects a pass that reaches none."""
        spare = mx.nd.zeros(1, copies.CPU)
        with autograd.pause():
            spare.attach_grad()
        pairs = [*self.real_heads, (spare, None)]
        return [head for head, _ in pairs], [seed for _, seed in pairs]


def backward(
    heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    one_pass = _Pass(heads, head_grads, train_mode)
    variables = [n for n in one_pass.nodes if isinstance(n, tape.Variable) and n.request != "null"]
    gradients = one_pass.run(variables, retain_graph, create=False)
    if not variables and not one_pass.real_heads:
        raise mx.MXNetError("There are no inputs in computation graph that require gradients.")
    store([each.grad for each in variables], gradients, [each.request for each in variables])
    for variable in variables:
        variable.fresh = 1
    if one_pass.real_heads:
        autograd.backward(*one_pass.real_arguments(), retain_graph, train_mode)


def array_backward(
    array: Array, out_grad: Array | None = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    backward([array], [out_grad], retain_graph, train_mode)


def old_backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    """Replaces `mx.contrib.autograd.backward`."""
    backward(outputs, out_grads, retain_graph)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    one_pass, wanted = _Pass(heads, head_grads, train_mode), listed(variables)
    ours = [array for array in wanted if type(array.handle) in OURS]
    real = [array for array in wanted if type(array.handle) not in OURS]
    if create_graph and (real or any(isinstance(node, tape.Bridge) for node in one_pass.nodes)):
        raise UserError(
            "autograd.grad cannot create a graph that spans the CPU and a GPU here. Put all of its "
            "variables on the GPU."
        )
    if not all(isinstance(array.handle.node, tape.Variable) for array in ours):
        raise mx.MXNetError("Cannot differentiate with respect to an array that has no gradient.")
    if not {array.handle.node for array in ours} <= set(one_pass.nodes):
        raise mx.MXNetError("Cannot differentiate with respect to a variable that is unreachable.")
    retain = create_graph if retain_graph is None else retain_graph
    found = one_pass.run([array.handle.node for array in ours], retain, create_graph)
    node = tape.Node(one_pass.sources) if create_graph else None
    results = {id(a): _gradient_array(a, each, node) for a, each in zip(ours, found, strict=True)}
    if real:
        real_heads, seeds = one_pass.real_arguments()
        gradients = autograd.grad(real_heads, real, seeds, retain, False, train_mode)
        results |= dict(zip(map(id, real), gradients, strict=True))
    return [results[id(array)] for array in wanted]  # MXNet returns a list even for one variable


def _gradient_array(variable: Array, gradient: Tensor | None, node: tape.Node | None) -> Array:
    place = variable.handle.place
    gradient = torch.zeros_like(variable.handle.taped) if gradient is None else gradient.to_dense()
    own = gradient.to(place.device, copies.torch_type(variable.dtype)).clone(
        memory_format=torch.contiguous_format
    )
    return tape.new_array(
        own, place, mx.nd.NDArray if is_sparse(variable) else type(variable), node
    )


class _UserFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Any, place: devices.Place, outputs: Any, *xs: Any) -> Any:
        context.function, context.place, context.training = function, place, autograd.is_training()
        context.inputs = [x if x is None else (x.device, x.dtype) for x in xs]
        return tuple(copies.tensor_of(output, place.device).data for output in outputs)

    @staticmethod
    def backward(context: Any, *heads: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise UserError("As in MXNet, autograd.Function has no second-order gradients.")
        arrays = [wrap(Handle(head.contiguous(), context.place), writable=False) for head in heads]
        with autograd.pause(context.training), torch.enable_grad():
            gradients = listed(context.function.backward(*arrays))
        assert len(gradients) == len(context.inputs), "backward must return one gradient per input"
        queue.flush()
        pairs = zip(gradients, context.inputs, strict=True)
        return (None,) * 3 + tuple(x and copies.tensor_of(g, x[0]).to(x[1]) for g, x in pairs)


def call_function(function: Any, *inputs: Array) -> Any:
    """`autograd.Function.__call__`, while recording."""
    with autograd.pause(autograd.is_training()):
        returned = function(*inputs)
    queue.flush()
    place = next(array.handle.place for array in inputs if type(array.handle) in OURS)
    outputs, (carriers, nodes) = listed(returned), tape.carriers_of(inputs, place)
    tape.check_writable(outputs, inputs, bool(nodes))
    if nodes:
        results, node = _UserFunction.apply(function, place, outputs, *carriers), tape.Node(nodes)
        for output, result in zip(outputs, results, strict=True):
            tape.put_on_tape(output, node, result)
    return returned

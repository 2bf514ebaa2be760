"""Runs an operator or a graph in real MXNet on the CPU, forward and backward."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, devices, tape
from mxtrain.gpu.handles import Array, is_sparse
from mxtrain.runtime.mxnet_import import mx

Call = Callable[[list[Array]], Sequence[Array]]
"""A function from real arrays to real arrays."""
Operand = Any
"""A tensor, or an array that is real already."""

_TYPES_DISAGREE = re.compile("Incompatible attr|uniform type|Type inconsistent|same (data ?)?type")


def run_on_host(
    call: Call,
    operands: Sequence[Operand],
    carriers: Sequence[Tensor | None],
    device: torch.device,
    *,
    training: bool,
    gradient_stypes: Mapping[int, str] | None = None,
    carries_integers: bool = False,
) -> list[tuple[Operand, Tensor | None]]:
    """Run `call` in MXNet. Returns each result, with the tensor that carries its gradient.

    Results are on `device` unless they are sparse. `carriers` receive the operands' gradients, and
    changes that the call makes to its operands are copied back. An integer result's carrier is a
    placeholder with `carries_integers`, and otherwise the result itself.
    """
    wanted = [n for n, each in enumerate(carriers) if each is not None and each.requires_grad]
    run = _Run(call, operands, wanted, gradient_stypes or {}, device, training)
    if not wanted:
        return [(result, None) for result in run.results]
    taped = _OnHost.apply(run, carries_integers, *[carriers[n] for n in wanted])
    return list(zip(run.results, taped, strict=True))


class _Run:
    """One forward pass, recorded on MXNet's own tape."""

    def __init__(
        self,
        call: Call,
        operands: Sequence[Operand],
        wanted: Sequence[int],
        gradient_stypes: Mapping[int, str],
        device: torch.device,
        training: bool,
    ) -> None:
        self.call, self.device, self.training = call, device, training
        self.operands, self.wanted, self._gradient_stypes = operands, wanted, gradient_stypes
        try:
            self._forward(widen=False)
        except mx.MXNetError as error:
            has_halves = any(each.dtype is torch.float16 for each in operands)
            if not has_halves or _TYPES_DISAGREE.search(str(error)):
                raise
            self._forward(widen=True)  # many operators have float16 kernels only for a GPU
        self._copy_changes_back()

    def _forward(self, *, widen: bool) -> None:
        self._sent: dict[int, tuple[Tensor, Tensor, Array]] = {}
        """For each distinct tensor: the tensor, the values that were sent, and the real array."""
        with mx.Context(copies.CPU), mx.autograd.pause(self.training):
            self._arrays = [self._send(each, widen) for each in self.operands]
            for n in self.wanted:
                self._arrays[n] = array = copies.alias(self._arrays[n])
                zeros = _zeros_like(array, self._gradient_stypes.get(n, "default"))
                mx.autograd.mark_variables(array, zeros)
            with mx.autograd._RecordingStateScope(bool(self.wanted), self.training):
                self._outputs = self.call(self._arrays)
            for array in (*self._outputs, *self._arrays):
                array.wait_to_read()  # raises the kernel's errors
        self.results = [
            copies.alias(each) if is_sparse(each) else copies.from_real(each, self.device)
            for each in self._outputs
        ]
        if widen:
            self.results = [x.half() if x.dtype is torch.float32 else x for x in self.results]

    def _send(self, operand: Operand, widen: bool) -> Array:
        if not isinstance(operand, Tensor):
            return copies.alias(operand)
        if id(operand) not in self._sent:  # an update's output is its first input
            dtype = torch.float32 if widen and operand.dtype == torch.float16 else operand.dtype
            values = operand.detach().to(devices.HOST, dtype, copy=True)
            self._sent[id(operand)] = operand, values, copies.to_real(values)
        return self._sent[id(operand)][2]

    def _copy_changes_back(self) -> None:
        """Copy back changed operands, such as running statistics, which backward may update too."""
        for tensor, sent, array in self._sent.values():
            now = copies.from_real(array)
            if now.numpy().tobytes() != sent.numpy().tobytes():
                sent.copy_(now)
                tensor.data.copy_(now)

    def carriers(self, of_integers: bool) -> tuple[Tensor, ...]:
        return tuple(
            tape.placeholder(x.shape, _type_of(x))
            if is_sparse(x) or (of_integers and is_integer(x))
            else x.data
            for x in self.results
        )

    def backward(self, heads: Sequence[Tensor | None]) -> list[Tensor]:
        outputs, seeds = zip(
            *[
                (output, copies.to_real(head.to_dense().to(_type_of(output))))
                for output, head in zip(self._outputs, heads, strict=True)
                if head is not None
            ],
            strict=True,
        )
        with mx.Context(copies.CPU), mx.autograd.pause(self.training):
            mx.autograd.backward(outputs, seeds, retain_graph=True, train_mode=self.training)
        gradients = [_as_gradient(self._arrays[n].grad) for n in self.wanted]
        self._copy_changes_back()
        return gradients

    def recorded_backward(
        self, carriers: Sequence[Tensor], heads: Sequence[Tensor | None]
    ) -> list[Tensor]:
        """A differentiable backward pass: it reruns both passes as one more call on the host."""
        count, used = len(self.operands), [n for n, head in enumerate(heads) if head is not None]

        def both_passes(arrays: list[Array]) -> Sequence[Array]:
            outputs, variables = self.call(arrays[:count]), [arrays[n] for n in self.wanted]
            chosen = [outputs[n] for n in used]
            return mx.autograd.grad(chosen, variables, arrays[count:], True, True, self.training)

        seeds, by_index = [heads[n] for n in used], dict(zip(self.wanted, carriers, strict=True))
        operands = [each.clone() if isinstance(each, Tensor) else each for each in self.operands]
        inputs = [*map(by_index.get, range(count)), *seeds]
        results = run_on_host(
            both_passes, [*operands, *seeds], inputs, self.device, training=self.training
        )
        return [carrier for _, carrier in results]


def is_integer(x: Tensor) -> bool:
    return not x.is_floating_point() and x.dtype is not torch.bool


def _type_of(operand: Operand) -> torch.dtype:
    return operand.dtype if isinstance(operand, Tensor) else copies.torch_type(operand.dtype)


def _zeros_like(array: Array, stype: str) -> Array:
    if stype != "default":
        return mx.nd.sparse.zeros(stype, array.shape, dtype=array.dtype)
    return copies.to_real(torch.zeros(array.shape, dtype=_type_of(array), device=devices.HOST))


def _as_gradient(array: Array) -> Tensor:
    if array.stype != "row_sparse":
        return copies.from_real(array)
    rows = torch.from_numpy(array.indices.asnumpy())
    values = torch.from_numpy(array.data.asnumpy()).reshape(len(rows), *array.shape[1:])
    return torch.sparse_coo_tensor(rows[None], values, array.shape, check_invariants=False)


class _OnHost(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: _Run, integers: bool, *carriers: Tensor) -> tuple[Tensor, ...]:
        context.run = run
        context.set_materialize_grads(False)
        context.save_for_backward(*carriers)
        return run.carriers(integers)

    @staticmethod
    def backward(context: Any, *heads: Tensor | None) -> tuple[Tensor | None, ...]:
        carriers = context.saved_tensors
        if all(head is None for head in heads):
            return (None,) * (2 + len(carriers))
        if torch.is_grad_enabled():
            gradients = context.run.recorded_backward(carriers, heads)
        else:
            gradients = context.run.backward(heads)
        # Only a leaf variable is sure to accept a sparse gradient.
        pairs = zip(gradients, carriers, strict=True)
        return (
            None,
            None,
            *[(g if x.is_leaf else g.to_dense()).to(x.device, x.dtype) for g, x in pairs],
        )

"""One call of an operator or a graph: its inputs, outputs, device and autograd recording."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from mxtrain.gpu import copies, devices, fallback, queue, tape
from mxtrain.gpu.handles import OURS, Array, is_held, is_sparse, label, listed
from mxtrain.runtime.mxnet_import import mx


class Call:
    def __init__(self, inputs: Sequence[Array], out: Any, kind: Any, context: str = "") -> None:
        """The call runs on the first GPU array's device, or else on `context`, such as `gpu(1)`."""
        queue.flush()
        self.inputs, self.outs, self._kind = inputs, listed(out), kind
        self.place = _place_of([*inputs, *self.outs]) or devices.place_at("gpu", int(context[4:-1]))
        self.recording, self.training = mx.autograd.is_recording(), mx.autograd.is_training()
        self.carriers: list[Tensor | None] | None = None
        self.nodes: list[tape.Node] = []
        if self.recording:
            self.carriers, self.nodes = tape.carriers_of(inputs, self.place)
            tape.check_writable(self.outs, inputs, bool(self.nodes))
        self.reason_for_host: str | None = None
        if any(map(is_sparse, [*inputs, *self.outs])):
            self.reason_for_host = "sparse arrays are not supported on PyTorch"
        elif self.nodes and any(map(tape.has_integer_gradient, inputs)):
            self.reason_for_host = "PyTorch does not support integer gradients"

    def tensors(self) -> list[Tensor]:
        return tape.tensors_of(self.inputs, self.place, self.carriers)

    def fits(self, results: Sequence[Tensor]) -> bool:
        """Whether the `out` arrays match the shapes and types of `results`."""
        return not self.outs or [
            (out.shape, copies.torch_type(out.dtype)) for out in self.outs
        ] == [(x.shape, x.dtype) for x in results]

    def deliver(self, results: Sequence[Tensor], losses: Sequence[Tensor] = ()) -> list[Array]:
        """Return `results` as arrays. They must not share memory, unless `out` was given."""
        node = tape.Node(self.nodes, losses, self.training) if self.nodes else None
        if not self.outs:
            return [tape.new_array(x, self.place, self._kind, node) for x in results]
        for out, x in zip(self.outs, results, strict=True):
            copies.write(out, x)
            if node:
                tape.put_on_tape(out, node, x)
        return self.outs

    def on_host(self, call: Any, *, is_loss: bool = False) -> list[Array]:
        """Run `call` in MXNet on the CPU. It gets real arrays, and `out` as a list or None."""
        count, device = len(self.inputs), self.place.device
        if self.outs and not self.nodes:  # some operators read their `out`, or its shape
            operands = [*map(_operand, [*self.inputs, *self.outs])]

            def writing(arrays: list[Array]) -> Sequence[Array]:
                call(arrays[:count], arrays[count:])
                return ()

            fallback.run_on_host(writing, operands, (), device, training=self.training)
            return self.outs
        results = fallback.run_on_host(
            lambda arrays: call(arrays, None),
            [*map(_operand, self.inputs)],
            self.carriers or (),
            device,
            training=self.training,
            gradient_stypes=dict(enumerate(map(_gradient_stype, self.inputs))),
            carries_integers=True,
        )
        losses = [carrier for _, carrier in results if is_loss and carrier is not None]
        node, arrays = tape.Node(self.nodes, losses) if self.nodes else None, []
        for index, (value, carrier) in enumerate(results):
            if is_sparse(value):
                array = label(value, self.place)
            else:
                array = tape.new_array(value, self.place, self._kind, None)
            if self.outs:
                with mx.autograd.pause():
                    array = array.copyto(self.outs[index])
            if node:
                tape.put_on_tape(array, node, carrier)
            arrays.append(array)
        return arrays


def _place_of(arrays: Sequence[Array]) -> devices.Place | None:
    found = None
    for array in arrays:
        if type(array.handle) in OURS:
            found = array.handle.place
            if found.type_name == "gpu":
                break
    return found


def _operand(array: Array) -> fallback.Operand:
    return array.handle.tensor if is_held(array) else array


def _gradient_stype(array: Array) -> str:
    variable = tape.node_of(array)
    return variable.grad.stype if isinstance(variable, tape.Variable) else "default"

"""A bound symbol on a gpu context."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from mxtrain.gpu import copies, devices, gradients, queue, tape, usage
from mxtrain.gpu.arrays import zeros
from mxtrain.gpu.graphs import Graph, moved_indices
from mxtrain.gpu.handles import Array, NDArray, is_sparse, listed
from mxtrain.gpu.host_twin import HostTwin
from mxtrain.runtime.mxnet_import import mx

Shape = tuple[int, ...]


class Executor(mx.executor.Executor):
    def __init__(
        self,
        symbol: Any,
        context: Any,
        arguments: list[Array],
        grads: list[Array | None] | None,
        requests: list[str],
        aux_states: list[Array],
        graph: Graph | None = None,
    ) -> None:
        self._symbol, self._ctx, self._grad_req = symbol.__copy__(), context, requests
        self.arg_arrays, self.grad_arrays, self.aux_arrays = arguments, grads, aux_states
        self._arg_dict = self._grad_dict = self._aux_dict = self._output_dict = None
        self._monitor_callback: Any = None
        self._monitor_all, self._group2ctx = False, None
        self._graph, self._place = graph or Graph(symbol), devices.place_of(context)

        # By position, since two variables may have one name.
        is_aux = set(symbol.list_auxiliary_states())
        order = [name in is_aux for name in symbol.list_inputs()]
        pending = iter(arguments), iter(aux_states)
        self._inputs = [next(pending[each]) for each in order]
        indices = [index for index, each in enumerate(order) if not each]
        trainable = [
            (index, grad, request)
            for index, grad, request in zip(indices, grads or (), requests, strict=False)
            if grad is not None and request != "null"
        ]
        self._trainable = trainable
        self._moved = moved_indices(self._inputs, self._place)
        self._fixed = set(range(len(self._inputs))) - self._moved
        self._tape: tuple[list[Tensor], list[Tensor], list[Tensor]] | None = None
        self._training, self._random_state = False, None
        self._is_replayed = self._has_gone_back = False

        self._twin: HostTwin | None = None
        self._reason_for_host = self._graph.reason_for_host
        if any(map(is_sparse, [*self._inputs, *(grad for _, grad, _ in trainable)])):
            self._reason_for_host = "sparse arrays are not supported on PyTorch"
        if self._reason_for_host:
            self.outputs = [copies.on_place(x, self._place) for x in self._host_twin().real.outputs]
        else:
            self.outputs = self._new_outputs()

    def __del__(self) -> None:
        """There is no C handle to free."""

    def _new_outputs(self) -> list[Array]:
        given = dict(zip(self._symbol.list_inputs(), self._inputs, strict=True))
        with warnings.catch_warnings(action="ignore"):
            shapes = self._symbol._infer_shape_impl(True, **{n: x.shape for n, x in given.items()})[
                1
            ]
            types = self._symbol._infer_type_impl(True, **{n: x.dtype for n, x in given.items()})[1]
        # A shape that depends on the values is known only after a forward pass.
        shapes = [
            shape if shape is not None and min(shape, default=0) >= 0 else (1,) for shape in shapes
        ]
        return [zeros(s, self._ctx, t or np.float32) for s, t in zip(shapes, types, strict=True)]

    def _host_twin(self) -> HostTwin:
        self._twin = self._twin or HostTwin(self, self._place.device)
        return self._twin

    @functools.cached_property
    def _differentiates_integers(self) -> bool:
        """Whether integer gradients must be computed. Plain indices get zeros, as in MXNet."""
        if all(np.dtype(grad.dtype).kind == "f" for _, grad, _ in self._trainable):
            return False
        casts = any(
            node["op"] == "Cast" or node["op"].startswith("_np") for node in self._graph.nodes
        )
        return casts or any(np.dtype(output.dtype).kind != "f" for output in self.outputs)

    def _host_reason(self, training: bool) -> str | None:
        if training and self._differentiates_integers:
            return "PyTorch does not support integer gradients; set grad_req='null' for such inputs"
        return self._reason_for_host

    def forward(self, is_train: bool = False, **inputs: Any) -> list[Array]:
        for name, array in inputs.items():
            if not isinstance(array, NDArray | np.ndarray):
                raise ValueError("only accept keyword argument of NDArrays and numpy.ndarray")
            if name not in self.arg_dict:
                raise TypeError(f"Unknown argument {name}")
            if (needed := self.arg_dict[name].shape) != array.shape:
                raise ValueError(
                    f"Shape not match! Argument {name}, need: {needed}, received: {array.shape}"
                )
            self.arg_dict[name][:] = array
        queue.flush()
        self._training, self._tape = bool(is_train), None
        self._is_replayed = self._has_gone_back = False
        if reason := self._host_reason(self._training):
            results = self._host_twin().forward(self._training)
            usage.count_fallback("A whole bound symbol", reason)
        else:
            results = self._forward()
        for index, (output, result) in enumerate(zip(self.outputs, results, strict=True)):
            if is_sparse(result):
                self.outputs[index] = copies.on_place(copies.alias(result), self._place)
            elif (output.shape, output.handle.tensor.dtype) == (result.shape, result.dtype):
                copies.write(output, result)
            else:
                output.handle.tensor = result.detach()
        return self.outputs

    def _tensors(self, *, taped: bool) -> list[Tensor]:
        tensors = tape.tensors_of(self._inputs, self._place)
        if taped:
            tensors = [x.data for x in tensors]
            for index, _, _ in self._trainable:
                tensors[index].requires_grad_(tensors[index].is_floating_point())
        return tensors

    def _forward(self) -> list[Tensor]:
        # A fallback may draw random numbers or keep state, so its forward pass is never repeated.
        taped = bool(self._trainable) and (self._training or self._graph.has_fallbacks)
        inputs, device = self._tensors(taped=taped), self._place.device
        self._random_state = devices.random_state(device) if self._trainable else None
        outputs, losses, changed = self._graph.run(inputs, self._fixed, device, self._training)
        for index in (
            self._moved if self._graph.has_fallbacks else self._moved.intersection(changed)
        ):
            copies.write(self._inputs[index], inputs[index])
        self._tape = (inputs, outputs, losses) if taped else None
        self._is_replayed = taped and self._graph.has_replayed
        return outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        if isinstance(out_grads, dict):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        heads = listed(out_grads)
        if not all(isinstance(head, NDArray) for head in heads):
            raise TypeError("inputs must be NDArray")
        queue.flush()
        if self._host_reason(training=True) or not all(map(_is_gradient_of, heads, self.outputs)):
            if not self._host_reason(self._training):
                self._host_twin().forward(self._training)
                usage.count_fallback(
                    "A whole backward pass",
                    "its gradients are integers or do not match the outputs",
                )
            self._host_twin().backward(heads, is_train)
        elif self._trainable:
            self._backward(heads)

    def _backward(self, heads: Sequence[Array]) -> None:
        if self._has_gone_back:  # a replay supports only one backward pass
            self._graph.may_replay = False
            if not self._tape:
                usage.warn_once(
                    "A second backward pass had to rerun the forward pass, with the current "
                    "weights. From now on this executor keeps its activations, which is slower."
                )
        inputs, outputs, losses = self._tape or self._forward_again()
        retain = not self._is_replayed
        self._tape = (inputs, outputs, losses) if retain else None
        self._is_replayed, self._has_gone_back = False, True
        seeds = [
            gradients.seed_for(output, copies.tensor_of(head, self._place.device))
            for output, head in zip(outputs, heads, strict=False)
        ]
        pairs = list(zip(outputs, [*seeds, *[None] * len(outputs)], strict=False))
        wanted = [index for index, _, _ in self._trainable if inputs[index].requires_grad]
        found = gradients.differentiate(pairs, losses, [inputs[n] for n in wanted], retain=retain)
        indices, targets, requests = zip(*self._trainable, strict=True)
        gradients.store(
            targets, [*map(dict(zip(wanted, found, strict=True)).get, indices)], requests
        )

    def _forward_again(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Repeat the forward pass with the same random numbers, without updating statistics.

        This is needed after a prediction or a backward pass.
        """
        inputs = self._tensors(taped=True)
        program = self._graph.program(inputs, self._training)
        with devices.drawing_from(self._place.device, self._random_state):
            results = program.run_whole(inputs)
        count = len(program.outputs)
        return inputs, results[:count], results[count : count + len(program.losses)]

    def set_monitor_callback(self, callback: Any, monitor_all: bool = False) -> None:
        self._monitor_callback, self._monitor_all = callback, monitor_all
        self._reason_for_host = "a monitor needs MXNet's own operators"
        self._host_twin().real.set_monitor_callback(callback, monitor_all)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **given: Any
    ) -> "Executor":
        given = {name: shape for name, shape in given.items() if isinstance(shape, tuple)}
        shapes, aux_shapes = infer_shapes(self._symbol, given)

        def fitted(name: str, array: Array | None, shape: Shape) -> Array | None:
            if array is None or array.shape == shape:
                return array
            if name not in given and not partial_shaping:
                raise mx.MXNetError(
                    f"The shape of {name} would change, and its values would be lost. To allow "
                    "this, set partial_shaping=True."
                )
            if math.prod(shape) > array.size and not allow_up_sizing:
                raise mx.MXNetError(
                    f"{name} would grow. To reallocate it, set allow_up_sizing=True."
                )
            view = within(array, shape, array.dtype)
            return zeros(shape, array.context, array.dtype, array.stype) if view is None else view

        names, aux_names = self._symbol.list_arguments(), self._symbol.list_auxiliary_states()
        arguments = list(map(fitted, names, self.arg_arrays, shapes))
        grads = list(map(fitted, names, self.grad_arrays or [None] * len(names), shapes))
        aux_states = list(map(fitted, aux_names, self.aux_arrays, aux_shapes))
        new = Executor(
            self._symbol, self._ctx, arguments, grads, self._grad_req, aux_states, self._graph
        )
        if self._monitor_callback:
            new.set_monitor_callback(self._monitor_callback, self._monitor_all)
        return new

    def debug_str(self) -> str:
        memory = "Total 0 MB allocated\nTotal 0 TempSpace resource requested\n"  # Module reads it
        return self._symbol.debug_str() + memory

    def get_optimized_symbol(self) -> Any:
        return self._symbol.__copy__()


def _is_gradient_of(head: Array, output: Array) -> bool:
    return head.size == output.size and np.dtype(output.dtype).kind == "f"


def within(array: Array, shape: Shape, dtype: Any) -> Array | None:
    """A view of `array` with this shape, or None if it does not fit."""
    if is_sparse(array) or array.dtype != dtype or array.size < math.prod(shape):
        return None
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def infer_shapes(symbol: Any, given: Mapping[str, Shape]) -> tuple[list[Shape], list[Shape]]:
    """The shapes of the arguments, and of the auxiliary states."""
    known = {name: given[name] for name in symbol.list_inputs() if name in given}
    shapes, _, aux_shapes = symbol._infer_shape_impl(True, **known)
    least = 0 if mx.is_np_shape() else 1
    for name, shape in zip(symbol.list_arguments(), shapes, strict=True):
        if shape is None or min(shape, default=0) < least:
            raise mx.MXNetError(f"The shape of {name} cannot be inferred. Pass it explicitly.")
    return shapes, aux_shapes

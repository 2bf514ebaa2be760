"""A symbol on a gpu context, for hybridized blocks and executors alike."""

import dataclasses
import functools
import json
import threading
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu import copies, fallback, replays, usage
from mxtrain.gpu.calls import Call
from mxtrain.gpu.handles import Array, NDArray, is_held, is_sparse, listed
from mxtrain.gpu.operators import Operator, owned
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.fusion import Node
from mxtrain.torchops.kernel import Kernel
from mxtrain.torchops.lone_nodes import lone_graph
from mxtrain.torchops.operators import OPERATORS
from mxtrain.torchops.program import Program
from mxtrain.torchops.unsized import is_unsized

CALLS_BEFORE_REPLAY = 2
_MOST_PLANS, _MOST_REPLAYS = 512, 16
_MAKE_SPARSE = ("cast_storage", "_sparse_retain", "_contrib_SparseEmbedding")


@dataclasses.dataclass
class _Plan:
    """How the graph runs on one set of shapes, types and addresses."""

    text: str
    """The symbol, with the sizes of its constants filled in."""
    calls: int = 0
    """The number of calls that needed no fallback. The first call verifies every translation."""
    replay: replays.Replay | None = None


class Graph:
    def __init__(self, symbol: Any, *, keeps_state: bool = True) -> None:
        """With `keeps_state`, a CustomOp is created once, as in an executor, not on each call."""
        self._symbol, self._keeps_state = symbol, keeps_state
        self._lone_nodes: dict[str, fallback.Call] = {}
        self._text = symbol.tojson(remove_amp_cast=False)
        self.nodes: list[Node] = json.loads(self._text)["nodes"]
        self._unsized = [index for index, node in enumerate(self.nodes) if is_unsized(node)]
        self._plans: dict[Any, _Plan] = {}
        self._checked = functools.lru_cache(_MOST_PLANS)(self._checked_program)
        self._plain = functools.lru_cache(_MOST_PLANS)(
            lambda text, training: Program(text, training=training)
        )
        self._local = threading.local()
        self.may_replay, self.has_replayed = True, False
        """`has_replayed` refers to the last call."""
        self.reason_for_host = next(filter(None, map(_reason_for_host, self.nodes)), None)
        """Why MXNet must run the whole graph on the CPU, or None."""
        self.has_fallbacks = any(node["op"] not in (*OPERATORS, "null") for node in self.nodes)

    def program(self, inputs: Sequence[Tensor], training: bool) -> Program:
        return self._checked(self._sized(inputs), training)

    def run(
        self, inputs: Sequence[Tensor], fixed: Collection[int], device: torch.device, training: bool
    ) -> tuple[list[Tensor], list[Tensor], list[int]]:
        """Run the graph. Returns the outputs, the losses and the indices of any changed inputs.

        The `fixed` inputs keep their address from call to call.
        """
        key = (
            training,
            device,
            mx.is_np_shape(),
            *[
                (x.shape, x.dtype, x.requires_grad, n in fixed and x.data_ptr())
                for n, x in enumerate(inputs)
            ],
        )
        plan = self._plans.get(key) or self._new_plan(key, inputs)
        program = (self._plain if plan.calls else self._checked)(plan.text, training)
        changed = program.indices_of([*program.changed, *program.filled_with_ones])
        # A CUDA graph has one set of buffers, so only the main thread replays it.
        is_main = threading.current_thread() is threading.main_thread()
        if plan.replay and plan.replay.is_spent:
            self.may_replay = False
        if not self.may_replay:
            plan.replay = None
        elif (
            is_main
            and plan.calls == CALLS_BEFORE_REPLAY
            and inputs
            and all(n in fixed for n in changed)
        ):
            count = sum(each.replay is not None for each in self._plans.values())
            if count < _MOST_REPLAYS and replays.can_replay(program, device):
                plan.replay = replays.Replay(program, inputs, fixed, device)
        self._local.fell_back = False
        self.has_replayed = bool(is_main and plan.replay and plan.replay.claim() is None)
        if self.has_replayed and plan.replay:
            results = plan.replay(inputs)
        else:
            results = program.run_whole(inputs or [torch.empty(0, device=device)])
            results = replays.apply_changes(program, inputs, results)
        if plan.calls:
            usage.count_translated(program.size)
        plan.calls += not self._local.fell_back
        count = len(program.outputs)
        return owned(results[:count], inputs), list(results[count:]), changed

    def _new_plan(self, key: Any, inputs: Sequence[Tensor]) -> _Plan:
        if len(self._plans) >= _MOST_PLANS:
            self._plans = {key: plan for key, plan in self._plans.items() if plan.replay}
        return self._plans.setdefault(key, _Plan(self._sized(inputs)))

    def _sized(self, inputs: Sequence[Tensor]) -> str:
        """The symbol's JSON with constants' unknown (0) sizes inferred, as in an RNN's state."""
        if not self._unsized:
            return self._text
        graph = json.loads(self._text)
        heads = [*graph["heads"], *([index, 0, 0] for index in self._unsized)]
        given = dict(zip(self._symbol.list_inputs(), (tuple(x.shape) for x in inputs), strict=True))
        with warnings.catch_warnings(action="ignore"):
            shapes = mx.sym.load_json(json.dumps(graph | {"heads": heads})).infer_shape_partial(
                **given
            )[1]
        for index, shape in zip(self._unsized, shapes[len(graph["heads"]) :], strict=True):
            if shape:
                graph["nodes"][index].setdefault("attrs", {})["shape"] = str(shape)
        return json.dumps(graph)

    def _checked_program(self, text: str, training: bool) -> Program:
        return Program(
            text, training=training, kernel_for=lambda node: self._kernel(node, training)
        )

    def _kernel(self, node: Node, training: bool) -> Kernel:
        """A kernel that runs the translation where it is valid, and otherwise MXNet's operator."""
        attributes = {k: v for k, v in node.get("attrs", {}).items() if not k.startswith("__")}
        operator = Operator(node["op"], attributes, training)
        known = operator.kernel or Kernel(lambda: None, is_loss=operator.is_loss)
        call: fallback.Call = operator.on_host
        if "subgraphs" in node or (node["op"] == "Custom" and self._keeps_state):
            call = self._lone_nodes.setdefault(json.dumps(node), _node_by_itself(node))

        def run(*given: Tensor) -> Sequence[Tensor]:
            inputs, device = given if node["inputs"] else (), given[0].device
            if results := operator.translated(inputs, device):
                return results
            self._local.fell_back = True
            found = fallback.run_on_host(call, inputs, inputs, device, training=training)
            operator.count_fallback()
            outputs = [
                copies.from_real(value, device)
                if is_sparse(value)
                else value
                if taped is None
                else taped
                for value, taped in found
            ]
            return *outputs, *(inputs[index] for index in known.changes)

        return dataclasses.replace(known, run=run, channels_last=False)


def _reason_for_host(node: Node) -> str | None:
    a = Attributes(node.get("attrs", {}), training=False)
    if node["op"] in _MAKE_SPARSE or "forward_stype" in a:
        return "sparse arrays are not supported on PyTorch"
    if node["op"] == "_zeros_without_dtype" or a.flag("infer_range"):
        return f"the result of its {node['op']} depends on the rest of the graph"
    return None


def _node_by_itself(node: Node) -> fallback.Call:
    """Run a node as its own graph: imperative calls have no control flow or CustomOp state."""
    attributes = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", int(mx.is_np_shape())]}
    inner = mx.sym.load_json(json.dumps(lone_graph(node, 1, attributes))).get_internals()
    flags = [("static_alloc", True), ("static_shape", True)] if node["op"] == "Custom" else []
    cached = mx.nd.CachedOp(mx.sym.Group(list(inner)[len(node["inputs"]) :]), flags)
    return lambda arrays: listed(cached(*arrays))


def call_cached_op(cached: Any, *inputs: Array, out: Any = None) -> Any:
    """`CachedOp.__call__`, which runs a hybridized block."""
    graph = cached.graph = cached.graph or Graph(cached.symbol, keeps_state=cached.is_static)
    call = Call(inputs, out, mx.np.ndarray if cached.is_np_sym else NDArray)
    reason = call.reason_for_host or graph.reason_for_host
    if cached._monitor_callback:
        reason = "register_op_hook needs MXNet's own operators"
    if reason or len(inputs) != cached.input_count:
        arrays = call.on_host(lambda real, out: listed(cached(*real, out=out)))
        usage.count_fallback("A whole hybridized block", str(reason))
    else:
        tensors = call.tensors()
        moved = moved_indices(inputs, call.place)
        outputs, losses, changed = graph.run(
            tensors, cached.fixed - moved, call.place.device, call.training
        )
        for index in moved.intersection(changed):
            copies.write(inputs[index], tensors[index])
        if not call.fits(outputs):
            raise mx.MXNetError("The arrays given as out do not match the graph's outputs.")
        arrays = call.deliver(outputs, losses)
    return out if out is not None else arrays[0] if len(arrays) == 1 else arrays


def moved_indices(arrays: Sequence[Array], place: Any) -> set[int]:
    """The indices of the arrays that must be copied to `place` for a call."""
    return {
        n for n, array in enumerate(arrays) if not is_held(array) or array.handle.place is not place
    }

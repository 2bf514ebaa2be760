"""An MXNet symbol as a pure function of PyTorch tensors."""

import bisect
import collections
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mxtrain.job.errors import UserError, some_of
from mxtrain.torchops.attributes import Untranslatable
from mxtrain.torchops.fusion import Node, fuse_attention
from mxtrain.torchops.kernel import Kernel
from mxtrain.torchops.lone_nodes import HostRunner, host_kernel
from mxtrain.torchops.operators import translate
from mxtrain.torchops.unsized import is_unsized, with_one_row_states


@dataclass(frozen=True)
class _Call:
    kernel: Kernel
    sources: tuple[int, ...]
    results: tuple[tuple[int, int], ...]
    """For each result that is used, its index among the kernel's results and its value id."""
    dtype: torch.dtype | None
    """The type that floating-point inputs are cast to."""
    spent: tuple[int, ...] = ()
    """The sources that can be freed after this call."""


@dataclass(frozen=True)
class Segment:
    """Consecutive operators of a program, with their own backward pass."""

    calls: tuple[_Call, ...]
    reads: tuple[int, ...]
    """The ids of the values that the segment reads from variables and from earlier segments."""
    writes: tuple[int, ...]
    """The ids of the values that outlive the segment."""
    differentiated: frozenset[int]
    """The `writes` that can lead to the loss."""
    weights: tuple[str, ...]
    """The weights that no earlier segment reads. This segment's backward pass finishes them."""

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = _evaluate(self.calls, dict(zip(self.reads, inputs, strict=True)))
        return [values[v] if v in self.differentiated else values[v].detach() for v in self.writes]


def _evaluate(calls: Sequence[_Call], values: dict[int, Tensor]) -> dict[int, Tensor]:
    for call in calls:
        results = call.kernel([values[source] for source in call.sources], call.dtype)
        for index, value_id in call.results:
            values[value_id] = results[index]
        for value_id in call.spent:  # or every layer's output would stay in memory
            del values[value_id]
    return values


class Program:
    """A graph's operators in order. Each value has an id, based on its node's index."""

    def __init__(
        self,
        symbol: str,
        *,
        training: bool,
        precision: torch.dtype | None = None,
        outputs: Sequence[int] | None = None,
        kernel_for: Callable[[Node], Kernel] | None = None,
        on_host: HostRunner | None = None,
    ) -> None:
        """With a `precision`, the program chooses each operator's type and fuses attention.

        Without one it runs the graph as written. `kernel_for` replaces the translations. `on_host`
        runs untranslated operators, for inference only.
        """
        graph = json.loads(symbol)
        self._nodes = nodes = graph["nodes"]
        self.outputs = tuple(outputs or map(self._id_of, graph["heads"]))
        self.inputs = [value_id for value_id, node in enumerate(nodes) if node["op"] == "null"]
        """The inputs' ids, in the order of the symbol's `list_inputs`."""
        self.variables = {nodes[value_id]["name"]: value_id for value_id in self.inputs}
        used = collections.defaultdict(set)
        for value_id in [*self.outputs, *(self._id_of(e) for n in nodes for e in n["inputs"])]:
            used[value_id % len(nodes)].add(value_id // len(nodes))

        self._calls: list[_Call] = []
        missing: dict[str, str] = {}
        refused = False
        chosen = dict(enumerate(nodes))
        if precision:
            chosen = fuse_attention(with_one_row_states(nodes), self.outputs)
        for value_id, node in chosen.items():
            if node["op"] == "null":
                continue
            try:
                if kernel_for:
                    kernel = kernel_for(node)
                else:
                    kernel = translate(node["op"], node.get("attrs", {}), training=training)
            except Untranslatable as error:
                missing.setdefault(" with ".join([node["op"], *error.args]), node["name"])
                if not on_host or is_unsized(node):  # that size depends on the whole graph
                    refused = True
                    continue
                count = max(used[value_id], default=0) + 1
                kernel = host_kernel(on_host, node, count, graph.get("attrs", {}))
            self._calls.append(self._call(kernel, value_id, node, used[value_id], precision))
        self.untranslated = [f"{what} (in {name})" for what, name in missing.items()]
        if refused:
            raise UserError(
                f"The torch engine has no translation for {some_of(self.untranslated)}. Remove "
                "that from the network, or train with engine=mxnet on a CPU or a GPU older than "
                "the H100."
            )

        self.is_random = any(call.kernel.random for call in self._calls)
        self.capturable = all(call.kernel.capturable for call in self._calls)
        self.changed = self._inputs_where(lambda kernel: kernel.changes)
        """The inputs that a pass updates: the running statistics."""
        self.filled_with_ones = self._inputs_where(lambda kernel: kernel.fills_with_ones)
        self.losses = [
            value_id
            for call in self._calls
            for index, value_id in call.results
            if call.kernel.is_loss and index >= 0
        ]
        """The results of loss heads, which emit a gradient whether or not they are outputs."""
        self._kept = {*self.outputs, *self.inputs, *self.losses}
        last_use = {source: call for call in self._calls for source in call.sources}
        self._calls = [
            replace(
                call, spent=tuple({s for s in call.sources if last_use[s] is call} - self._kept)
            )
            for call in self._calls
        ]

    @property
    def size(self) -> int:
        return len(self._calls)

    def names_of(self, ids: Sequence[int]) -> list[str]:
        return [self._nodes[value_id]["name"] for value_id in ids]

    def indices_of(self, ids: Sequence[int]) -> list[int]:
        """The positions of these values in `inputs`."""
        return [bisect.bisect_left(self.inputs, value_id) for value_id in ids]

    def run(self, arrays: Mapping[str, Tensor]) -> list[Tensor]:
        """The outputs, from the inputs by name."""
        # Several variables may have one name.
        values = _evaluate(self._calls, {v: arrays[self._nodes[v]["name"]] for v in self.inputs})
        return [values[value_id] for value_id in self.outputs]

    def run_whole(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, the losses, and the new values of the inputs that change.

        A graph that has no inputs still gets one tensor, from which it takes the device.
        """
        values = _evaluate(self._calls, dict(zip(self.inputs or [-1], inputs, strict=True)))
        return [values[value_id] for value_id in (*self.outputs, *self.losses, *self.changed)]

    def split(self, weights: Mapping[str, int], limits: Iterator[float]) -> list[Segment]:
        """Split into segments, each ending once its `weights` sizes reach the next of `limits`."""
        unread = {self.variables[name]: name for name in weights}
        runs: list[tuple[list[_Call], set[str]]] = []
        room = 0.0
        for call in self._calls:
            names = {unread.pop(source) for source in call.sources if source in unread}
            if not runs or (names and room <= 0):
                runs.append(([], set()))
                room = next(limits)
            runs[-1][0].append(call)
            runs[-1][1].update(names)
            room -= sum(weights[name] for name in names)

        segments: list[Segment] = []
        read_later = {self.outputs[0]}
        for calls, names in reversed(runs):
            reads: set[int] = set()
            made: set[int] = set()
            for call in calls:
                reads |= set(call.sources) - made
                made |= {value_id for _, value_id in call.results}
            writes = tuple(sorted(made & (read_later | self._kept)))
            own = tuple(name for name in weights if name in names)
            segment = Segment(
                tuple(calls), tuple(sorted(reads)), writes, frozenset(read_later), own
            )
            segments.insert(0, segment)
            read_later |= reads
        return segments

    def _id_of(self, edge: Sequence[int]) -> int:
        """The value id of an edge. A node's second and later outputs get ids past the last node."""
        return edge[0] + edge[1] * len(self._nodes)

    def _call(
        self,
        kernel: Kernel,
        value_id: int,
        node: Node,
        used: set[int],
        precision: torch.dtype | None,
    ) -> _Call:
        # An operator with no inputs gets one of the graph's, from which it takes the device.
        sources = tuple(map(self._id_of, node["inputs"])) or (min(self.inputs, default=-1),)
        results = [(index, self._id_of((value_id, index))) for index in sorted(used)]
        results += [(n, sources[i]) for n, i in enumerate(kernel.changes, -len(kernel.changes))]
        dtypes = {"low": precision, "float32": precision and torch.float32, "any": None}
        return _Call(kernel, sources, tuple(results), dtypes[kernel.precision])

    def _inputs_where(self, indices: Callable[[Kernel], Sequence[int]]) -> list[int]:
        ids = (call.sources[index] for call in self._calls for index in indices(call.kernel))
        return [value_id for value_id in dict.fromkeys(ids) if value_id in self.inputs]

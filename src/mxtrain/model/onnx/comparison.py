"""Compares an export in onnxruntime with MXNet, and finds the node at which they diverge."""

import bisect
import math
import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from mxtrain.model.onnx.difference import difference
from mxtrain.model.onnx.graph import Arrays, Entry, Graph
from mxtrain.model.onnx.session import RuntimeFailure, Session
from mxtrain.model.onnx.translation import Axes, Fault, Translation

TOLERANCE = 1e-3
# These can turn a rounding error into a different answer, as when two boxes' scores almost tie.
_DECISION = re.compile(
    r"argm|sort|topk|box_nms|Detection|greater|lesser|round|rint|floor|ceil|^sign"
)


class Comparison:
    """Runs a model in onnxruntime, with the inputs of its discrete operators as extra outputs.

    With `last`, the model stops at that node and outputs everything that later nodes would need.
    """

    def __init__(
        self,
        graph: Graph,
        translation: Translation,
        inputs: Mapping[str, Axes],
        last: int | None = None,
    ) -> None:
        self._graph, self._translation, self._inputs = graph, translation, inputs
        end = len(graph.nodes) if last is None else last + 1
        self._decisions = {
            (index, slot): source
            for index, node in enumerate(graph.nodes[:end])
            if _DECISION.search(node["op"])
            for slot, source in enumerate(graph.sources(index))
            if graph.nodes[source[0]]["op"] != "null"
        }
        later = [each for index in range(end, len(graph.nodes)) for each in graph.sources(index)]
        passed_on = [each for each in later if graph.nodes[each[0]]["op"] != "null"]
        entries = {*graph.outputs.values(), *self._decisions.values(), *passed_on}
        self._entries: list[Entry] = sorted(each for each in entries if each[0] < end)
        self._session: Session | None = None

    def largest_difference(self, probe: Arrays) -> float:
        """The largest difference in any output, relative to that output's largest value.

        MXNet's discrete operators get onnxruntime's inputs, which are also compared with MXNet's.
        """
        found = dict(zip(self._entries, self._run(probe), strict=True))
        replaced = {slot: found[entry] for slot, entry in self._decisions.items()}
        shapes = self._graph.shapes({name: array.shape for name, array in probe.items()})
        if any(shapes[e] and all(shapes[e]) and found[e].shape != shapes[e] for e in found):
            return math.inf
        expected = self._graph.run(probe, self._entries, replaced)
        return max(map(difference, found.values(), expected), default=0.0)

    def problem(self, probe: Arrays) -> str | None:
        try:
            return _describe(self.largest_difference(probe))
        except RuntimeFailure as failure:
            return str(failure)

    def checked_difference(self, probe: Arrays) -> float:
        """Raises a `Fault` for the first node at which onnxruntime fails or differs."""
        try:
            if (found := self.largest_difference(probe)) <= TOLERANCE:
                return found
        except RuntimeFailure:
            pass
        graph, problems = self._graph, {}

        def is_wrong(last: int) -> bool:
            problems[last] = Comparison(graph, self._translation, self._inputs, last).problem(probe)
            return bool(problems[last])

        operators = [index for index, node in enumerate(graph.nodes) if node["op"] != "null"]
        first = operators[bisect.bisect_left(operators[:-1], True, key=is_wrong)]
        raise Fault(graph.nodes[first], problems.get(first) or self.problem(probe) or "is random")

    def _run(self, probe: Arrays) -> list[NDArray[Any]]:
        if self._entries and not self._session:
            outputs = {f"[compared]{entry}": (entry, None) for entry in self._entries}
            model = self._translation.model(self._inputs, outputs)
            self._session = Session(model.SerializeToString())
        return self._session.run(probe) if self._session else []


def _describe(error: float) -> str | None:
    if error <= TOLERANCE:
        return None
    amount = f"off by {error:.2g}" if math.isfinite(error) else "a different shape, or NaN"
    return f"gives different results in onnxruntime than in MXNet ({amount})"

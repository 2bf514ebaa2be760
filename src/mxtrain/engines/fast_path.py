"""Finds the fastest way to run a trained model on a CPU that matches plain MXNet's outputs."""

import functools
import importlib.util
import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays, Engine, Graph, Input, OutputFuture, Shortcut
from mxtrain.job.errors import first_line
from mxtrain.job.logs import log
from mxtrain.model.card import ModelCard
from mxtrain.model.onnx.difference import difference
from mxtrain.model.onnx.graph import Graph as ModelGraph
from mxtrain.model.onnx.probes import draw
from mxtrain.runtime.memory import half_the_memory
from mxtrain.runtime.mxnet_import import mx

Predictor = Callable[[Arrays], OutputFuture]

TOLERANCE = 1e-4
_NEGLIGIBLE = 1e-6
# The cost of building and checking a shortcut, as the amount of work that it takes to break even.
# These count work rather than seconds, so that a job takes the same path every time.
_LEAST_SAMPLES = 32
_LEAST_MULTIPLICATIONS = 3e10
_MULTIPLICATIONS_PER_WEIGHT = 5e3

_CACHED_VALUES = 1 << 20
"""Limits ONNX Runtime's batch size, so that each layer's output fits in the CPU cache."""
_COPIES_OF_WEIGHTS = 4
_LAYERS = ("Convolution", "Deconvolution", "FullyConnected")
_SQUASHING = re.compile("softmax|sigmoid|logistic|tanh", re.IGNORECASE)


class _Unsuitable(Exception):
    """A shortcut cannot be used. The message says why."""


class FastPath:
    """Starts on the plain engine, and switches to a shortcut once there is enough work to gain.

    Each output of the graph must have one row per sample, at any batch size.
    """

    def __init__(
        self,
        engine: Engine,
        symbol: str,
        weights: Arrays,
        card: ModelCard,
        *,
        in_bulk: bool = False,
    ) -> None:
        """`card` fixes each input's shape. `in_bulk` promises at least one sample per thread."""
        self._in_bulk = in_bulk
        self._engine, self._symbol, self._weights, self._card = engine, symbol, weights, card
        self._samples, self._is_settled = 0, not engine.shortcuts
        self._predictor: Callable[[int], Predictor] | None = None
        self.shortcut: Shortcut | None = None

    def expect(self, samples: int) -> bool:
        """Announce more samples. Returns True if they trigger the switch to a shortcut."""
        self._samples += samples
        if self._is_settled or self._samples < _LEAST_SAMPLES or self._samples < self._break_even:
            return False
        self._is_settled = True
        self._choose()
        return bool(self.shortcut)

    def predictor(self, graph: Graph, *, exact: bool = True) -> Predictor:
        """Like `Engine.predictor`, but on ONNX Runtime it accepts any number of rows."""
        if self._predictor:
            return self._predictor(graph.rows)
        return self._engine.predictor(graph, self._weights, exact=exact)

    @functools.cached_property
    def _break_even(self) -> float:
        try:
            graph = ModelGraph(self._symbol, self._weights, self._card)
            shapes = graph.sample_shapes
        except mx.MXNetError:
            return math.inf
        multiplications = sum(
            math.prod(shapes[index, 0]) * math.prod(shapes[graph.sources(index)[1]][1:])
            for index, node in enumerate(graph.nodes)
            if node["op"] in _LAYERS
        )
        weights = sum(array.size for array in graph.weights.values())
        cost = _LEAST_MULTIPLICATIONS + _MULTIPLICATIONS_PER_WEIGHT * weights
        return cost / max(1, multiplications)

    def _choose(self) -> None:
        problems, max_error = [], 0.0
        trial = functools.cache(
            lambda: _Trial(self._engine, self._symbol, self._weights, self._card, self._in_bulk)
        )
        for shortcut in self._engine.shortcuts:
            try:
                self._predictor, max_error = trial().checked(shortcut)
            except Exception as error:  # plain MXNet can still do the work
                problems.append(f"Cannot use {shortcut.value}: {first_line(error).rstrip('.')}.")
            else:
                self.shortcut = shortcut
                break
        chosen = "plain MXNet"
        if self.shortcut:
            chosen = f"{self.shortcut.value}, within {max_error:.0e} of plain MXNet on a test input"
        log.info("%s", " ".join([f"The model runs on {chosen}.", *problems]))


class _Trial:
    """A random input, and plain MXNet's outputs for it."""

    def __init__(
        self, engine: Engine, symbol: str, weights: Arrays, card: ModelCard, in_bulk: bool
    ) -> None:
        if _COPIES_OF_WEIGHTS * sum(a.nbytes for a in weights.values()) > half_the_memory():
            raise _Unsuitable("there is too little memory to try it")
        self._engine, self._weights, self._in_bulk = engine, weights, in_bulk
        own = mx.sym.load_json(symbol)
        self._parts = [own, *_logits(own)]
        self._symbol, self._count = mx.sym.Group(self._parts), len(own)
        card = card.model_copy(update={"outputs": ()})
        self._graph = graph = ModelGraph(self._symbol.tojson(), weights, card)
        layers = (s for (at, _), s in graph.sample_shapes.items() if graph.sources(at))
        self._most_rows = max(1, _CACHED_VALUES // max(map(math.prod, layers)))
        self._rows = min(2, self._most_rows)
        signed = draw(graph, {n: (self._rows, *shape[1:]) for n, shape in graph.sizes.items()})
        plain = engine.runner(self._symbol.tojson(), weights)
        for self._probe in (signed, {name: np.abs(array) for name, array in signed.items()}):
            self._expected = plain(self._probe)
            if all(np.isfinite(each).all() for each in self._expected):
                return
        raise _Unsuitable("it cannot be checked, as a test input gives NaN or infinity")

    def checked(self, shortcut: Shortcut) -> tuple[Callable[[int], Predictor], float]:
        """Verify a shortcut. Returns a predictor factory, by batch size, and the output error."""
        make = self._on_onnx_runtime if shortcut is Shortcut.ONNX_RUNTIME else self._fused
        predictor, found = make()
        pairs = zip(found, self._expected, strict=True)
        max_error = max(difference(*pair, _NEGLIGIBLE) for pair in pairs)
        if max_error > TOLERANCE:
            raise _Unsuitable(f"its outputs differ from plain MXNet's by {max_error:.2g}")
        return predictor, max_error

    def _on_onnx_runtime(self) -> tuple[Callable[[int], Predictor], list[NDArray[Any]]]:
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise _Unsuitable("onnx or onnxruntime is not installed")
        from mxtrain.model.onnx.forward import ForwardPass

        forward = ForwardPass(self._graph, self._most_rows, in_bulk=self._in_bulk)
        engine, symbol, weights = self._engine, self._symbol.tojson(), self._weights
        plain, count = functools.cache(lambda: engine.runner(symbol, weights)), self._count

        def predict(batch: Arrays) -> OutputFuture:
            typed = forward.typed(batch)
            outputs = forward.if_ordinary(typed) or plain()(typed)
            return lambda: outputs[:count]

        return lambda rows: predict, forward(self._probe)

    def _fused(self) -> tuple[Callable[[int], Predictor], list[NDArray[Any]]]:
        """Fuse layers explicitly. MXNet does so itself only on cpu(0), which the engine avoids."""
        engine, weights = self._engine, self._weights
        inputs = {n: Input(each.shape[1:], each.dtype.name) for n, each in self._probe.items()}
        # Run the logits separately: MXNet fuses an activation even into a layer that is an output.
        symbols = [each.get_backend_symbol("MKLDNN").tojson() for each in self._parts]

        def predictor(rows: int, symbol: str = symbols[0]) -> Predictor:
            return engine.predictor(Graph(symbol, inputs, rows), weights)

        found: list[NDArray[Any]] = []
        for symbol in symbols:
            predict = predictor(self._rows, symbol)
            found += [each.copy() for each in predict(self._probe)()]
        return predictor, found


def _logits(symbol: Any) -> list[Any]:
    """The model's logits. They are compared too, as a saturated softmax would hide an error."""
    inner = symbol.get_internals()
    parsed = json.loads(inner.tojson())
    entries = [entry[:2] for entry in parsed["heads"]]
    for node in reversed(parsed["nodes"]):
        if node["op"] in _LAYERS:
            break
        if _SQUASHING.search(node.get("attrs", {}).get("act_type", node["op"])):
            logits = inner[entries.index(node["inputs"][0][:2])]
            return [mx.sym.identity(logits, name="checked_logits")]
    return []

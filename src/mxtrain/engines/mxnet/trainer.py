"""One training step on MXNet: forward, backward, sum, update."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from mxtrain.engines.buckets import Bucket, Layout, plan_buckets
from mxtrain.engines.mxnet.deconvolution import with_plain_deconvolutions
from mxtrain.engines.mxnet.exchange import ArrayCopies, Exchange
from mxtrain.engines.mxnet.layer_norm import with_dense_layer_norms
from mxtrain.engines.mxnet.normalization import normalize_on_host
from mxtrain.engines.mxnet.optimizer import SegmentOptimizer
from mxtrain.engines.mxnet.precision import LossScaler, in_half_precision
from mxtrain.engines.mxnet.prepared import Operator
from mxtrain.engines.mxnet.replicas import Replicas
from mxtrain.engines.protocol import Arrays, Graph, OutputFuture, Step, UpdateRule
from mxtrain.engines.sharing import rows_each
from mxtrain.engines.updates import LOSS_SCALE, PER_TENSOR
from mxtrain.model.operators import is_random
from mxtrain.runtime.mxnet_import import mx


class _DeviceState:
    """One device's copy of the weights and the optimizer."""

    def __init__(
        self,
        context: Any,
        buckets: Sequence[Bucket],
        aux_states: Layout,
        rule: UpdateRule,
        weights: Arrays,
        state: Arrays,
    ) -> None:
        self.context = context
        self.weights = [mx.nd.array(bucket.layout.pack(weights), context) for bucket in buckets]
        self.gradients = [mx.nd.zeros_like(flat) for flat in self.weights]
        self.arrays: dict[str, Any] = {}
        self.gradient_views: dict[str, Any] = {}
        self.optimizers = []
        for bucket, flat, gradient in zip(buckets, self.weights, self.gradients, strict=True):
            self.arrays |= bucket.layout.views(flat)
            self.gradient_views |= bucket.layout.views(gradient)
            for start, layout in bucket.segments:
                part = slice(start, start + layout.size)
                self.optimizers.append(
                    SegmentOptimizer(rule, layout, flat[part], gradient[part], state)
                )
        self.aux_states: Any = None
        if aux_states.size:
            self.aux_states = mx.nd.array(aux_states.pack(weights), context)
            self.arrays |= aux_states.views(self.aux_states)
        for name in weights.keys() - self.arrays.keys():
            self.arrays[name] = mx.nd.array(weights[name], context)


class MxnetTrainer:
    def __init__(
        self,
        graph: Graph,
        rule: UpdateRule,
        weights: Arrays,
        state: Arrays,
        contexts: Sequence[Any],
        open_exchange: Callable[[ArrayCopies], Exchange],
        *,
        half_precision: bool = False,
    ) -> None:
        self._prepare: Callable[[Arrays], Arrays] = dict
        if contexts[0].device_type == "cpu":
            graph, self._prepare = normalize_on_host(graph, weights)
        self._symbol = symbol = mx.sym.load_json(with_seeded_dropout(graph.symbol))
        self._rule, self._start = rule, weights
        nodes = json.loads(graph.symbol)["nodes"]
        self._is_random = any(map(is_random, nodes))
        # Ordered as backward finishes them, so that sending overlaps the rest of the pass.
        trained = [name for name in reversed(symbol.list_arguments()) if name in rule.trainable]
        self._buckets = plan_buckets(
            {name: weights[name].shape for name in trained},
            str if rule.optimizer in PER_TENSOR else rule.trainable.__getitem__,
        )
        moving = _moving_aux_states(symbol, nodes)
        self._aux_states = Layout.of({name: weights[name].shape for name in moving})
        self._devices = [
            _DeviceState(context, self._buckets, self._aux_states, rule, weights, state)
            for context in contexts
        ]

        self._scalers = []
        if half_precision:
            symbol = in_half_precision(symbol, list(graph.inputs))
            self._scalers = [LossScaler(context, state.get(LOSS_SCALE)) for context in contexts]
            for device, scaler in zip(self._devices, self._scalers, strict=True):
                device.arrays[LOSS_SCALE] = scaler.scale
        elif contexts[0].device_type == "cpu":
            rows = rows_each(graph.rows, len(contexts))
            shapes = {name: (rows, *each.shape) for name, each in graph.inputs.items()}
            shapes |= {name: array.shape for name, array in weights.items()}
            symbol = with_dense_layer_norms(with_plain_deconvolutions(symbol, shapes), weights)
        self._replicas = Replicas(
            _differentiable(symbol, scaled=half_precision),
            graph,
            contexts,
            [device.arrays for device in self._devices],
            [device.gradient_views for device in self._devices],
        )
        self._exchange = open_exchange(
            ArrayCopies(
                gradients=list(zip(*(device.gradients for device in self._devices), strict=True)),
                weights=list(zip(*(device.weights for device in self._devices), strict=True)),
                aux_states=[device.aux_states for device in self._devices if moving],
            )
        )
        self.sync_interval = self._exchange.sync_interval
        # MKL-DNN updates aux states in the backward pass, but declares them as read-only. A dummy
        # write makes the next reader wait for that pass.
        self._fences = [
            Operator("_mul_scalar", [device.aux_states], device.aux_states, scalar=1)
            for device in self._devices
            if moving and device.context.device_type == "cpu"
        ]
        self._kept_gradients: list[Any] = []

    def step(self, inputs: Arrays, step: Step) -> OutputFuture:
        # The generator's state cannot be saved, so each step reseeds it.
        for index, device in enumerate(self._devices if self._is_random else ()):
            seed = step.seed + self._exchange.first_replica + index
            mx.random.seed(seed % 2**31, device.context)
        pending = self._replicas.run(self._prepare(inputs))
        for fence in self._fences:
            fence()
        self._exchange.before_update()
        for device, scaler in zip(self._devices, self._scalers, strict=False):
            scaler.unscale(device.gradients)
        if step.keep_gradients:  # some optimizers write into them
            self._kept_gradients = [flat.copy() for flat in self._devices[0].gradients]
        for device in self._devices:
            if self._rule.optimizer == "sgld":  # replicas must draw the same noise
                mx.random.seed((step.seed - 1) % 2**31, device.context)
            for optimizer in device.optimizers:
                optimizer.update(step)
        self._exchange.after_update()
        return pending

    def synchronize(self) -> None:
        self._exchange.synchronize()

    def weights(self) -> Arrays:
        device = self._devices[0]
        weights = self._start | self._unpack(device.weights)
        if device.aux_states is not None:
            weights |= self._aux_states.views(device.aux_states.asnumpy())
        return weights

    def optimizer_state(self) -> Arrays:
        state = {LOSS_SCALE: self._scalers[0].state()} if self._scalers else {}
        for optimizer in self._devices[0].optimizers:
            state |= optimizer.state()
        return state

    def gradients(self) -> Arrays:
        return self._unpack(self._kept_gradients)

    def activations(self, inputs: Arrays, wanted: Callable[[str], object]) -> Arrays:
        inner = self._symbol.get_internals()
        names = inner.list_outputs()
        chosen = [i for i, name in enumerate(names) if name.endswith("_output") and wanted(name)]
        if not chosen:
            return {}
        symbol = mx.sym.Group([inner[index] for index in chosen])
        context = self._devices[0].context
        arrays = {
            name: mx.nd.array(array, context, array.dtype)
            for name, array in (self.weights() | self._prepare(inputs)).items()
        }
        executor = symbol.bind(
            context,
            {name: arrays[name] for name in symbol.list_arguments()},
            aux_states={name: arrays[name] for name in symbol.list_auxiliary_states()},
            grad_req="null",
        )
        outputs = executor.forward(is_train=True)
        return {names[i]: output.asnumpy() for i, output in zip(chosen, outputs, strict=True)}

    def _unpack(self, flats: Sequence[Any]) -> Arrays:
        arrays: Arrays = {}
        for bucket, flat in zip(self._buckets, flats, strict=True):
            arrays |= bucket.layout.views(flat.asnumpy())
        return arrays


def with_seeded_dropout(symbol: str) -> str:
    """Turn off cuDNN's dropout, which keeps its own random state and ignores the seed."""
    graph = json.loads(symbol)
    for node in graph["nodes"]:
        if node["op"] == "Dropout":
            node["attrs"] = node.get("attrs", {}) | {"cudnn_off": "True"}
    return json.dumps(graph)


def _differentiable(symbol: Any, *, scaled: bool) -> Any:
    loss, *observed = symbol
    if scaled:
        loss = mx.sym.broadcast_mul(loss, mx.sym.var(LOSS_SCALE, shape=(1,)))
    return mx.sym.Group([mx.sym.make_loss(loss), *map(mx.sym.stop_gradient, observed)])


def _moving_aux_states(symbol: Any, nodes: list[dict[str, Any]]) -> list[str]:
    frozen = {
        nodes[source[0]]["name"]
        for node in nodes
        if node.get("attrs", {}).get("use_global_stats") in ("True", "true", "1")
        for source in node["inputs"]
    }
    return [name for name in symbol.list_auxiliary_states() if name not in frozen]

"""The MXNet engine: owns the devices and the kvstore, and creates trainers and predictors."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from mxtrain.engines.any_shape import on_mxnet
from mxtrain.engines.mxnet import devices
from mxtrain.engines.mxnet.exchange import open_exchange
from mxtrain.engines.mxnet.normalization import normalize_on_host
from mxtrain.engines.mxnet.replicas import Replicas
from mxtrain.engines.mxnet.trainer import MxnetTrainer
from mxtrain.engines.protocol import Arrays, Graph, OutputFuture, Shortcut, UpdateRule
from mxtrain.engines.sharing import own_devices
from mxtrain.job.communicator import Communicator
from mxtrain.job.logs import log
from mxtrain.runtime.builds import FUSION_VARIABLE
from mxtrain.runtime.engine_choice import EngineChoice
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings


class MxnetEngine:
    resident_bytes = 0

    def __init__(self, settings: ClusterSettings, choice: EngineChoice, comm: Communicator) -> None:
        self.choice, gpus = choice, choice.gpus
        devices.check_precision(settings, gpus)
        devices.check_kernels_run(gpus)
        # MXNet's fused GPU kernels have given wrong results, and need a newer driver than its
        # others.
        os.environ.setdefault(FUSION_VARIABLE, "0")
        self._on_cpu = not gpus
        allowed = [*Shortcut] if settings.engine == "auto" else [Shortcut.FUSED]
        self.shortcuts: Sequence[Shortcut] = () if gpus else allowed
        self._half_precision = settings.precision_dtype == "float16"
        # Start at cpu(1), so that the caller's own work on cpu(0) keeps its thread count.
        cpus = [mx.cpu(1 + index) for index in range(settings.cpu_contexts)]
        self._contexts = own_devices([mx.gpu(gpu.index) for gpu in gpus] or cpus, comm)
        kind, reason = devices.choose_kvstore(settings.kv_store, len(comm.hosts), len(gpus))
        log.info("kvstore: %s (%s)", kind, reason)
        threshold = settings.compression_threshold if settings.gradient_compression else None
        self._open_exchange = functools.partial(open_exchange, kind, threshold, comm)

    def trainer(
        self, graph: Graph, rule: UpdateRule, weights: Arrays, optimizer_state: Arrays
    ) -> MxnetTrainer:
        for context in self._contexts if self._on_cpu else ():
            devices.set_threads(context, devices.threads_for(graph, weights))
        return MxnetTrainer(
            graph,
            rule,
            weights,
            optimizer_state,
            self._contexts,
            self._open_exchange,
            half_precision=self._half_precision,
        )

    def predictor(
        self, graph: Graph, weights: Arrays, *, exact: bool = True
    ) -> Callable[[Arrays], OutputFuture]:
        prepare: Callable[[Arrays], Arrays] = dict
        if self._on_cpu:
            graph, prepare = normalize_on_host(graph, weights)
        # Copy the weights: for inference, MKL-DNN reorders them in place and caches fused ones.
        symbol = mx.sym.load_json(graph.symbol)
        names = [name for name in symbol.list_inputs() if name not in graph.inputs]
        arrays: list[dict[str, Any]] = [
            {name: mx.nd.array(weights[name], context) for name in names}
            for context in self._contexts
        ]
        replicas = Replicas(symbol, graph, self._contexts, arrays)
        return lambda inputs: replicas.run(prepare(inputs))

    def runner(self, symbol: str, weights: Arrays) -> Callable[[Arrays], list[NDArray[Any]]]:
        return on_mxnet(symbol, weights, self._contexts[0])

"""The torch engine: owns the devices and the exchange, and creates trainers and predictors."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays, Graph, Shortcut, UpdateRule
from mxtrain.engines.sharing import own_devices
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.exchange import Exchange
from mxtrain.engines.torch.predictor import Predictor, any_shape
from mxtrain.engines.torch.trainer import TorchTrainer
from mxtrain.engines.torch.tuning import Tuning
from mxtrain.job.communicator import Communicator, Heartbeat
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.job.ranks import local_size
from mxtrain.runtime.cpus import available_threads
from mxtrain.runtime.engine_choice import EngineChoice
from mxtrain.runtime.gpus import Gpu
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.torchops.tuning import GRAPHS_VARIABLE

_RESIDENT_SHARE = 1 / 32


class TorchEngine:
    resident_bytes = 0
    shortcuts: Sequence[Shortcut] = ()

    def __init__(
        self,
        settings: ClusterSettings,
        choice: EngineChoice,
        comm: Communicator,
        heartbeat: Heartbeat,
    ) -> None:
        self.choice, gpus = choice, [gpu for gpu in choice.gpus if not gpu.simulated]
        self._precision_dtype, self._gpus = settings.precision_dtype, gpus
        _check(settings, gpus)
        torch.set_num_threads(available_threads())
        places: Sequence[Gpu | None] = choice.gpus or [None] * settings.cpu_contexts
        self._devices = [*map(Device, own_devices(places, comm))]
        if gpus and local_size(comm) > 1:  # or every rank opens GPU 0 too, to pin memory
            torch.cuda.set_device(self._devices[0].place)
        if gpus:
            torch.backends.cudnn.benchmark = True  # every batch has the same shape
            memory = min(torch.cuda.get_device_properties(gpu.index).total_memory for gpu in gpus)
            self.resident_bytes = int(memory * _RESIDENT_SHARE)
        graphs = settings.cuda_graphs and os.environ.get(GRAPHS_VARIABLE) != "0"
        self._tuning = Tuning(
            precision=torch.float32,
            graphs=graphs and self._devices[0].has_graphs,
            # On a CPU, never decide by timing: a resumed job must round as the first run did.
            compiles=settings.torch_compile if gpus else bool(settings.torch_compile),
            timeout=settings.startup_timeout,
            heartbeat=heartbeat,
        )
        self._exchange = Exchange(self._devices, comm, settings.startup_timeout)
        log.info("PyTorch %s", torch.__version__)
        if self._exchange.replicas > 1:
            summer = "NCCL" if gpus else "Gloo" if len(comm.hosts) > 1 else "the host"
            log.info("Gradients of %d devices are summed by %s", self._exchange.replicas, summer)

    def trainer(
        self, graph: Graph, rule: UpdateRule, weights: Arrays, optimizer_state: Arrays
    ) -> TorchTrainer:
        tuning = dataclasses.replace(self._tuning, precision=self._precision(graph))
        log.info("Training in %s", str(tuning.precision).removeprefix("torch."))
        return TorchTrainer(
            graph, rule, weights, optimizer_state, self._devices, self._exchange, tuning
        )

    def predictor(self, graph: Graph, weights: Arrays, *, exact: bool = True) -> Predictor:
        precision = torch.float32 if exact else self._precision(graph)
        return Predictor(graph, weights, self._devices, precision, self._tuning.graphs)

    def runner(self, symbol: str, weights: Arrays) -> Callable[[Arrays], list[NDArray[Any]]]:
        return any_shape(symbol, weights, self._devices[0])

    def _precision(self, graph: Graph) -> torch.dtype:
        name = self._precision_dtype
        return getattr(torch, automatic_precision(graph, self._gpus) if name == "auto" else name)


def automatic_precision(graph: Graph, gpus: Sequence[Gpu]) -> str:
    """bfloat16 for convolutional networks on uint8 images, and otherwise float32.

    bfloat16 halves the time of convolutions and keeps all 8 bits of a pixel. It would round other
    inputs, such as tabular features, whose networks are too small to gain anyway.
    """
    has_pixels = any(each.dtype == "uint8" for each in graph.inputs.values())
    convolves = any(node["op"] == "Convolution" for node in json.loads(graph.symbol)["nodes"])
    is_fast = gpus and all(gpu.has_bfloat16 for gpu in gpus)
    return "bfloat16" if has_pixels and convolves and is_fast else "float32"


def _check(settings: ClusterSettings, gpus: Sequence[Gpu]) -> None:
    for gpu in gpus:
        if settings.precision_dtype == "bfloat16" and not gpu.has_bfloat16:
            raise UserError(f"{gpu} does not support bfloat16. Set precision_dtype=float16.")

"""The engines that run graphs. Code outside this package does not know which one is in use."""

import importlib

from mxtrain.engines.protocol import Engine
from mxtrain.job.communicator import Communicator, Heartbeat, NoHeartbeat
from mxtrain.job.errors import JobError, UserError, some_of
from mxtrain.job.logs import log
from mxtrain.job.ranks import HostCommunicator
from mxtrain.runtime.cpus import available_threads
from mxtrain.runtime.engine_choice import GET_TORCH, EngineChoice, choose_engine
from mxtrain.settings.cluster import ClusterSettings


def open_engine(
    settings: ClusterSettings, comm: Communicator, heartbeat: Heartbeat | None = None
) -> Engine:
    """Pick this host's engine and devices, and log the choice. All ranks call this together."""
    choice = choose_engine(settings)
    _agree(choice, HostCommunicator(comm))
    log.info("Engine: %s; CPU threads: %d", choice, available_threads())
    if choice.engine == "torch":
        try:
            importlib.import_module("torch")
        except (ImportError, OSError) as error:
            raise JobError(f"PyTorch failed to load ({error}). {GET_TORCH}") from None
        from mxtrain.engines.torch.engine import TorchEngine

        return TorchEngine(settings, choice, comm, heartbeat or NoHeartbeat())
    from mxtrain.engines.mxnet.engine import MxnetEngine

    return MxnetEngine(settings, choice, comm)


def _agree(choice: EngineChoice, comm: Communicator) -> None:
    """Check that all hosts use the same engine, or they would wait for each other forever."""
    ours: str = choice.engine
    if choice.engine == "torch":
        ours += " on GPUs" if choice.gpus else " on the CPU"
    everyones = comm.all_gather(ours)
    if len(set(everyones)) > 1:
        found = [f"{host} runs {each}" for host, each in zip(comm.hosts, everyones, strict=True)]
        raise UserError(
            f"The hosts must all use the same engine, but {some_of(found)}. Use the same image, "
            "instance type, engine and num_gpus on every host."
        )

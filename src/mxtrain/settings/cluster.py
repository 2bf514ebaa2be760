"""Hyperparameters of devices and hosts."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeInt

from mxtrain.settings.declare import Condition, Group, setting, with_setting

KvStore = Literal["local", "device", "dist_sync", "dist_device_sync", "dist_async"]

_ON_A_CPU = Condition("on a host without GPUs", lambda config: not config.facts.gpus)
_ON_MXNET = Condition("on the MXNet engine", lambda config: config.facts.engine == "mxnet")
_ON_TORCH = Condition("on the torch engine", lambda config: config.facts.engine == "torch")
_ON_TORCH_GPUS = Condition(
    "on the torch engine with GPUs", lambda config: _ON_TORCH.holds(config) and config.facts.gpus
)
_WITH_SERVERS = Condition(
    "on the MXNet engine with several hosts or a distributed kv_store",
    lambda config: _ON_MXNET.holds(config) and config.cluster.is_distributed(config.facts.hosts),
)
_WITH_PEERS = Condition("with several hosts", lambda config: config.facts.hosts > 1)


class ClusterSettings(Group):
    engine: Literal["auto", "mxnet", "torch"] = setting(
        "auto",
        "What runs the graph. `auto` takes `torch` only where MXNet cannot drive the GPU, and on a "
        "CPU it may run a model whose weights are fixed on ONNX Runtime.",
    )
    gpus: tuple[NonNegativeInt, ...] | None = setting(
        None, "The indices of the GPUs to use, such as `0,2`. Default: all.", "gpu_ids"
    )
    num_gpus: int | None = setting(
        None, "Uses the first so many GPUs; 0 trains on the CPU on purpose.", ge=0
    )
    cpu_contexts: int = setting(
        1,
        "Splits each batch over this many CPU contexts, as over GPUs.",
        gt=0,
        le=64,
        only=_ON_A_CPU,
    )
    precision_dtype: Literal["auto", "float32", "float16", "bfloat16"] = setting(
        "auto",
        "For convolutions and dense layers; weights stay float32. `auto` is `bfloat16` for images "
        "on the torch engine's GPUs, and otherwise `float32`. On MXNet `float16` needs GPUs, and "
        "`bfloat16` needs the torch engine.",
        "dtype",
        "precision",
    )
    torch_compile: bool | None = setting(
        None,
        "Compiles the torch engine's step. Default: on GPUs, if the job is long enough.",
        only=_ON_TORCH,
    )
    cuda_graphs: bool = setting(
        True, "Replays the torch engine's step as CUDA graphs.", only=_ON_TORCH_GPUS
    )
    process_per_gpu: bool = setting(
        True,
        "Gives each GPU or CPU context a process with a feed of its own. Turn it off if memory "
        "cannot hold a copy of the arrays for each.",
        only=_ON_TORCH,
    )
    kv_store: KvStore | None = setting(
        None,
        "How gradients are summed. Default: chosen from hosts and GPUs.",
        "kvstore",
        only=_ON_MXNET,
    )
    gradient_compression: Literal["2bit"] | None = setting(
        None,
        "Sends each gradient between hosts in two bits, and carries the rest over.",
        "gc_type",
        only=_WITH_SERVERS,
    )
    compression_threshold: float = setting(
        0.005,
        "The size of a compressed gradient, on the scale of the batch's mean.",
        gt=0,
        only=with_setting("gradient_compression"),
    )
    startup_timeout: float = setting(
        900.0, "Seconds to wait for the other hosts and their DNS names.", gt=0
    )
    heartbeat_timeout: float = setting(
        30.0, "Seconds of silence after which a host counts as lost.", ge=1, only=_WITH_PEERS
    )
    stall_timeout: float = setting(
        600.0, "Seconds without a step or a validation batch that end the job; 0 is never.", ge=0
    )
    max_restarts: int = setting(
        0, "How often to restart from the last checkpoint after a crash or a stall.", ge=0
    )

    def is_distributed(self, hosts: int) -> bool:
        """Whether the job exchanges gradients over the network."""
        return hosts > 1 or (self.kv_store or "").startswith("dist")

    def needs_parameter_servers(self, hosts: int) -> bool:
        """Under `auto` they start anyway: a script may want them, and idle ones cost nothing."""
        return self.is_distributed(hosts) and self.engine != "torch"

    def conflicts(self) -> Iterator[str]:
        if self.gradient_compression and self.kv_store == "dist_async":
            yield "gradient_compression needs a synchronous kv_store; remove one of the two."
        if self.gradient_compression and self.precision_dtype == "float16":
            yield "gradient_compression cannot follow float16's loss scale; remove one of the two."
        if self.gpus and self.num_gpus is not None:
            yield "gpus and num_gpus are both set; keep one."
        if self.gpus and len(set(self.gpus)) < len(self.gpus):
            yield "gpus names a GPU twice; list each once."

"""Hyperparameters for devices and hosts."""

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
        "The engine that runs the graph. `auto` uses MXNet on CPUs and on the GPUs that it "
        "supports, and `torch` on other GPUs. On a CPU, `auto` may also run inference and a "
        "frozen backbone on ONNX Runtime.",
    )
    gpus: tuple[NonNegativeInt, ...] | None = setting(
        None, "Indices of the GPUs to use, such as `0,2`. Default: all.", "gpu_ids"
    )
    num_gpus: int | None = setting(
        None,
        "Number of GPUs to use, starting from the first, instead of `gpus`. 0 forces training on "
        "the CPU.",
        ge=0,
    )
    cpu_contexts: int = setting(
        1,
        "Splits each batch across this many CPU contexts, as it would be across GPUs.",
        gt=0,
        le=64,
        only=_ON_A_CPU,
    )
    precision_dtype: Literal["auto", "float32", "float16", "bfloat16"] = setting(
        "auto",
        "The precision of convolutions and dense layers in training, and of attention on the "
        "torch engine. Weights, updates, validation and the exported model stay float32. `auto` "
        "is `bfloat16` for a network with a convolution on 8-bit images, on the torch engine and "
        "GPUs that support it; otherwise it is `float32`. `bfloat16` needs the torch engine, and "
        "on MXNet `float16` needs GPUs. With `float16` the loss scale starts at 32,768, halves on "
        "overflow and doubles after 2,000 steps without one; a step that overflows gets a zero "
        "gradient.",
        "dtype",
        "precision",
    )
    torch_compile: bool | None = setting(
        None,
        "Compiles the training step with `torch.compile`, which needs a C compiler. If "
        "compilation fails, the job warns and trains without it. Default: on with GPUs, if the "
        "estimated compile time is under a quarter of the remaining training time and under half "
        "of `startup_timeout`.",
        only=_ON_TORCH,
    )
    cuda_graphs: bool = setting(
        True,
        "Captures the training step as CUDA graphs, and replays them. If the capture fails, the "
        "supervisor restarts the workers without graphs.",
        only=_ON_TORCH_GPUS,
    )
    process_per_gpu: bool = setting(
        True,
        "Runs a separate process and data loader for each GPU or CPU context. Each process keeps "
        "its own copy of in-memory data (IDX, NPZ and tables), so turn it off if those copies do "
        "not fit. `mxtrain.fit` and Pipe mode always use one process per host.",
        only=_ON_TORCH,
    )
    kv_store: KvStore | None = setting(
        None,
        "The MXNet kvstore that sums gradients. With `dist_async`, each host updates from its own "
        "batch, and hosts wait for each other only every 16 steps and at the end of an epoch, so "
        "resuming is not exact. Default: `local` on one host and `dist_sync` on several; with "
        "several GPUs per host, `device` and `dist_device_sync`.",
        "kvstore",
        only=_ON_MXNET,
    )
    gradient_compression: Literal["2bit"] | None = setting(
        None,
        "Sends each gradient element between hosts in two bits, as 0 or ±`compression_threshold`, "
        "and carries the remainder over to later steps. That remainder is lost on resuming. Not "
        "supported with `dist_async` or `float16`.",
        "gc_type",
        only=_WITH_SERVERS,
    )
    compression_threshold: float = setting(
        0.005,
        "The magnitude of a compressed gradient element, on the scale of the batch's mean "
        "gradient.",
        gt=0,
        only=with_setting("gradient_compression"),
    )
    startup_timeout: float = setting(
        900.0,
        "Seconds to wait for the other hosts and their DNS names. It also limits joining the "
        "parameter servers and the first step.",
        gt=0,
    )
    heartbeat_timeout: float = setting(
        30.0,
        "Seconds without a heartbeat after which a host is considered lost.",
        ge=1,
        only=_WITH_PEERS,
    )
    stall_timeout: float = setting(
        600.0,
        "Seconds without a training step or validation batch after which the job logs the "
        "worker's stacks and fails; 0 turns that off. Reading the data at the start has no limit.",
        ge=0,
    )
    max_restarts: int = setting(
        0,
        "Number of times to restart all hosts from the last checkpoint after a crash or a stall. "
        "Errors in hyperparameters or data, exceptions and lost hosts are not retried. A job with "
        "a Pipe channel cannot restart.",
        ge=0,
    )

    def is_distributed(self, hosts: int) -> bool:
        """Whether the job exchanges gradients over the network."""
        return hosts > 1 or (self.kv_store or "").startswith("dist")

    def needs_parameter_servers(self, hosts: int) -> bool:
        """With `engine=auto` they always start: a script may need them, and idle ones are free."""
        return self.is_distributed(hosts) and self.engine != "torch"

    def conflicts(self) -> Iterator[str]:
        if self.gradient_compression and self.kv_store == "dist_async":
            yield "gradient_compression needs a synchronous kv_store; remove one of the two."
        if self.gradient_compression and self.precision_dtype == "float16":
            yield (
                "gradient_compression does not support float16's loss scaling; remove one of them."
            )
        if self.gpus and self.num_gpus is not None:
            yield "gpus and num_gpus are both set; keep one."
        if self.gpus and len(set(self.gpus)) < len(self.gpus):
            yield ("gpus lists the same GPU twice; list each one once.")

"""Device checks, kvstore choice and CPU thread counts for the MXNet engine."""

import ctypes
from collections.abc import Sequence
from typing import Any

from mxtrain.engines.protocol import Arrays, Graph
from mxtrain.job.errors import UserError
from mxtrain.runtime.cpus import available_threads
from mxtrain.runtime.gpus import Gpu
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings

# About two milliseconds of one core's work.
_TINY_STEP_MULTIPLICATIONS = 30_000_000
_CPU_DEVICE_TYPE = 1


def check_kernels_run(gpus: Sequence[Gpu]) -> None:
    for gpu in gpus:
        try:
            (mx.nd.ones(1, mx.gpu(gpu.index)) + 1).asnumpy()
        except mx.MXNetError as error:
            raise UserError(
                f"{gpu} cannot run MXNet's kernels: {str(error).strip().splitlines()[-1]}. "
                "Check the driver and that no other process is using the GPU, or set gpus to "
                "exclude it."
            ) from None


def check_precision(settings: ClusterSettings, gpus: Sequence[Gpu]) -> None:
    if settings.precision_dtype == "bfloat16":
        raise UserError(
            "MXNet cannot train in bfloat16. Set engine=torch, or precision_dtype=float16."
        )
    if settings.precision_dtype == "float16" and not gpus:
        raise UserError(
            "precision_dtype=float16 needs a GPU: MXNet has no float16 convolution or dense layer "
            "for the CPU. Use a GPU instance, or set precision_dtype=float32."
        )


def choose_kvstore(asked: str | None, hosts: int, gpus: int) -> tuple[str, str]:
    """The kvstore and the reason for it."""
    if asked:
        return asked, "set by kv_store"
    where = f"{hosts} hosts" if hosts > 1 else "one host"
    if gpus > 1:
        name = "dist_device_sync" if hosts > 1 else "device"
        return name, f"{where} with {gpus} GPUs, which sum their gradients among themselves"
    return ("dist_sync" if hosts > 1 else "local"), f"{where} with {'one' if gpus else 'no'} GPU"


def threads_for(graph: Graph, weights: Arrays) -> int:
    """The number of compute threads. For a tiny step, one core is left free for Python.

    Python would otherwise keep stalling the other threads. The choice depends on the graph rather
    than on timing, because the thread count affects rounding.
    """
    multiplications = graph.rows * sum(array.size for array in weights.values())
    is_dense = all(array.ndim <= 2 for name, array in weights.items() if name.endswith("weight"))
    is_tiny = is_dense and multiplications < _TINY_STEP_MULTIPLICATIONS
    return max(1, available_threads() - is_tiny)


def set_threads(context: Any, count: int) -> None:
    """Set the thread count from the context's worker thread, as OpenMP stores it per thread."""
    library = mx.base._LIB
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    task = signature(lambda *_: library.MXSetNumOMPThreads(count))
    place = (ctypes.c_int * 2)(_CPU_DEVICE_TYPE, context.device_id)
    mx.base.check_call(
        library.MXEnginePushSyncND(task, None, None, place, None, 0, None, 0, None, 0, None)
    )
    mx.nd.waitall()

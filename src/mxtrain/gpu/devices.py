"""Maps contexts to PyTorch devices, and handles their random state and host transfers."""

import contextlib
import functools
import gc
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mxtrain.gpu.choice import visible_gpus
from mxtrain.gpu.handles import GPU_TYPE
from mxtrain.job.errors import UserError, first_line
from mxtrain.runtime.cpus import available_threads
from mxtrain.runtime.mxnet_import import mx

HOST = torch.device("cpu")
_SIMULATED_BYTES = 16 << 30
_LARGE_BYTES = 1 << 20
_used: set[torch.device] = set()


@dataclass(frozen=True, eq=False)
class Place:
    """A context and its device. Each context has one instance, so compare them with `is`."""

    type_name: str
    index: int
    device: torch.device

    @property
    def context(self) -> Any:
        return mx.Context(self.type_name, self.index)  # a new object: `with` stores state in it


def start(seeds: Mapping[int | None, int]) -> str:
    """Configure PyTorch as MXNet would configure CUDA. Returns PyTorch's version."""
    if _is_simulated():
        torch.set_num_threads(available_threads())
    else:
        _check_cuda()
        _follow_mxnets_variables()
    os.register_at_fork(after_in_child=_forget_devices)
    for index, value in ({None: 0} | dict(seeds)).items():
        seed(value, index)
    return str(torch.__version__)


def _follow_mxnets_variables() -> None:
    def is_on(name: str, default: str) -> bool:
        return os.environ.get(name, default).lower() not in ("0", "false")

    cudnn = torch.backends.cudnn
    cudnn.deterministic = is_on("MXNET_ENFORCE_DETERMINISM", "0")
    cudnn.benchmark = is_on("MXNET_CUDNN_AUTOTUNE_DEFAULT", "1") and not cudnn.deterministic
    cudnn.allow_tf32 = is_on("MXNET_CUDA_ALLOW_TENSOR_CORE", "1")
    torch.backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32


def _check_cuda() -> None:
    gpu = visible_gpus()[0]
    if not torch.backends.cuda.is_built():
        raise UserError(
            f"mx.gpu() needs PyTorch for {gpu}, but this is PyTorch's CPU build. Use the torch "
            "image, or install PyTorch for CUDA."
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise UserError(
            f"PyTorch {torch.__version__} cannot start {gpu}: {first_line(error)} Check that the "
            f"driver supports CUDA {torch.version.cuda}."
        ) from None


def _forget_devices() -> None:
    """Reset after a fork, as in a DataLoader worker. CUDA and OpenMP threads do not survive it."""
    _used.clear()
    torch.set_num_threads(1)


@functools.cache
def _is_simulated() -> bool:
    return any(gpu.simulated for gpu in visible_gpus())


def device_of(index: int) -> torch.device:
    if not 0 <= index < (count := len(visible_gpus())):
        raise mx.MXNetError(f"There is no gpu({index}): this host has {count}, numbered from 0.")
    return HOST if _is_simulated() else torch.device("cuda", index)


@functools.cache
def place_at(type_name: str, index: int) -> Place:
    device = device_of(index) if type_name == "gpu" else HOST
    if device.type == "cuda" and _used <= {HOST}:
        torch.cuda.set_device(device)  # or every Horovod rank would open a context on GPU 0 too
    _used.add(device)
    return Place(type_name, index, device)


def place_of(context: Any) -> Place:
    return place_at(context.device_type, context.device_id)


def wait_for(device: torch.device) -> None:
    """Wait for the current stream only: a device sync would break another thread's capture."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def wait_for_all() -> None:
    for device in list(_used):
        wait_for(device)


def _generator(device: torch.device) -> torch.Generator:
    is_cuda = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator


def seed(value: int, index: int | None) -> None:
    """Seed one GPU or all. As in MXNet, seeding all gives each GPU a different sequence."""
    for each in reversed(range(len(visible_gpus()))) if index is None else [index]:
        _generator(device_of(each)).manual_seed(value % 2**32 + (each << 32) * (index is None))


def random_state(device: torch.device) -> Tensor:
    return _generator(device).get_state()


@contextlib.contextmanager
def drawing_from(device: torch.device, state: Tensor | None) -> Iterator[None]:
    """Draw from an earlier `random_state`, or the current one, and restore the state afterwards."""
    before = random_state(device)
    if state is not None:
        _generator(device).set_state(state)
    try:
        yield
    finally:
        _generator(device).set_state(before)


def staging(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Host memory that `device` can copy from and to while it computes."""
    return torch.empty(shape, dtype=dtype, device=HOST, pin_memory=device.type == "cuda")


def upload(staged: Tensor, device: torch.device) -> Tensor:
    """Start a copy to `device`. A large copy overlaps the work that is already queued."""
    if device.type != "cuda" or staged.nbytes < _LARGE_BYTES:
        return staged.to(device, non_blocking=True)
    with torch.cuda.device(device), torch.cuda.stream(_copy_stream(device)):
        tensor = staged.to(device, non_blocking=True)
    computing = torch.cuda.current_stream(device)
    computing.wait_stream(_copy_stream(device))
    tensor.record_stream(computing)
    return tensor


@functools.cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


class Download:
    """An asynchronous copy of a tensor's current values to the host."""

    def __init__(self, tensor: Tensor) -> None:
        self._staged = staging(tensor.shape, tensor.dtype, tensor.device)
        self._staged.copy_(tensor, non_blocking=True)
        self._done = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )

    def result(self) -> Tensor:
        """Wait for the copy, but not for the work that was queued after it."""
        if self._done:
            self._done.synchronize()
        return self._staged


def memory_info(index: int) -> tuple[int, int]:
    """A GPU's free and total memory, in bytes."""
    device = device_of(index)
    return torch.cuda.mem_get_info(device) if device.type == "cuda" else (_SIMULATED_BYTES,) * 2


def empty_cache(context: Any) -> None:
    if context.device_typeid == GPU_TYPE and not _is_simulated():
        free_unused_memory()


def free_unused_memory() -> None:
    gc.collect()  # a dropped network's CUDA graphs are in reference cycles
    torch.cuda.empty_cache()

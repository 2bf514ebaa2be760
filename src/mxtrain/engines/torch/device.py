"""One GPU, or the CPU. PyTorch has no-op streams and events for the CPU, so both share the code."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mxtrain.job.errors import UserError, first_line
from mxtrain.runtime.engine_choice import CPU_ON_PURPOSE, GET_TORCH
from mxtrain.runtime.gpus import Gpu


class Device:
    def __init__(self, gpu: Gpu | None = None) -> None:
        self.is_gpu = gpu is not None and not gpu.simulated
        if gpu and self.is_gpu:
            self.place = _proven(gpu)
            self._api = torch.cuda
            self._generator = torch.cuda.default_generators[gpu.index]
            self.copy_stream = torch.cuda.Stream(self.place)
        else:
            self.place = torch.device("cpu")
            self._api = torch.cpu
            self._generator = torch.default_generator
            self.copy_stream = torch.cpu.Stream()
        self.stream = self._api.current_stream(self.place)

    @property
    def has_graphs(self) -> bool:
        return self.is_gpu

    def computing(self) -> AbstractContextManager[Any]:
        """Switch to the compute stream, and make this the current device."""
        return self._api.stream(self.stream)

    def copying(self) -> AbstractContextManager[Any]:
        return self._api.stream(self.copy_stream)

    def event(self) -> Any:
        # Without `blocking` the wait would spin on a core that could be decoding images.
        return torch.cuda.Event(blocking=True) if self.is_gpu else torch.cpu.Event()

    def wait(self) -> None:
        self._api.synchronize(self.place)

    def seed(self, seed: int) -> None:
        """Seed the generator. This is cheap, and a CUDA graph rereads the seed at each replay."""
        self._generator.manual_seed(seed)

    def floats(self, array: Any) -> Tensor:
        return self.tensor(np.asarray(array, np.float32))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.place)

    def host_memory(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self.is_gpu)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().to("cpu", copy=True).numpy()


def _proven(gpu: Gpu) -> torch.device:
    if not torch.backends.cuda.is_built():
        raise UserError(
            f"This host has {gpu}, but this is PyTorch's CPU build. {GET_TORCH} {CPU_ON_PURPOSE}"
        )
    place = torch.device("cuda", gpu.index)
    try:
        (torch.ones(1, device=place) + 1).item()
    except RuntimeError as error:
        raise UserError(
            f"{gpu} cannot run PyTorch {torch.__version__}: {first_line(error)} Check that the "
            f"driver supports CUDA {torch.version.cuda} and that no other process is using the GPU."
        ) from None
    return place

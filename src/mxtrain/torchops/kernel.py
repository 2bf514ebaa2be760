"""`Kernel`, a translated operator, and the helpers that translations share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes

Operator = Callable[..., Any]
"""A function from input tensors, which it leaves unchanged, to one output or a tuple of them.

An operator that has no inputs still gets one tensor, from which it takes the device.
"""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """An operator with its attributes bound, and the properties that its callers need."""

    run: Operator
    changes: tuple[int, ...] = ()
    """The inputs that MXNet updates. Their new values follow the outputs."""
    fills_with_ones: tuple[int, ...] = ()
    """The inputs that MXNet overwrites with ones."""
    precision: Literal["low", "float32", "any"] = "any"
    """The precision to use in mixed-precision training: 16 bits, float32, or that of the inputs."""
    channels_last: bool = False
    """Whether to convert images to channels-last for tensor cores. Later layers keep the layout."""
    random: bool = False
    capturable: bool = True
    """Whether a CUDA graph can capture it: no pass reads values back or has dynamic shapes."""
    is_loss: bool = False
    """Whether the input gets a gradient even if the output gets none."""
    in_place: Operator | None = None
    """A variant of `run` that writes into the first input."""

    def __call__(self, inputs: Sequence[Tensor], dtype: torch.dtype | None = None) -> Any:
        """The results as a sequence. Floating-point inputs are first cast to `dtype`."""
        if dtype is not None:
            inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        if self.channels_last:
            layout = torch.channels_last
            inputs = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in inputs]
        results = self.run(*inputs)
        return (results,) if isinstance(results, Tensor) else results


Builder = Callable[[Attributes], Operator | Kernel]


def as_kernel(built: Operator | Kernel) -> Kernel:
    return built if isinstance(built, Kernel) else Kernel(built)


def plain(operator: Operator) -> Builder:
    """The builder of an operator that has no attributes."""
    return lambda _: operator


def marked(builders: Mapping[str, Builder], **facts: Any) -> dict[str, Builder]:
    """Wrap builders so that their kernels all have the given fields."""

    def mark(build: Builder) -> Builder:
        return lambda a: dataclasses.replace(as_kernel(build(a)), **facts)

    return {name: mark(build) for name, build in builders.items()}


def as_stored(value: float, dtype: torch.dtype) -> float:
    """Convert a number as an array of `dtype` would store it. PyTorch rejects overflows."""
    if not dtype.is_floating_point:
        return int(value)
    return value * float("inf") if abs(value) > torch.finfo(dtype).max else value


def with_gradient_of(value: Tensor, stand_in: Tensor) -> Tensor:
    """`value`, with its gradient passed to `stand_in`. Used where MXNet's is not the derivative."""
    return _Substitute.apply(value.detach(), stand_in)


class _Substitute(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, stand_in: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient

"""What a translated operator is, and the helpers that translations share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes

Operator = Callable[..., Any]
"""From input tensors, which it leaves unchanged, to one output or a tuple of them.

An operator that has no inputs is given one tensor all the same, which shows it the device.
"""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """An operator with its attributes set, and what its callers must know of it."""

    run: Operator
    changes: tuple[int, ...] = ()
    """The inputs that MXNet updates. Their new values follow the outputs."""
    fills_with_ones: tuple[int, ...] = ()
    """The inputs that MXNet overwrites with ones."""
    precision: Literal["low", "float32", "any"] = "any"
    """In mixed precision, it gains from 16 bits, loses too much in them, or takes what comes."""
    channels_last: bool = False
    """Tensor cores want its images that way, and the layers after it keep them so."""
    random: bool = False
    capturable: bool = True
    """A CUDA graph can hold it: neither pass reads a value back or depends on one for a shape."""
    is_loss: bool = False
    """It gives its input a gradient even if its output gets none."""
    in_place: Operator | None = None
    """The same work, written into the first input."""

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
    """Builders whose kernels all have these fields."""

    def mark(build: Builder) -> Builder:
        return lambda a: dataclasses.replace(as_kernel(build(a)), **facts)

    return {name: mark(build) for name, build in builders.items()}


def as_stored(value: float, dtype: torch.dtype) -> float:
    """A number as an array of this type holds it. PyTorch refuses one that overflows."""
    if not dtype.is_floating_point:
        return int(value)
    return value * float("inf") if abs(value) > torch.finfo(dtype).max else value


def with_gradient_of(value: Tensor, stand_in: Tensor) -> Tensor:
    """`value`, with its gradient passed to `stand_in`: for where MXNet's is not the derivative."""
    return _Substitute.apply(value.detach(), stand_in)


class _Substitute(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, stand_in: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient

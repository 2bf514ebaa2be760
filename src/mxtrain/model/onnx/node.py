"""One MXNet node as a converter sees it, with helpers that emit ONNX operators."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from mxtrain.model.onnx.graph import Shape

END = np.iinfo(np.int64).max
"""In a Slice, the end of an axis of any length."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    """The shape for one sample of the card's size. Only a weight's shape never varies."""


@dataclass
class Node:
    """`node.Add(x, 1.0)` writes an ONNX operator, and returns the name of its output.

    An operand is a name, a `Tensor` or a constant. Floats get the type of the node's first input,
    and integers become int64.
    """

    name: str
    attrs: Mapping[str, str]
    inputs: list[Tensor]
    outputs: list[Tensor]
    first_input: str
    """The name of the model's first input, whose first axis is the batch."""
    written: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)

    @property
    def x(self) -> Tensor:
        return (self.inputs or self.outputs)[0]

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def text(self, name: str, default: str = "") -> str:
        return default if (value := self.attrs.get(name, "None")) == "None" else value

    def flag(self, name: str, default: bool = False) -> bool:
        return self.text(name, str(default)).lower() in ("true", "1")

    def number(self, name: str, default: float = 0.0) -> float:
        return float(self.text(name, str(default)))

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.number(name, default))

    def words(self, name: str) -> list[str]:
        return re.findall(r"[^\s,()\[\]L]+", self.text(name))

    def numbers(self, name: str, default: Sequence[float] = ()) -> list[float]:
        return [*map(float, self.words(name) or default)]

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        return [*map(int, self.words(name))] or [*default]

    def axis(self, default: int = 0) -> int:
        return self.integer("axis", default) % self.rank

    def require(self, name: str, *known: str) -> str:
        """The attribute's value, which must be one of `known`. The first is the default."""
        if (value := self.text(name, known[0])) not in known:
            raise NotImplementedError(f"{name}={value}")
        return value

    def __getattr__(self, operator: str) -> Callable[..., str]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return functools.partial(self.write, operator)

    def write(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.write_several(1, operator, *operands, **attributes)[0]

    def write_several(self, count: int, operator: str, *operands: Any, **given: Any) -> list[str]:
        name = f"{self.name}/{len(self.written)}"
        outputs = [f"{name}:{index}" for index in range(count)]
        names = [*map(self._name_of, operands)]
        self.written.append(helper.make_node(operator, names, outputs, name, **given))
        return outputs

    def cast(self, x: Any, dtype: Any = None) -> str:
        """Casts `x`, by default to the type of the node's output."""
        dtype = np.dtype(self.outputs[0].dtype if dtype is None else dtype)
        if isinstance(x, Tensor) and x.dtype == dtype:
            return x.name
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def size(self, x: Any, *axes: int) -> str:
        """The lengths of these axes when the model runs."""
        return self.Gather(self.Shape(x), axes)

    def joined(self, *parts: Any) -> str:
        """Builds a shape from numbers and results of `size`."""
        return self.Concat(*([p] if isinstance(p, int) else p for p in parts), axis=0)

    def count_to(self, length: Any) -> str:
        return self.Range(0, self.Squeeze(length), 1)

    def part(self, x: Any, axis: int, start: int, end: int = END) -> str:
        return self.Slice(x, [start], [end], [axis])

    def swapped(self, x: Any, rank: int, first: int, second: int) -> str:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self._name_of(x) if order == sorted(order) else self.Transpose(x, perm=order)

    def along(self, values: Any, axis: int) -> str:
        """Reshapes a vector to broadcast along this axis of the first input."""
        return self.Reshape(values, [-1] + [1] * (self.rank - 1 - axis))

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Tensor | str):
            return operand if isinstance(operand, str) else operand.name
        array = np.asarray(operand)
        if not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(
                self.x.dtype if array.size and array.dtype.kind == "f" else "int64"
            )
        name = f"{self.name}/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


Converter = Callable[[Node], str | list[str]]
"""Returns the names of the node's outputs."""

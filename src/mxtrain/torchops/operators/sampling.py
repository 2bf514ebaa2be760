"""Random numbers. They follow MXNet's distributions, and come from PyTorch's generator."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Operator, marked, plain

Draw = Callable[..., Tensor]
"""Draws samples, given an empty array and the distribution's parameters as numbers or arrays."""
Distribution = tuple[Draw, dict[str, float]]
"""A `Draw`, with the names and defaults of its parameters."""

DISTRIBUTIONS: dict[str, Distribution] = {
    "uniform": (lambda x, low, high: x.uniform_() * (high - low) + low, {"low": 0, "high": 1}),
    "normal": (lambda x, loc, scale: x.normal_() * scale + loc, {"loc": 0, "scale": 1}),
    "gamma": (
        lambda x, alpha, beta: torch._standard_gamma(x.zero_() + alpha) * beta,
        {"alpha": 1, "beta": 1},
    ),
    "exponential": (lambda x, rate: x.exponential_() / rate, {"lam": 1}),
    "poisson": (lambda x, rate: torch.poisson(x.zero_() + rate), {"lam": 1}),
}
_POSITIVE = ("scale", "alpha", "beta", "lam")


def _drawn(
    draw: Draw, like: Tensor, shape: Sequence[int], dtype: torch.dtype, *parameters: Tensor | float
) -> Tensor:
    empty = like.new_empty(shape, dtype=torch.promote_types(dtype, torch.float32))
    return draw(empty, *parameters).to(dtype)


def _parameters(a: Attributes, defaults: dict[str, float]) -> list[float]:
    values = {name: a.number(name, default) for name, default in defaults.items()}
    for name in values.keys() & _POSITIVE:
        if values[name] <= 0:  # let MXNet raise its own error
            raise Untranslatable(f"{name}={values[name]}")
    return list(values.values())


def with_numbers(
    distribution: Distribution, shape_name: str = "shape"
) -> Callable[[Attributes], Operator]:
    def build(a: Attributes) -> Operator:
        draw, parameters = distribution[0], _parameters(a, distribution[1])
        shape, dtype = a.integers(shape_name), a.dtype(default=torch.float32)
        return lambda like: _drawn(draw, like, shape, dtype, *parameters)

    return build


def _like(distribution: Distribution) -> Builder:
    def build(a: Attributes) -> Operator:
        draw, parameters = distribution[0], _parameters(a, distribution[1])
        return lambda x: _drawn(draw, x, x.shape, x.dtype, *parameters)

    return build


def _with_arrays(distribution: Distribution) -> Builder:
    def build(a: Attributes) -> Operator:
        each, dtype = a.integers("shape"), a.dtype(default=torch.float32)

        def sample(*xs: Tensor) -> Tensor:
            spread = [x.detach().reshape(*x.shape, *(1,) * len(each)) for x in xs]
            return _drawn(distribution[0], xs[0], (*xs[0].shape, *each), dtype, *spread)

        return sample

    return build


def _integers(a: Attributes) -> Operator:
    low, high, shape = a.integer("low"), a.integer("high"), a.integers("shape")
    dtype = a.dtype(default=torch.int32)
    return lambda like: like.new_empty(shape, dtype=dtype).random_(low, high)


def _multinomial(a: Attributes) -> Operator:
    each, dtype, with_logs = a.integers("shape"), a.dtype(default=torch.int32), a.flag("get_prob")

    def sample(p: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        # PyTorch's multinomial reads the probabilities back to check them.
        rows, shape = p.reshape(-1, p.shape[-1]), (*p.shape[:-1], *each) or (1,)
        bounds = rows.detach().double().cumsum(1)
        points = bounds.new_empty(shape).uniform_().reshape(len(rows), -1)
        chosen = torch.searchsorted(bounds, points, right=True).clamp_max(p.shape[-1] - 1)
        classes = chosen.reshape(shape).to(dtype)
        return (classes, rows.gather(1, chosen).log().reshape(shape)) if with_logs else classes

    return sample


def _shuffle(x: Tensor) -> Tensor:
    return x.detach().index_select(0, x.new_empty(len(x), dtype=torch.float64).uniform_().argsort())


OPERATORS = marked(
    {
        **{f"_random_{name}": with_numbers(each) for name, each in DISTRIBUTIONS.items()},
        **{f"_random_{name}_like": _like(each) for name, each in DISTRIBUTIONS.items()},
        **{f"_sample_{name}": _with_arrays(each) for name, each in DISTRIBUTIONS.items()},
        "_random_randint": _integers,
        "_sample_multinomial": _multinomial,
        "_shuffle": plain(_shuffle),
    },
    random=True,
)

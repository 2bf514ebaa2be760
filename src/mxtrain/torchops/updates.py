"""MXNet's update operators as `foreach` kernels, each of which updates many weights at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

Tensors = list[Tensor]
Numbers = Mapping[str, float]


class Formula(NamedTuple):
    apply: Callable[..., None]
    """Updates in place, given hyperparameters, weights, their scaled gradients and their states."""
    states: int
    defaults: Numbers
    """The defaults of the attributes that are specific to this formula."""


@dataclass(frozen=True)
class UpdateOperator:
    formula: Formula
    keeps_master: bool
    """Whether a float32 master copy of each weight follows its states."""

    @property
    def width(self) -> int:
        """The number of inputs per weight."""
        return 2 + self.formula.states + self.keeps_master

    @property
    def defaults(self) -> Numbers:
        return {"lr": 0, "wd": 0, "rescale_grad": 1, "clip_gradient": -1, **self.formula.defaults}

    def apply(self, numbers: Numbers, rows: Sequence[Sequence[Tensor]]) -> None:
        """Update the weights, one per row of inputs. All rows have the same types and device."""
        stored, given, *states = map(list, zip(*rows, strict=True))
        if self.keeps_master:
            weights = states.pop()
            torch._foreach_copy_(gradients := [torch.empty_like(w) for w in weights], given)
            torch._foreach_mul_(gradients, numbers["rescale_grad"])
        else:
            weights, gradients = stored, list(torch._foreach_mul(given, numbers["rescale_grad"]))
        self.formula.apply(numbers, weights, gradients, *states)
        if self.keeps_master:
            torch._foreach_copy_(stored, weights)


def _clip(xs: Tensors, limit: float) -> Tensors:
    if limit >= 0:
        torch._foreach_clamp_min_(xs, -limit)
        torch._foreach_clamp_max_(xs, limit)
    return xs


def _decay(n: Numbers, weights: Tensors, xs: Tensors) -> Tensors:
    if n["wd"]:
        torch._foreach_add_(xs, weights, alpha=n["wd"])
    return xs


def _average_square(averages: Tensors, xs: Tensors, keep: float) -> None:
    torch._foreach_mul_(averages, keep)
    torch._foreach_addcmul_(averages, xs, xs, 1 - keep)


def _moments(n: Numbers, g: Tensors, means: Tensors, squares: Tensors) -> None:
    torch._foreach_lerp_(means, g, 1 - n["beta1"])
    _average_square(squares, g, n["beta2"])


def _spreads(squares: Tensors, epsilon: float, correction: float = 1.0) -> Tensors:
    roots = torch._foreach_sqrt(squares)
    if correction != 1:
        torch._foreach_div_(roots, correction**0.5)
    torch._foreach_add_(roots, epsilon)
    return list(roots)


def _sgd(n: Numbers, w: Tensors, g: Tensors) -> None:
    torch._foreach_add_(w, _decay(n, w, _clip(g, n["clip_gradient"])), alpha=-n["lr"])


def _sgd_momentum(n: Numbers, w: Tensors, g: Tensors, velocity: Tensors) -> None:
    torch._foreach_mul_(velocity, n["momentum"])
    torch._foreach_add_(velocity, _decay(n, w, _clip(g, n["clip_gradient"])), alpha=-n["lr"])
    torch._foreach_add_(w, velocity)


def _nag(n: Numbers, w: Tensors, g: Tensors, velocity: Tensors) -> None:
    decayed = torch._foreach_add(_clip(g, n["clip_gradient"]), w, alpha=n["wd"])
    torch._foreach_mul_(velocity, n["momentum"])
    torch._foreach_add_(w, decayed, alpha=-n["lr"] * (1 + n["momentum"]))
    torch._foreach_add_(w, velocity, alpha=n["momentum"])
    torch._foreach_add_(velocity, _decay(n, w, g), alpha=-n["lr"])  # the new weights' decay


def _adam(n: Numbers, w: Tensors, g: Tensors, means: Tensors, squares: Tensors) -> None:
    _moments(n, _clip(_decay(n, w, g), n["clip_gradient"]), means, squares)
    torch._foreach_addcdiv_(w, means, _spreads(squares, n["epsilon"]), -n["lr"])


def _adamw(n: Numbers, w: Tensors, g: Tensors, means: Tensors, squares: Tensors) -> None:
    if not 0 < abs(n["rescale_grad"]) < float("inf"):  # scripts skip a step this way
        return
    _moments(n, _clip(g, n["clip_gradient"]), means, squares)
    torch._foreach_mul_(w, 1 - n["eta"] * n["wd"])
    torch._foreach_addcdiv_(w, means, _spreads(squares, n["epsilon"]), -n["eta"] * n["lr"])


def _lamb(n: Numbers, w: Tensors, g: Tensors, means: Tensors, squares: Tensors) -> None:
    _moments(n, _clip(g, n["clip_gradient"]), means, squares)
    first, second = (1 - n["bias_correction"] * n[beta] ** n["t"] for beta in ("beta1", "beta2"))
    steps = list(torch._foreach_div(means, _spreads(squares, n["epsilon"], second)))
    torch._foreach_div_(steps, first)
    sizes, lengths = (torch.stack(torch._foreach_norm(xs)) for xs in (w, _decay(n, w, steps)))
    sizes = sizes.clamp_min(n["lower_bound"])
    sizes = sizes.clamp_max(n["upper_bound"]) if n["upper_bound"] >= 0 else sizes
    ratios = torch.where((sizes == 0) | (lengths == 0), 1, sizes / lengths)
    torch._foreach_addcmul_(w, steps, ratios.unbind(), -n["lr"])


def _rmsprop(n: Numbers, w: Tensors, g: Tensors, squares: Tensors) -> None:
    _average_square(squares, _clip(_decay(n, w, g), n["clip_gradient"]), n["gamma1"])
    roots = torch._foreach_sqrt(torch._foreach_add(squares, n["epsilon"]))
    torch._foreach_addcdiv_(w, g, roots, -n["lr"])
    _clip(w, n["clip_weights"])


def _centred_rmsprop(
    n: Numbers, w: Tensors, g: Tensors, squares: Tensors, means: Tensors, velocity: Tensors
) -> None:
    _average_square(squares, _clip(_decay(n, w, g), n["clip_gradient"]), n["gamma1"])
    torch._foreach_lerp_(means, g, 1 - n["gamma1"])
    variances = torch._foreach_add(torch._foreach_addcmul(squares, means, means, -1), n["epsilon"])
    torch._foreach_mul_(velocity, n["gamma2"])
    torch._foreach_addcdiv_(velocity, g, torch._foreach_sqrt(variances), -n["lr"])
    torch._foreach_add_(w, velocity)
    _clip(w, n["clip_weights"])


def _signsgd(n: Numbers, w: Tensors, g: Tensors) -> None:
    torch._foreach_add_(w, _decay(n, w, list(torch._foreach_sign(g))), alpha=-n["lr"])


def _signum(n: Numbers, w: Tensors, g: Tensors, velocity: Tensors) -> None:
    torch._foreach_mul_(velocity, n["momentum"])
    g = _decay(n, w, _clip(g, n["clip_gradient"]))
    torch._foreach_add_(velocity, g, alpha=n["momentum"] - 1)
    torch._foreach_mul_(w, 1 - n["lr"] * n["wd_lh"])
    torch._foreach_add_(w, torch._foreach_sign(velocity), alpha=n["lr"])


def _ftml(
    n: Numbers, w: Tensors, g: Tensors, scales: Tensors, squares: Tensors, totals: Tensors
) -> None:
    _average_square(squares, _clip(_decay(n, w, g), n["clip_grad"]), n["beta2"])
    new = _spreads(squares, n["epsilon"], 1 - n["beta2"] ** n["t"])
    torch._foreach_mul_(new, 1 - n["beta1"] ** n["t"])
    torch._foreach_div_(new, n["lr"])
    torch._foreach_lerp_(totals, g, 1 - n["beta1"])
    torch._foreach_addcmul_(totals, torch._foreach_add(new, scales, alpha=-n["beta1"]), w, -1)
    torch._foreach_copy_(scales, new)
    torch._foreach_copy_(w, torch._foreach_neg(torch._foreach_div(totals, new)))


def _ftrl(n: Numbers, w: Tensors, g: Tensors, totals: Tensors, squares: Tensors) -> None:
    before = torch._foreach_sqrt(squares)
    torch._foreach_addcmul_(squares, _clip(g, n["clip_gradient"]), g)
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(totals, g)
    growth = torch._foreach_div(torch._foreach_sub(roots, before), n["lr"])
    torch._foreach_addcmul_(totals, growth, w, -1)
    torch._foreach_add_(roots, n["beta"] + n["wd"] * n["lr"])
    shrunk = torch._foreach_sub(_clip([total.clone() for total in totals], n["lamda1"]), totals)
    torch._foreach_copy_(w, torch._foreach_div(torch._foreach_mul(shrunk, n["lr"]), roots))


_BETAS = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
_RMS = {"gamma1": 0.95, "epsilon": 1e-8, "clip_weights": -1}
_TRUST = {"epsilon": 1e-6, "t": 1, "bias_correction": 1, "lower_bound": -1, "upper_bound": -1}
_FORMULAS = {
    "sgd": Formula(_sgd, 0, {}),
    "sgd_mom": Formula(_sgd_momentum, 1, {"momentum": 0}),
    "nag_mom": Formula(_nag, 1, {"momentum": 0}),
    "adam": Formula(_adam, 2, _BETAS),
    "adamw": Formula(_adamw, 2, _BETAS | {"eta": 1}),
    "lamb": Formula(_lamb, 2, _BETAS | _TRUST),
    "rmsprop": Formula(_rmsprop, 1, _RMS),
    "rmspropalex": Formula(_centred_rmsprop, 3, _RMS | {"gamma2": 0.9}),
    "signsgd": Formula(_signsgd, 0, {}),
    "signum": Formula(_signum, 1, {"momentum": 0, "wd_lh": 0}),
    "ftml": Formula(_ftml, 3, _BETAS | {"beta1": 0.6, "t": 1, "clip_grad": -1}),
    "ftrl": Formula(_ftrl, 2, {"lamda1": 0.01, "beta": 1}),
}
UPDATES = {
    f"{prefix}{master}{name}_update": UpdateOperator(formula, bool(master))
    for name, formula in _FORMULAS.items()
    for prefix in ("", "_", "multi_", "_multi_", "preloaded_multi_")
    for master in ("", "mp_")
}
"""Update operators by name, such as `multi_mp_sgd_mom_update`. MXNet lacks some combinations."""

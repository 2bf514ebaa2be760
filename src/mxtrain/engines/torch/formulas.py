"""MXNet 1.9's update formulas, quirks included. Each changes the weights and slots in place.

They differ in whether weight decay is added before or after clipping, and none matches the PyTorch
optimizer of the same name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mxtrain.engines.updates import adam_correction, nadam_momentum, nadam_product

FACTORS = 3


@dataclass(frozen=True)
class Update:
    """The inputs of an update. Tensors are flattened and joined, so one kernel covers them all."""

    stock: Any
    """MXNet's optimizer, for its settings and their defaults."""
    weights: Tensor
    gradients: Tensor
    slots: Mapping[int, Tensor]
    lr: Tensor
    decay: Tensor | None
    factors: Sequence[Tensor]
    """The result of `factors()` for this step."""
    trust: Callable[[Tensor, Callable[[Tensor, Tensor, Tensor], Tensor]], Tensor]
    """Per-element trust ratios, from each tensor's weight norm, norm in the argument and decay."""

    def clipped(self, x: Tensor) -> Tensor:
        limit = self.stock.clip_gradient
        return x if limit is None else x.clamp(-limit, limit)

    def decayed(self, x: Tensor) -> Tensor:
        return x if self.decay is None else x.addcmul(self.weights, self.decay)

    def descend(self, direction: Tensor) -> None:
        self.weights.addcmul_(direction, self.lr, value=-1)

    def moments(self, g: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.slots[0].lerp_(g, 1 - self.stock.beta1)
        return mean, _average_square(self.slots[1], g, self.stock.beta2)


def factors(kind: str, stock: Any, count: int) -> tuple[float, ...]:
    """The scalar factors of update number `count`, computed on the host in double precision."""
    found: tuple[float, ...] = ()
    if kind in ("adam", "adamw"):
        found = (adam_correction(stock.beta1, stock.beta2, count),)
    elif kind in ("adamax", "ftml", "lamb"):
        found = (1 - stock.beta1**count, 1 - stock.beta2**count)
    elif kind == "nadam":
        now, then = (nadam_momentum(stock.beta1, each) for each in (count, count + 1))
        product = nadam_product(stock.beta1, count)
        found = ((1 - now) / (1 - product), then / (1 - product * then), 1 - stock.beta2**count)
    return found + (0.0,) * (FACTORS - len(found))


def _average_square(slot: Tensor, x: Tensor, keep: float) -> Tensor:
    return slot.mul_(keep).addcmul_(x, x, value=1 - keep)


def _sgd(u: Update, lr: Tensor | None = None) -> None:
    g, lr = u.decayed(u.clipped(u.gradients)), u.lr if lr is None else lr
    if u.slots:
        u.weights.add_(u.slots[0].mul_(u.stock.momentum).addcmul_(g, lr, value=-1))
    else:
        u.weights.addcmul_(g, lr, value=-1)


def _lars(u: Update) -> None:
    def ratio(weight: Tensor, gradient: Tensor, decay: Tensor) -> Tensor:
        return u.stock.eta * weight / (gradient + decay * weight + u.stock.eps)

    _sgd(u, u.lr * u.trust(u.gradients, ratio))


def _nag(u: Update) -> None:
    if not u.slots:
        _sgd(u)
        return
    g, momentum = u.clipped(u.gradients), u.stock.momentum
    velocity = u.slots[0].mul_(momentum)
    u.weights.addcmul_(u.decayed(g), u.lr, value=-1 - momentum).add_(velocity, alpha=momentum)
    velocity.addcmul_(u.decayed(g), u.lr, value=-1)  # with the decay of the new weights


def _signum(u: Update) -> None:
    if u.slots:
        average = u.slots[0].lerp_(-u.decayed(u.clipped(u.gradients)), 1 - u.stock.momentum)
        u.descend(-average.sign())
    else:
        u.descend(u.decayed(u.gradients.sign()))


def _adam(u: Update, g: Tensor | None = None) -> None:
    mean, square = u.moments(u.clipped(u.decayed(u.gradients) if g is None else g))
    u.weights.addcmul_(mean / square.sqrt().add_(u.stock.epsilon), u.lr * u.factors[0], value=-1)


def _adamw(u: Update) -> None:
    if u.decay is not None:
        u.weights.mul_(1 - u.lr * u.decay)
    _adam(u, u.gradients)


def _adamax(u: Update) -> None:
    g = u.clipped(u.decayed(u.gradients))
    mean = u.slots[0].lerp_(g, 1 - u.stock.beta1)
    peak = u.slots[1].clamp_(min=1e-30).mul_(u.stock.beta2)  # as in the MXNet engine: never 0
    torch.maximum(peak, g.abs(), out=peak)
    u.descend(mean / peak / u.factors[0])


def _nadam(u: Update) -> None:
    g = u.clipped(u.decayed(u.gradients))
    mean, square = u.moments(g)
    ahead = (g * u.factors[0]).addcmul_(mean, u.factors[1])
    u.descend(ahead / (square / u.factors[2]).sqrt_().add_(u.stock.epsilon))


def _lamb(u: Update) -> None:
    mean, square = u.moments(u.clipped(u.gradients))
    spread = (square / u.factors[1]).sqrt_().add_(u.stock.epsilon)
    direction = u.decayed(mean / u.factors[0] / spread)
    u.descend(direction * u.trust(direction, lambda weight, own, _: weight / own))


def _rmsprop(u: Update) -> None:
    g = u.clipped(u.decayed(u.gradients))
    square = _average_square(u.slots[0], g, u.stock.gamma1)
    u.descend(g / (square + u.stock.epsilon).sqrt_())


def _adagrad(u: Update) -> None:
    g = u.clipped(u.gradients)
    total = u.slots[0].addcmul_(g, g)
    u.descend(u.decayed(g / (total + u.stock.float_stable_eps).sqrt_()))


def _adadelta(u: Update) -> None:
    g, eps = u.clipped(u.gradients), u.stock.epsilon
    square = _average_square(u.slots[0], g, u.stock.rho)
    change = (u.slots[1] + eps).sqrt_() / (square + eps).sqrt_() * g
    _average_square(u.slots[1], change, u.stock.rho)
    u.weights.sub_(u.decayed(change))


def _ftml(u: Update) -> None:
    g, beta1 = u.clipped(u.decayed(u.gradients)), u.stock.beta1
    last, square, total = u.slots[0], _average_square(u.slots[1], g, u.stock.beta2), u.slots[2]
    scale = (square / u.factors[1]).sqrt_().add_(u.stock.epsilon) * (u.factors[0] / u.lr)
    total.lerp_(g, 1 - beta1).addcmul_(scale - beta1 * last, u.weights, value=-1)
    last.copy_(scale)
    u.weights.copy_(-total / scale)


def _ftrl(u: Update) -> None:
    g, total, squares, l1 = u.clipped(u.gradients), u.slots[0], u.slots[1], u.stock.lamda1
    before = squares.sqrt()
    root = squares.addcmul_(g, g).sqrt()
    total.add_(g - (root - before) * u.weights / u.lr)
    scale = (u.stock.beta + root) / u.lr + (0 if u.decay is None else u.decay)
    u.weights.copy_((total.sign() * l1 - total) / scale * (total.abs() > l1))


def _dcasgd(u: Update) -> None:
    g, previous = u.clipped(u.gradients), u.slots[1]
    direction = u.decayed(g) + u.stock.lamda * g * g * (u.weights - previous)
    previous.copy_(u.weights)
    u.descend(direction)


def _sgld(u: Update) -> None:
    u.descend(u.decayed(u.clipped(u.gradients)) / 2)
    u.weights.addcmul_(torch.randn_like(u.weights), u.lr.sqrt())


FORMULAS: dict[str, Callable[[Update], None]] = {
    "sgd": _sgd,
    "nag": _nag,
    "adam": _adam,
    "adamw": _adamw,
    "rmsprop": _rmsprop,
    "adadelta": _adadelta,
    "adagrad": _adagrad,
    "adamax": _adamax,
    "dcasgd": _dcasgd,
    "ftml": _ftml,
    "ftrl": _ftrl,
    "lamb": _lamb,
    "lars": _lars,
    "nadam": _nadam,
    "sgld": _sgld,
    "signum": _signum,
}

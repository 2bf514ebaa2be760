"""`table_mlp`: an MLP for tables, after RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024)."""

import math
from collections.abc import Sequence
from typing import Any

from mxtrain.model.input import DATA
from mxtrain.networks.ensemble import mean_of_members
from mxtrain.networks.small import dense
from mxtrain.runtime.mxnet_import import mx

_WAVES, _EMBEDDING_WIDTH = 8, 3
_FREQUENCY_STD = 0.2 * math.pi
_FAST = 6
"""The learning rate multiplier of the frequencies and the inputs' scales."""
_NUMBER_DECAY, _FLAG_DECAY = 3, 20
"""Scales decay so strongly that an input which does not help fades out. Flags overfit most."""


def table_mlp(
    outputs: int,
    features: int,
    embedded: int,
    members: int,
    hidden_units: Sequence[int],
    dropout: float,
) -> Any:
    """The first `embedded` of the `features` get an embedding beside their own value."""
    x = mx.sym.clip(mx.sym.var(DATA), -100, 100)  # so that float16 holds its square
    x = x / mx.sym.sqrt(mx.sym.square(x) * (1 / 9) + 1)  # clips smoothly to ±3
    scales = [_scale("number", embedded or features, _NUMBER_DECAY)]
    if 0 < embedded < features:
        scales.append(_scale("flag", features - embedded, _FLAG_DECAY))
    if embedded:
        numbers = mx.sym.slice_axis(x, axis=1, begin=0, end=embedded)
        x = mx.sym.concat(x, _periodic_embedding(numbers, embedded), dim=1)
        scales.append(_scale("embedding", embedded * _EMBEDDING_WIDTH, _NUMBER_DECAY))
    x = mx.sym.broadcast_mul(x, mx.sym.concat(*scales, dim=1) if embedded else scales[0])
    bodies = [x] * members
    for number, units in enumerate(hidden_units, 1):
        bodies = [dense(h, f"member{m}_fc{number}", units, dropout) for m, h in enumerate(bodies)]
    x = mean_of_members(bodies)
    weight = mx.sym.var("head_weight", init=mx.init.Normal(0.01))
    return mx.sym.FullyConnected(x, weight, num_hidden=outputs, name="head")


def _scale(name: str, width: int, decay: float) -> Any:
    init = mx.init.One()
    return mx.sym.var(f"{name}_scale", shape=(1, width), init=init, lr_mult=_FAST, wd_mult=decay)


def _periodic_embedding(x: Any, features: int) -> Any:
    """Learnt mixtures of sines of each feature, with which an MLP can form sharp steps."""

    def variable(name: str, rows: int, columns: int, init: Any, **multipliers: float) -> Any:
        shape = (features, rows, columns)
        return mx.sym.var(f"embedding_{name}", shape=shape, init=init, **multipliers)

    waves = mx.sym.concat(
        variable("frequency", _WAVES, 1, mx.init.Normal(_FREQUENCY_STD), lr_mult=_FAST),
        variable("phase", _WAVES, 1, mx.init.Uniform(math.pi)),
        dim=2,
    )
    mixtures = variable("weight", _EMBEDDING_WIDTH, _WAVES, mx.init.Uniform(_WAVES**-0.5))
    # A row of ones brings the phase into the product: MXNet's broadcasts are slow on a CPU.
    x = mx.sym.expand_dims(mx.sym.transpose(x, axes=(1, 0)), axis=1)
    x = mx.sym.sin(mx.sym.batch_dot(waves, mx.sym.concat(x, x * 0 + 1, dim=1)))
    x = mx.sym.reshape(mx.sym.batch_dot(mixtures, x), shape=(features * _EMBEDDING_WIDTH, -1))
    return mx.sym.transpose(x, axes=(1, 0))

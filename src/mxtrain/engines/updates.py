"""Optimizer details that both engines share, so that either can resume the other's checkpoint."""

import functools
import math
from typing import Any

from numpy.typing import NDArray

from mxtrain.engines.buckets import Layout
from mxtrain.engines.protocol import Arrays, Step

LOSS_SCALE = "loss_scale"
"""The optimizer state's key for the float16 loss scale and the steps since its last overflow."""
INITIAL_SCALE = 2.0**15
GROWTH_INTERVAL = 2000
SCALE_LIMITS = (1.0, 2.0**24)

PER_TENSOR = ("lars", "lamb")
"""These optimizers scale by each tensor's norm."""
_NADAM_STEPS_TO_UNDERFLOW = 2000

# The state of a weight that gets no gradient decays into subnormal numbers and stays there, and
# under weight decay so does the weight. Intel CPUs are many times slower on subnormals, so tiny
# values are set to 0 while they are still normal. The processor's flush-to-zero mode would also
# work, but it would have to be set in the user's threads.
_FLUSH_INTERVAL = 100
SMALLEST_STATE, SMALLEST_WEIGHT = 1e-32, 1e-24


def flushes_tiny_values(step: Step) -> bool:
    """Whether this step zeroes tiny values. It depends on the number, so a resumed run matches."""
    return (step.number + 1) % _FLUSH_INTERVAL == 0


def saved_slot(index: int, layout: Layout, state: Arrays) -> Arrays:
    """One slot's saved state, by weight. `index` is its position in MXNet's `create_state`."""
    return {name: state[key] for name in layout.places if (key := f"{index}/{name}") in state}


def named_slot(index: int, layout: Layout, flat: NDArray[Any]) -> Arrays:
    return {f"{index}/{name}": array for name, array in layout.views(flat).items()}


def adam_correction(beta1: float, beta2: float, count: int) -> float:
    """Adam's bias correction of the learning rate for update number `count`, counted from 1."""
    return math.sqrt(1 - beta2**count) / (1 - beta1**count)


def nadam_momentum(beta1: float, count: int) -> float:
    return beta1 * (1 - 0.5 * 0.96 ** (count * 0.004))


def nadam_product(beta1: float, steps: int) -> float:
    """The product of Nadam's momenta over the first `steps` steps."""
    return _nadam_product(beta1, min(steps, _NADAM_STEPS_TO_UNDERFLOW))


@functools.lru_cache(maxsize=1)
def _nadam_product(beta1: float, steps: int) -> float:
    return math.prod(nadam_momentum(beta1, count) for count in range(1, steps + 1))

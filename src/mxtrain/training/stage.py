"""What an algorithm hands to the loop."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mxtrain.job.metrics import Metrics
from mxtrain.training.engine import Arrays, Graph, UpdateRule

Sums = dict[str, float]
"""Each metric added up over samples, and their count under `samples`."""


@dataclass(frozen=True)
class Work:
    """One host's batch, ready for an engine."""

    inputs: Arrays
    measure: Callable[[list[NDArray[Any]]], Sums]
    """Scores the graph's outputs for this batch."""


@dataclass(frozen=True)
class Validation:
    graph: Graph
    batches: Callable[[], Generator[Work, None, None]]


@dataclass(frozen=True)
class Stage:
    graph: Graph
    rule: UpdateRule
    steps: int
    steps_per_epoch: int
    rate: Callable[[int], float]
    batches: Callable[[int, int], Generator[Work, None, None]]
    """Those of the steps from the first argument up to the second."""
    validation: Validation | None = None


def add_sums(total: Sums, more: Sums) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0.0) + value


def means(sums: Sums) -> Metrics:
    count = sums.get("samples")
    return {name: sums[name] / count for name in sums if name != "samples"} if count else {}

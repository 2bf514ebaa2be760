"""Scores weights on the validation data of all hosts."""

import collections
import contextlib

from mxtrain.job.metrics import Metrics
from mxtrain.job.team import Pulse, Team
from mxtrain.training.engine import LAG, Arrays, Engine, Pending
from mxtrain.training.stage import Sums, Validation, Work, add_sums, means


def validate(
    validation: Validation, weights: Arrays, engine: Engine, team: Team, pulse: Pulse
) -> Metrics | None:
    """The metrics and `samples`, or None if the job was asked to stop meanwhile."""
    predict = engine.predictor(validation.graph, weights)
    pending: collections.deque[tuple[Work, Pending]] = collections.deque()
    sums: Sums = {}

    def measure_down_to(count: int) -> None:
        while len(pending) > count:
            work, outputs = pending.popleft()
            add_sums(sums, work.measure(outputs()))
            pulse.advance()

    whole = True
    with contextlib.closing(validation.batches()) as batches:
        for work in batches:
            if pulse.stop_wanted:
                whole = False
                break
            pending.append((work, predict(work.inputs)))
            measure_down_to(LAG)
    measure_down_to(0)

    total: Sums = {}
    for host_sums in team.gather(sums if whole else None):
        if host_sums is None:
            return None
        add_sums(total, host_sums)
    return {**means(total), "samples": int(total.get("samples", 0))}

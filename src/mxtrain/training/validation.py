"""Scores weights on the validation data of all hosts."""

import contextlib

from mxtrain.job.metrics import Metrics, Sums
from mxtrain.job.team import Pulse, Team
from mxtrain.training.engine import Arrays, Engine
from mxtrain.training.in_flight import InFlight
from mxtrain.training.stage import Validation, add_sums, means


def validate(
    validation: Validation, weights: Arrays, engine: Engine, team: Team, pulse: Pulse
) -> Metrics | None:
    """The metrics and `samples`, or None if the job was asked to stop meanwhile."""
    predict = engine.predictor(validation.graph, weights)
    in_flight = InFlight(pulse)
    whole = True
    with contextlib.closing(validation.batches()) as batches:
        for work in batches:
            if pulse.stop_wanted:
                whole = False
                break
            in_flight.add(work, predict(work.inputs))
    in_flight.score()
    sums: Sums = {}
    for scores in in_flight.take():
        add_sums(sums, scores)

    total: Sums = {}
    for host_sums in team.gather(sums if whole else None):
        if host_sums is None:
            return None
        add_sums(total, host_sums)
    return {**means(total), "samples": int(total.get("samples", 0))}

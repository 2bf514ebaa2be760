"""Goes over the validation data once more, for what the report shows of a classifier."""

import collections
import heapq
import itertools
import json
from typing import Any

import numpy as np

from mxtrain.algorithms.context import Context
from mxtrain.algorithms.sweeping import example, swept
from mxtrain.data.batches import Data
from mxtrain.job.logs import log
from mxtrain.job.team import gather_bytes
from mxtrain.results.report.classes import Mistake, Tally, class_sections
from mxtrain.results.report.markup import paragraph
from mxtrain.results.report.pictures import Example
from mxtrain.training.engine import Arrays, Engine
from mxtrain.training.stage import Validation

_MISTAKES = 24


def report_sections(
    validation: Validation | None, data: Data, context: Context, engine: Engine, weights: Arrays
) -> list[str]:
    if not validation:
        return [paragraph("For figures by class, add validation data or set validation_split.")]
    try:
        own = _examine(validation, data, context, engine, weights)
    except Exception as error:  # the other hosts wait for this one's answer
        log.warning("The report lacks its figures by class: %r", error)
        own = None
    hosts = list(map(json.loads, gather_bytes(context.team, json.dumps(own).encode())))
    if None in hosts or context.team.rank:
        return []
    tally = Tally(sum(np.array(host["counts"]) for host in hosts), collections.Counter())
    for truth, guess, count in itertools.chain(*(host["pairs"] for host in hosts)):
        tally.pairs[truth, guess] += count
    worst = heapq.nlargest(
        _MISTAKES, itertools.chain(*(host["mistakes"] for host in hosts)), key=lambda row: row[0]
    )
    mistakes = [Mistake(sure, truth, guess, Example(*it)) for sure, truth, guess, it in worst]
    return class_sections(data.classes, tally, mistakes)


def _examine(
    validation: Validation, data: Data, context: Context, engine: Engine, weights: Arrays
) -> dict[str, Any] | None:
    tally = Tally.empty(len(data.classes))
    worst: list[tuple[Any, ...]] = []
    predict = engine.predictor(validation.graph, weights)
    for batch, (scores,) in swept(data.validation, predict, context.pulse):
        labels, scores, indices = (
            each[batch.real] for each in (batch.labels, scores, batch.indices)
        )
        if labels.ndim == 2:
            truth, guess = labels > 0.5, scores > 0.5
            wrongness = np.abs(labels - scores).max(axis=1)
        else:
            best, classes = scores.argmax(axis=1), np.arange(len(data.classes))
            truth, guess, wrongness = (
                labels[:, None] == classes,
                best[:, None] == classes,
                scores.max(axis=1),
            )
            tally.pairs.update(zip(labels.tolist(), best.tolist(), strict=True))
        tally.add(truth, guess)
        for row in np.flatnonzero((truth != guess).any(axis=1)):
            places = [np.flatnonzero(flags[row]).tolist() for flags in (truth, guess)]
            worst.append((float(wrongness[row]), *places, int(indices[row])))
        worst = heapq.nlargest(_MISTAKES, worst)
    if context.pulse.stop_wanted:
        return None
    return {
        "counts": tally.counts.tolist(),
        "pairs": [(*pair, count) for pair, count in tally.pairs.items()],
        "mistakes": [(*row[:3], example(data.validation, row[3])) for row in worst],
    }

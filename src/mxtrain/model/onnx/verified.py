"""Builds an ONNX model, making an axis dynamic only if it matches MXNet at a second size."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log
from mxtrain.model.card import ModelCard
from mxtrain.model.onnx.comparison import Comparison
from mxtrain.model.onnx.graph import Arrays, Graph, Shape, Sizes
from mxtrain.model.onnx.probes import Trial, draw, other_sizes
from mxtrain.model.onnx.session import RuntimeFailure, Session
from mxtrain.model.onnx.translation import Axes, Fault, Translation
from mxtrain.runtime.mxnet_import import mx

_MOST_BYTES = 2**31 - 2**24
"""Protobuf's limit, less some room for the graph."""


class _NotExportable(Exception):
    """What is wrong with a model as a whole."""


def verified_model(
    symbol_json: str, weights: Mapping[str, NDArray[Any]], card: ModelCard
) -> tuple[bytes, float]:
    """The file's content, and the largest difference from MXNet that was seen."""
    try:
        graph = Graph(symbol_json, weights, card)
        if sum(array.nbytes for array in graph.weights.values()) > _MOST_BYTES:
            raise _NotExportable("has more than the 2 GB of weights that an ONNX file can hold")
        return _verified(graph)
    except Fault as fault:
        reason, advice = str(fault), "Replace that operator, or use"
    except (RuntimeFailure, _NotExportable) as failure:
        reason, advice = f"it {failure}", "Use"
    except mx.MXNetError as error:
        said = excerpt(str(error).rpartition("MXNetError: ")[2].strip(), 300)
        reason, advice = f"MXNet cannot run it on a CPU: {said}", "Check the inputs' shapes, or use"
    raise UserError(
        f"{card.network} cannot be exported to ONNX: {reason}. {advice} the model without ONNX."
    )


def _verified(graph: Graph) -> tuple[bytes, float]:
    translation, probe = Translation(graph), _probe(graph, graph.sizes)
    trials = [*other_sizes(graph)]
    while True:
        inputs = {
            name: _axes(name, shape, [(trial, trial.sizes[name]) for trial in trials])
            for name, shape in graph.sizes.items()
        }
        comparison = Comparison(graph, translation, inputs)
        difference = comparison.checked_difference(probe)
        differences = [_difference_in(trial, graph, comparison) for trial in trials]
        if None not in differences:
            break
        trials = [
            trial for trial, found in zip(trials, differences, strict=True) if found is not None
        ]
    del comparison  # and its copy of the weights
    shapes, others = graph.sample_shapes, [(t, graph.shapes(t.sizes)) for t in trials]
    outputs = {
        name: (entry, _axes(name, shapes[entry], [(t, each[entry]) for t, each in others]))
        for name, entry in graph.outputs.items()
    }
    model, card = translation.model(inputs, outputs), graph.card
    described = {"classes": json.dumps(card.classes), "mxtrain": card.model_dump_json()}
    helper.set_model_props(model, described)
    Session(content := model.SerializeToString()).run(probe)
    return content, max([difference, *filter(None, differences)])


def _difference_in(trial: Trial, graph: Graph, comparison: Comparison) -> float | None:
    """The difference from MXNet at the trial's sizes. None if its axes must stay fixed."""
    try:
        return comparison.checked_difference(_probe(graph, trial.sizes))
    except Fault as fault:
        log.warning(
            "In the ONNX file the axis %s is fixed at %d: at %d, %s",
            trial.name,
            *trial.lengths,
            fault,
        )
    except (_NotExportable, mx.MXNetError):
        pass
    return None


def _probe(graph: Graph, sizes: Sizes) -> Arrays:
    """Inputs for which MXNet's outputs are numbers, as a comparison of NaNs would show nothing."""
    signed = draw(graph, sizes)
    for probe in (signed, {name: np.abs(array) for name, array in signed.items()}):
        outputs = graph.run(probe, [*graph.outputs.values()])
        if not any(each.size and np.isnan(each).all() for each in outputs):
            return probe
    raise _NotExportable("has an output that is all NaN in MXNet, so nothing can be compared")


def _axes(name: str, shape: Shape, others: list[tuple[Trial, Shape]]) -> Axes:
    """`others` has the array's shape in each trial. An axis that tracks a trial takes its name."""
    axes: list[int | str] = []
    for axis, length in enumerate(shape):
        match [(trial, each[axis]) for trial, each in others if each[axis] != length]:
            case [] if length > 0:
                axes.append(length)
            case [(trial, new)] if (length, new) == trial.lengths:
                axes.append(trial.name)
            case _:
                axes.append(f"{name}_{axis}")
    return axes

"""A regression's report sections: predicted and actual values, and the worst cases."""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import EvalSet
from mxtrain.report.charts import colour, draw
from mxtrain.report.page import render
from mxtrain.report.pictures import Example
from mxtrain.tasks.regress.metrics import error_sums, from_errors
from mxtrain.tasks.supervised.error_analysis import PredictedBatches

_WORST, _POINTS, _MOST_CHARTS, _MOST_IN_TABLE = 24, 2000, 6, 200


def examine(std: Sequence[float], samples: EvalSet, batches: PredictedBatches) -> dict[str, Any]:
    """Collect one host's results. Errors are ranked in units of each target's `std`."""
    parts = [(targets["label"], outputs, indices) for targets, outputs, indices in batches]
    truth, predictions, indices = map(np.concatenate, zip(*parts, strict=True))
    errors = np.abs(predictions - truth) / [each or 1.0 for each in std]
    worst = []
    for row in np.argsort(-errors.max(axis=1), kind="stable")[:_WORST].tolist():
        at, index = (row, int(errors[row].argmax())), int(indices[row])
        example = Example.of(samples.name(index), samples.sample(index))
        worst.append((float(errors[at]), at[1], float(truth[at]), float(predictions[at]), example))
    shown = np.random.default_rng(0).random(len(truth)) < _POINTS / samples.size
    return {
        "samples": len(truth),
        "errors": error_sums(truth, predictions).tolist(),
        "mean": (truth.sum(axis=0) / max(len(truth), 1)).tolist(),
        "variance": truth.var(axis=0).tolist() if len(truth) else [0.0] * len(std),
        "points": np.stack([truth, predictions], axis=2)[shown, :_MOST_CHARTS].tolist(),
        "worst": worst,
    }


def sections(names: Sequence[str], hosts: list[dict[str, Any]]) -> list[str]:
    counts, errors, means, variances = (
        np.array([host[key] for host in hosts]) for key in ("samples", "errors", "mean", "variance")
    )
    between = np.square(means - np.average(means, axis=0, weights=counts))
    variance = np.average(variances + between, axis=0, weights=counts)
    points = np.array([point for host in hosts for point in host["points"]])
    cases = itertools.chain(*(host["worst"] for host in hosts))
    page = render(
        "tasks/regress/report.html",
        names=names,
        samples=int(counts.sum()),
        points=len(points),
        charts=[_chart(points[:, target]) for target in range(points.shape[1])],
        figures=from_errors(errors.sum(axis=0) / counts.sum(), variance),
        in_table=min(len(names), _MOST_IN_TABLE),
        worst=[
            (target, truth, prediction, Example(*example))
            for _, target, truth, prediction, example in heapq.nlargest(
                _WORST, cases, key=lambda case: case[0]
            )
        ],
    )
    return [page]


def _chart(points: NDArray[Any]) -> str:
    def plot(axes: Any) -> None:
        ends = [points.min(), points.max()]
        axes.plot(ends, ends, color=colour(7), linewidth=0.8)
        axes.plot(*points.T, ".", color=colour(0), markersize=4, alpha=0.4, markeredgewidth=0)
        axes.locator_params(nbins=4)
        axes.set_xlabel("actual")
        axes.set_title("predicted", loc="left", fontsize="medium")

    return draw(plot, (3.6, 3.4))

"""Converts the metrics passed to `fit` into functions by name."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from mxtrain.job.errors import UserError, excerpt
from mxtrain.networks.by_name import ByName
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.context import MetricFunction

_BUILT_IN = ("samples", "accuracy", "loss")


def metric_functions(metric: Any) -> dict[str, MetricFunction]:
    if isinstance(metric, mx.metric.CompositeEvalMetric):
        metric = metric.metrics
    if not isinstance(metric, Mapping):
        listed = metric if isinstance(metric, list | tuple) else [] if metric is None else [metric]
        metric = {}
        for index, each in enumerate(map(_created, listed)):
            metric[f"{name}_{index}" if (name := _name(each)) in metric else name] = each
    return {
        f"own_{name}" if name in _BUILT_IN else name: (
            functools.partial(_evaluate, each) if isinstance(each, mx.metric.EvalMetric) else each
        )
        for name, each in zip(metric, map(_created, metric.values()), strict=True)
    }


def _created(metric: Any) -> Any:
    """Validate a metric. A string names one of MXNet's metrics, as in `Module.fit`."""
    if isinstance(metric, str):
        with contextlib.suppress(AssertionError, TypeError, ValueError):
            return mx.metric.create(metric)
    if isinstance(metric, type) or not (
        callable(metric) or isinstance(metric, mx.metric.EvalMetric)
    ):
        raise UserError(
            f"{excerpt(str(metric))} is not a metric. Pass a function of (labels, predictions), an "
            "instance of mx.metric.EvalMetric, or the name of one, such as acc or rmse."
        )
    return metric


def _name(metric: Any) -> str:
    function = getattr(metric, "func", metric)  # unwrap a functools.partial
    name = str(getattr(metric, "name", None) or getattr(function, "__name__", "metric"))
    return name if name.replace("-", "_").isidentifier() else "metric"


def _evaluate(metric: Any, labels: Any, predictions: Any) -> float:
    metric.reset()
    try:
        metric.update(
            _chosen(labels, metric.label_names), _chosen(predictions, metric.output_names)
        )
    except (AssertionError, KeyError, ValueError, mx.MXNetError) as error:
        raise UserError(
            f"The metric {metric.name} failed on the model's outputs and labels: "
            f"{excerpt(str(error), 300)}. If there are several, select them with its output_names "
            "and label_names, or pass a function instead."
        ) from error
    return metric.get()[1]


def _chosen(arrays: Any, names: list[str] | None) -> list[Any]:
    if not isinstance(arrays, ByName):
        return [mx.nd.array(arrays)]
    return [mx.nd.array(each) for each in ([arrays[name] for name in names] if names else arrays)]

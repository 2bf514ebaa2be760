"""Updates MXNet's metrics one batch late, so that reading the outputs does not stall the GPU.

MXNet's own code updates the metric, from copies. Reading a metric first applies any pending batch.
"""

from collections.abc import Callable
from typing import Any

from mxtrain.gpu import copies, devices, queue
from mxtrain.gpu.handles import Array, NDArray, is_held, listed
from mxtrain.runtime.mxnet_import import mx

_PENDING = "mxtrain_pending"
_COUNTERS = ("sum_metric", "num_inst", "global_sum_metric", "global_num_inst")
_MOST_BYTES = 16 << 20


def update(stock: Callable[..., None], metric: Any, labels: Any, preds: Any) -> None:
    is_first = _PENDING not in vars(metric)  # not deferred, so that a wrong shape raises here
    batch = None if is_first else _batch(stock, metric, labels, preds)
    _settle(metric)
    vars(metric)[_PENDING] = batch
    if batch is None:
        stock(metric, labels, preds)


def _batch(stock: Callable[..., None], metric: Any, labels: Any, preds: Any) -> Any:
    """The batch's arguments for `_settle`, or None if the batch is unusual or large."""
    kind = stock.__qualname__.partition(".")[0]
    labels = [] if kind == "Loss" else labels
    if not all(isinstance(each, NDArray | list | tuple) for each in (labels, preds)):
        return None
    labels, preds = listed(labels), listed(preds)
    if any(type(array) is not NDArray for array in (*labels, *preds)):
        return None
    if kind == "Accuracy" and len(labels) == len(preds):
        preds = [
            scores if scores.shape == y.shape else scores.argmax(metric.axis).reshape(y.shape)
            for y, scores in zip(labels, preds, strict=True)
        ]
    if sum(x.handle.tensor.nbytes for x in (*labels, *preds) if is_held(x)) > _MOST_BYTES:
        return None
    queue.flush()
    return stock, [*map(_snapshot, labels)], [*map(_snapshot, preds)]


def _snapshot(array: Array) -> Any:
    return devices.Download(array.handle.tensor) if is_held(array) else array.copy()


def _settle(metric: Any) -> None:
    if pending := vars(metric).get(_PENDING):
        vars(metric)[_PENDING] = None
        stock, *parts = pending
        with mx.autograd.pause():
            arrays = [
                [x if isinstance(x, NDArray) else copies.to_real(x.result()) for x in part]
                for part in parts
            ]
            stock(metric, *arrays)


def _counter(name: str) -> property:
    def read(metric: Any) -> Any:
        _settle(metric)
        try:
            return vars(metric)[name]
        except KeyError:
            raise AttributeError(name) from None

    def write(metric: Any, value: Any) -> None:
        _settle(metric)
        vars(metric)[name] = value

    return property(read, write)


def _state(metric: Any) -> dict[str, Any]:
    _settle(metric)
    return {name: value for name, value in vars(metric).items() if name != _PENDING}


for _name in _COUNTERS:
    setattr(mx.metric.EvalMetric, _name, _counter(_name))
mx.metric.EvalMetric.__getstate__ = _state

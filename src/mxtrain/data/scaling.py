"""Measures the statistics with which the network normalizes its input."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import DecodePool
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.loading.loader import Loader
from mxtrain.data.quantiles import quantiles
from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.shapes import chunks
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator, SingleHost
from mxtrain.job.errors import UserError
from mxtrain.model.input import ModelInput, Normalization

_MEASURED_VALUES = 1 << 23
_TAILS = (0.25, 0.125, 0.06, 0.03, 0.01, 0.003, 0.001, 0)


def measure(
    train: LabelledSet,
    schema: TableSchema | None,
    model_input: ModelInput,
    workers: DecodePool,
    comm: Communicator,
    robust: bool,
) -> Normalization:
    """The mean and standard deviation or, if `robust`, the median and interquartile range."""
    samples, schema = train.samples, None if model_input.is_image else schema
    if not model_input.is_scalable:
        return Normalization((0.0,), (1.0,))
    width = model_input.shape[0]
    if robust:
        centre, scale = _robust(samples, schema, width, comm if train.sharded else SingleHost())
    else:
        own = None
        if len(samples) and (train.sharded or comm.rank == 0):
            own = [len(samples), *(m.tolist() for m in _moments(samples, model_input, workers))]
        centre, variance = _combined_moments(*zip(*filter(None, comm.all_gather(own)), strict=True))
        scale = np.sqrt(variance)
        scale[scale <= 1e-7 * np.abs(centre)] = 1  # avoid dividing a constant feature by 0
    flags = width - len(centre)  # a table's flags need no scaling
    return Normalization((*centre.tolist(), *[0.0] * flags), (*scale.tolist(), *[1.0] * flags))


def _robust(
    samples: Samples, schema: TableSchema | None, width: int, shards: Communicator
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The median and interquartile range. If that range is 0, use the next wider non-zero one.

    Scaling by the full range would shrink a mostly-zero count's step from 0 to 1 to almost nothing.
    """
    empty = np.empty((0, len(schema.columns) if schema else width), np.float32)
    content = samples.content if len(samples) else empty
    if not isinstance(content, np.ndarray) or content.ndim != 2:
        raise UserError(
            "normalization=robust only works for rows of features in a table or an array. Use "
            "normalization=data."
        )
    positions, shares = samples.positions, (0.5, *_TAILS, *(1 - tail for tail in _TAILS))
    rows = content
    if schema:
        rows = np.empty((len(content), schema.features.numeric), np.float32)
        for part in chunks(content):
            rows[part] = schema.features.numbers(content[part])
    median, *ends = quantiles(rows, positions, shares, shards).astype(np.float64)
    ranges = np.subtract(ends[len(_TAILS) :], ends[: len(_TAILS)])
    scale = ranges[(ranges > 0).argmax(axis=0), np.arange(len(median))]
    scale[scale < 1e-30] = 1
    return median, scale


def _moments(
    samples: Samples, model_input: ModelInput, workers: DecodePool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and variance over all rows of features, or over a sample of the images."""
    size, positions = math.prod(model_input.shape), samples.positions
    content: Any = samples.content
    numbers = samples.schema.features.numbers if samples.schema else None
    if model_input.is_image or isinstance(samples.content, LazySamples):
        most = 8192 if isinstance(samples.content, np.ndarray) else 1024
        positions = samples.spread(min(most, max(32, _MEASURED_VALUES // size)))
    loader = Loader(samples, model_input, training=True)
    axes = (0, 2, 3) if model_input.is_image else (0,)

    def of(some: NDArray[Any]) -> tuple[int, NDArray[Any], NDArray[Any]]:
        values = (numbers(content[some]) if numbers else loader.take(some)).astype(np.float64)
        return len(some), values.mean(axis=axes), values.var(axis=axes)

    # The parts do not depend on the thread count, so neither does the rounding.
    rows = max(1, (1 << 18) // size)
    parts = (positions[first : first + rows] for first in range(0, len(positions), rows))
    results = workers.map(of, parts) if loader.needs_threads else map(of, parts)
    return _combined_moments(*zip(*results, strict=True))


def _combined_moments(counts: Any, means: Any, variances: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    mean = np.average(means, axis=0, weights=counts)
    squares = np.array(variances) + (np.array(means) - mean) ** 2
    return mean, np.average(squares, axis=0, weights=counts)

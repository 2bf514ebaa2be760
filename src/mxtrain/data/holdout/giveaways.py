"""Finds the table columns that leak the label, by predicting it almost perfectly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.loading.feed_builder import LabelledSet
from mxtrain.data.tables.columns import Category, Date
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS, _MOST_LABELS = 30, 4000, 1 << 22, 10
_UNEXPLAINED_OF_CLASSES, _UNEXPLAINED_OF_A_QUANTITY = 0.07, 0.005


def giveaway_columns(
    train: LabelledSet, schema: TableSchema, continuous: bool, shards: Communicator
) -> list[int]:
    """The features for which sorting the rows puts equal, or nearly equal, labels together."""
    width, samples = len(schema.columns), train.samples
    if width - len(schema.unused) < 2 or train.total < _FEWEST_ROWS:
        return []
    wanted = max(min(_MOST_ROWS, _MOST_CELLS // width), _FEWEST_ROWS)
    chosen = samples.spread(wanted * len(samples) // train.total + 1)
    content: Any = samples.content
    rows = content[chosen] if len(chosen) else np.empty((0, width), np.float32)
    labels = train.targets["label"][chosen].astype(np.float64)
    labels = labels[:, None] if labels.ndim == 1 else labels[:, :_MOST_LABELS]
    rows, labels = all_gather_rows(shards, rows), all_gather_rows(shards, labels)
    shuffled = np.random.default_rng(0).permutation(len(rows))  # the file may be in label order
    orders = shuffled[np.argsort(rows[shuffled], axis=0, kind="stable")]
    found = np.zeros(width, bool)
    # Categories have no order, so only the rows of one category are neighbours.
    in_order = np.take_along_axis(rows, orders, axis=0)
    are_near = (in_order[1:] == in_order[:-1]) | [
        not isinstance(c, Category) for c in schema.columns
    ]
    for label in labels.T:
        ranks = np.searchsorted(np.sort(label), label)
        found |= (_follows_quantity if continuous else _follows_class)(ranks, orders, are_near)
    found &= are_near.mean(axis=0) > 0.5
    return [
        feature
        for feature in np.flatnonzero(found).tolist()
        if not (continuous and isinstance(schema.columns[feature], Date))  # trends are not leaks
    ]


def _follows_class(ranks: NDArray[Any], orders: NDArray[Any], are_near: NDArray[Any]) -> Any:
    counts = np.unique(ranks, return_counts=True)[1]
    # Even a perfect column changes class once for each class.
    changes = ((np.diff(ranks[orders], axis=0) != 0) & are_near).sum(axis=0) - (len(counts) - 1)
    by_chance = are_near.sum(axis=0) * (1 - np.square(counts / len(ranks)).sum()) - len(counts)
    return (changes <= _UNEXPLAINED_OF_CLASSES * by_chance) & (by_chance >= _FEWEST_ROWS / 3)


def _follows_quantity(ranks: NDArray[Any], orders: NDArray[Any], are_near: NDArray[Any]) -> Any:
    steps = (np.square(np.diff(ranks[orders], axis=0)) * are_near).sum(axis=0)
    return steps < _UNEXPLAINED_OF_A_QUANTITY * 2 * ranks.var() * are_near.sum(axis=0)

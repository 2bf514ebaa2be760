"""Counts the values of a table's columns over all hosts."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrain.data.tables.cells import as_text, is_typed_number
from mxtrain.job.communicator import Communicator, all_gather_large


@dataclass(frozen=True)
class ValueCounts:
    """The distinct values of one column, strings or numbers, and how many rows have each."""

    series: Any
    """A pandas Series of counts by value. Empty cells are counted as "" or not at all."""
    rows: int

    def sample(self, most: int = 50_000) -> dict[Any, float]:
        """All the counts or, if there are too many, the largest plus a reweighted sample."""
        counts, half = self.series, most // 2
        if len(counts) <= most:
            return dict(zip(counts.index.tolist(), counts.tolist(), strict=True))
        order = np.argsort(-counts.to_numpy(), kind="stable")
        others = np.random.default_rng(0).choice(order[half:], half, replace=False)
        top, rest = counts.iloc[order[:half]], counts.iloc[others] * (len(counts) / half - 1)
        return {**top.to_dict(), **rest.to_dict()}


def count_values(
    frame: Any, positions: Any, wanted: Collection[int], shards: Communicator
) -> dict[int, ValueCounts]:
    """Value counts by feature. Columns of non-integer numbers are counted only if `wanted`."""
    import pandas as pd

    is_all = len(positions) == len(frame)
    columns = [column if is_all else column.iloc[positions] for _, column in frame.items()]
    kinds = ["text" if c.dtype.kind not in "fiu" else _kind_of_numbers(c) for c in columns]
    hosts = all_gather_large(shards, [len(positions), kinds])
    rows = sum(count for count, _ in hosts)
    counted = [
        feature
        for feature, theirs in enumerate(zip(*(kinds for _, kinds in hosts), strict=True))
        if feature in wanted or "text" in theirs or "fractions" not in theirs
    ]
    counts = [  # an empty cell has the code -1
        pd.Series(np.bincount(codes + 1, minlength=1)[1:], distinct)
        for codes, distinct in (pd.factorize(columns[feature]) for feature in counted)
    ]
    if len(hosts) > 1:
        own = [[list(map(_as_json, each.index.tolist())), each.tolist()] for each in counts]
        counts = [
            pd.concat(pd.Series(uses, pd.Index(values, object), np.int64) for values, uses in parts)
            .groupby(level=0, sort=False)
            .sum()
            for parts in zip(*all_gather_large(shards, own), strict=True)
        ]
    return {f: ValueCounts(each, rows) for f, each in zip(counted, counts, strict=True)}


def _kind_of_numbers(column: Any) -> str:
    values = column.to_numpy(np.float64, na_value=np.nan)
    return "fractions" if (values > np.floor(values)).any() else "whole"


def _as_json(cell: Any) -> Any:
    return (
        cell if isinstance(cell, int) else float(cell) if is_typed_number(cell) else as_text(cell)
    )

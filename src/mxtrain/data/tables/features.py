"""Expands a table's rows into a network's input, one batch at a time.

So a table stays in memory as one number for each cell, however many categories it has.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.tables.columns import Category, Column, Date, Number, Unused

_YEAR, _WEEK = 365.2425, 7


class TableFeatures:
    """Expands the rows that `TableSchema.transform` returns.

    The network's input is: the numbers and days; the sines, then the cosines, of each date's year,
    week and day; a flag for each column that had missing values; and a flag for each category.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        scalars = {
            index: column
            for index, column in enumerate(columns)
            if isinstance(column, Number | Date)
            or (isinstance(column, Unused) and column.has_input)
        }
        self._scalars = np.array(list(scalars), np.int64)
        self._fills = np.array([getattr(c, "fill", 0) or 0 for c in scalars.values()], np.float32)
        self._flagged = [i for i, column in scalars.items() if getattr(column, "flagged", False)]
        cycles = [
            (index, period, column.origin % period)
            for index, column in enumerate(scalars.values())
            if isinstance(column, Date)
            for period in (_YEAR, _WEEK, 1)[: 3 if column.has_time else 2]
        ]
        dated, self._periods, self._phases = np.reshape(cycles, (-1, 3)).T
        self._dated = dated.astype(np.int64)
        self.numeric = len(scalars) + 2 * len(cycles)
        """How many inputs are numbers. The flags follow them."""
        sizes = {i: len(c.names) for i, c in enumerate(columns) if isinstance(c, Category)}
        first = self.numeric + len(self._flagged)
        *starts, self.width = itertools.accumulate(sizes.values(), initial=first)
        self._categorical, self._starts = list(sizes), np.array(starts, np.int64)

    def numbers(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The inputs that are numbers."""
        values = rows.take(self._scalars, axis=1)
        np.copyto(values, self._fills, where=np.isnan(values))
        if not len(self._dated):
            return values
        days = values[:, self._dated].astype(np.float64)
        days = np.where(self._periods > 1, np.floor(days), days)
        angles = (days + self._phases) * (2 * np.pi / self._periods)
        return np.concatenate([values, np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.width == self.numeric:
            return self.numbers(rows)
        out = np.zeros((len(rows), self.width), np.float32)
        out[:, : self.numeric] = self.numbers(rows)
        out[:, self.numeric : self.numeric + len(self._flagged)] = np.isnan(rows[:, self._flagged])
        codes = rows[:, self._categorical]
        row, column = np.nonzero(~np.isnan(codes))
        out[row, self._starts[column] + codes[row, column].astype(np.int64)] = 1
        return out

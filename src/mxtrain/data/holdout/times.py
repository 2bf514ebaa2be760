"""Finds the columns that date a table's rows."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.samples import Samples
from mxtrain.data.tables.column_types import as_words
from mxtrain.data.tables.columns import Date, Number
from mxtrain.data.tables.layout import named_columns
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt

_FEWEST_TIMES = 5
_MOST_MISSING = 0.1
_IN_ORDER = 0.6
"""The excess of steps in one direction. A table of several shops starts again at each shop."""
_OF_A_PERSON = re.compile(r".*(birth|born|dob|geburt|naissance|nacimiento|expir).*")
_TIME_STAMP = re.compile(r"(.* )?(year|timestamp|unix time|epoch|ts)")
_TIME_STEP = re.compile(r"t|time|date|day|week|month|period")
_CALENDAR = ("year", "month", "day")


def time_columns(samples: Samples, schema: TableSchema, shards: Communicator) -> str | None:
    """The value of `split_by` that suits a table, or None if its rows are not dated."""
    layout, header = schema.layout, schema.layout.feature_names
    names = [as_words(name) for name in header or [""] * len(schema.columns)]
    numbers = {names[f]: f for f, column in enumerate(schema.columns) if isinstance(column, Number)}
    candidates = [
        [feature]
        for feature, (name, column) in enumerate(zip(names, schema.columns, strict=True))
        if not _OF_A_PERSON.fullmatch(name)
        if isinstance(column, Date)
        or (name in numbers and (_TIME_STAMP.fullmatch(name) or _TIME_STEP.fullmatch(name)))
    ]
    if numbers.keys() >= {"year", "month"}:
        candidates.insert(0, [numbers[name] for name in _CALENDAR if name in numbers])
    ranked: list[tuple[bool, bool, int, list[int]]] = []
    for features in candidates:
        times, column = _times(samples, features, shards), schema.columns[features[0]]
        known = times[~np.isnan(times)]
        if len(np.unique(known)) < _FEWEST_TIMES or len(known) < (1 - _MOST_MISSING) * len(times):
            continue
        steps = np.sign(np.diff(known))
        order = abs(steps.sum()) / np.count_nonzero(steps)
        # Dates count in any order, but a year may be that of a car, and a time that of a race.
        is_date = len(features) > 1 or (isinstance(column, Date) and np.ptp(known) >= 1)
        if is_date or order >= (0.99 if _TIME_STEP.fullmatch(names[features[0]]) else _IN_ORDER):
            ranked.append((order < _IN_ORDER, not is_date, len(ranked), features))
    if not ranked:
        return None
    chosen = min(ranked)[-1]
    return ",".join(header[f] if header and header[f] else str(layout.features[f]) for f in chosen)


def times_by(
    split_by: str, samples: Samples, schema: TableSchema | None, shards: Communicator
) -> NDArray[Any]:
    """For the rows of all shards, numbers that rise with time. NaN stands for a missing one."""
    if not schema:
        raise UserError("split_by names a column, but the data is no table of features. Remove it.")
    layout, features = schema.layout, []
    for column in named_columns("the table", "split_by", split_by, layout.header, layout.width):
        feature = layout.features.index(column) if column in layout.features else None
        if feature is None or not isinstance(schema.columns[feature], Date | Number):
            raise UserError(
                f"split_by={excerpt(split_by)}: column {layout.column_name(column)} is not among "
                "the table's dates or numbers. Name one that is, or set split_by=random."
            )
        features.append(feature)
    return _times(samples, features, shards)


def _times(samples: Samples, features: list[int], shards: Communicator) -> NDArray[Any]:
    content: Any = samples.content
    own = np.empty((0, len(features)), np.float32)
    if len(samples):
        own = content.reshape(len(content), -1)[:, features][samples.positions]
    values = all_gather_rows(shards, own)
    if len(features) == 1:
        return values[:, 0]
    ranks = np.unique(np.nan_to_num(values), axis=0, return_inverse=True)[1].ravel()
    return np.where(np.isnan(values).any(axis=1), np.nan, ranks)

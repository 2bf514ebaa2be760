"""Finds and reads the columns by which a table is split: its dates, or the ids of its groups."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.gathering import all_gather_rows
from mxtrain.data.samples import Samples
from mxtrain.data.tables.column_types import DATE_NAME, as_words
from mxtrain.data.tables.columns import Category, Date, Number
from mxtrain.data.tables.layout import Layout, named_columns
from mxtrain.data.tables.periods import times_of
from mxtrain.data.tables.schema import TableSchema
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt

_FEWEST_TIMES, _FEWEST_GROUPS = 5, 10
_MOST_MISSING = 0.25
_IN_ORDER = 0.6
"""The net share of steps in one direction. Below 1, as dates may restart for each shop."""
_OF_A_PERSON = re.compile(r".*(birth|born|dob|geburt|naissance|nacimiento|expir).*")
_TIME_STAMP = re.compile(r"(.* )?(year|timestamp|time|epoch|ts|utc)")
_TIME_STEP = re.compile(r"t|time|day|week|month|period")
_UNIX_SECONDS = (6e8, 4e9)
_CALENDAR = ("year|yr|jahr", "month|mnth|mo|monat|week|quarter", "day|tag")
_ID = re.compile(r"(.* )?(id|patient|subject|participant|user|customer|speaker)")


class SplitKey(NamedTuple):
    split_by: str
    values: NDArray[Any]
    """The key of each row in all shards; NaN where it is missing."""
    are_times: bool
    """Whether the values are times. If not, rows with the same value form a group."""


class SplitColumns(NamedTuple):
    """Reads the columns that a table could be split by. All hosts make the same calls."""

    samples: Samples
    schema: TableSchema | None
    shards: Communicator

    def stated(self, split_by: str) -> SplitKey:
        names, schema = self._kept_names(), self.schema
        if not (schema or names):
            raise UserError(
                "split_by names a column, but the data is not a table. Remove split_by."
            )
        features = self._scalar_features(split_by, schema.layout, schema) if schema else []
        if features:
            return SplitKey(split_by, self._of_features(features), are_times=True)
        if split_by not in names:
            raise UserError(
                f"split_by={excerpt(split_by)} must name one column of the table, or several "
                "numeric columns, such as year,month."
            )
        times = self._of_texts(split_by, times_of)
        if np.isnan(times).mean() <= _MOST_MISSING:
            return SplitKey(split_by, times, are_times=True)
        return SplitKey(split_by, self._of_texts(split_by, _hashes), are_times=False)

    def found(self, giveaways: Sequence[int]) -> SplitKey | None:
        """The most likely date column or, failing that, an id column that determines the label."""
        ranked = []
        for number, (key, least_order, origin) in enumerate(self._times()):
            known = key.values[~np.isnan(key.values)]
            is_filled = len(known) >= (1 - _MOST_MISSING) * len(key.values)
            if not is_filled or len(np.unique(known)) < _FEWEST_TIMES or np.ptp(known) < 1:
                continue
            steps = np.sign(np.diff(known))
            if (order := abs(steps.sum()) / np.count_nonzero(steps)) >= least_order:
                # Given a signup date and an order date, the later one is the row's event.
                latest = 0 if origin is None else origin + np.median(known)
                ranked.append((order < _IN_ORDER, least_order, -latest, number, key))
        if ranked or not (schema := self.schema):
            return min(ranked)[-1] if ranked else None
        for feature in giveaways:
            column, name = schema.columns[feature], _name(schema.layout, feature)
            is_many = isinstance(column, Category) and len(column.names) >= _FEWEST_GROUPS
            if is_many and _ID.fullmatch(as_words(name)):
                return SplitKey(name, self._of_features([feature]), are_times=False)
        return None

    def _times(self) -> Iterator[tuple[SplitKey, float, int | None]]:
        """Yield each possible time key, how sorted its rows must be, and its first day.

        Dates count in any order, but a "year" may be a car's model year, and a "time" a race time.
        """
        for name in self._kept_names():
            if not _OF_A_PERSON.fullmatch(as_words(name)):
                yield SplitKey(name, self._of_texts(name, times_of), True), 0, None
        if not (schema := self.schema):
            return
        words = {f: as_words(_name(schema.layout, f)) for f in range(len(schema.columns))}
        words = {f: name for f, name in words.items() if not _OF_A_PERSON.fullmatch(name)}
        numbers = {name: f for f, name in words.items() if isinstance(schema.columns[f], Number)}
        for features in _calendars(numbers):
            yield self._key(schema, features), 0, None
        for feature, name in words.items():
            column = schema.columns[feature]
            if isinstance(column, Date):
                yield self._key(schema, [feature]), 0, column.origin
            elif name not in numbers:
                continue
            elif (
                _TIME_STAMP.fullmatch(name)
                or _TIME_STEP.fullmatch(name)
                or DATE_NAME.fullmatch(name)
            ):
                typical = getattr(column, "fill", 0) or 0
                is_unix = any(
                    _UNIX_SECONDS[0] < typical / unit < _UNIX_SECONDS[1] for unit in (1, 1e3)
                )
                least_order = 0 if is_unix else 0.99 if _TIME_STEP.fullmatch(name) else _IN_ORDER
                yield self._key(schema, [feature]), least_order, None

    def _key(self, schema: TableSchema, features: list[int]) -> SplitKey:
        name = ",".join(_name(schema.layout, feature) for feature in features)
        return SplitKey(name, self._of_features(features), are_times=True)

    def _scalar_features(self, split_by: str, layout: Layout, schema: TableSchema) -> list[int]:
        """The features that `split_by` names, if all of them are dates or numbers."""
        columns = named_columns("the table", "split_by", split_by, layout.header, layout.width)
        features = [layout.features.index(c) for c in columns if c in layout.features]
        features = [f for f in features if isinstance(schema.columns[f], Date | Number)]
        return features if len(features) == len(columns) else []

    def _kept_names(self) -> list[str]:
        hosts = self.shards.all_gather(list(self.samples.split_cells))
        return sorted({name for names in hosts for name in names})

    def _of_texts(self, name: str, read: Any) -> NDArray[Any]:
        own = np.full(len(self.samples), np.nan)
        if (cells := self.samples.split_cells.get(name)) is not None:
            texts, codes = np.unique(cells[self.samples.positions], return_inverse=True)
            own = read(texts.tolist())[codes]
        return all_gather_rows(self.shards, own)

    def _of_features(self, features: list[int]) -> NDArray[Any]:
        content: Any = self.samples.content
        own = np.empty((0, len(features)), np.float32)
        if len(self.samples):
            own = content.reshape(len(content), -1)[:, features][self.samples.positions]
        values = all_gather_rows(self.shards, own)
        if len(features) == 1:
            return values[:, 0]
        ranks = np.unique(np.nan_to_num(values), axis=0, return_inverse=True)[1].ravel()
        return np.where(np.isnan(values).any(axis=1), np.nan, ranks)


def _calendars(numbers: dict[str, int]) -> Iterator[list[int]]:
    """The features of a year, its month or week, and any day, as in YrSold and MoSold."""
    for name, year in numbers.items():
        if found := re.fullmatch(rf"(.* )?(?:{_CALENDAR[0]})(.*)", name):
            before, after = (re.escape(part or "") for part in found.groups())
            within = [
                next(
                    (f for n, f in numbers.items() if re.fullmatch(f"{before}({part}){after}", n)),
                    None,
                )
                for part in _CALENDAR[1:]
            ]
            if within[0] is not None:
                yield [year, *(feature for feature in within if feature is not None)]


def _name(layout: Layout, feature: int) -> str:
    return layout.setting_value(layout.features[feature])


def _hashes(texts: Sequence[str]) -> NDArray[Any]:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest()[:6] for text in texts)
    return np.where(list(map(bool, texts)), [float(int.from_bytes(d)) for d in digests], np.nan)

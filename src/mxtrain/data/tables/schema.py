"""`TableSchema`: what training learns about a table's columns. All rows are read through it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from mxtrain.data.quantiles import quantiles
from mxtrain.data.tables.cells import as_text
from mxtrain.data.tables.columns import BadCell, Column, Date, Number, Style, Unused
from mxtrain.data.tables.features import TableFeatures
from mxtrain.data.tables.fitting import ColumnFitter
from mxtrain.data.tables.layout import Layout
from mxtrain.data.tables.numbers import DecimalMark, parse_number, shown_mark
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, excerpt
from mxtrain.model.card import CARD_NAME, ModelCard
from mxtrain.settings.data import DataSettings

Retype = Callable[[ColumnFitter], list[Column]]
"""Chooses the column types instead of the usual rules, to resume an old checkpoint."""


class Transformed(NamedTuple):
    rows: NDArray[Any]
    """(rows, features) float32: numbers, days and the indices of categories, or NaN."""
    problems: dict[int, str]
    """What is wrong with each row that cannot be used, by its index."""


@dataclass(frozen=True)
class TableSchema:
    layout: Layout
    columns: tuple[Annotated[Column, Field(discriminator="kind")], ...]
    """The column type of each of the layout's features."""
    missing_values: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls,
        frame: Any,
        positions: NDArray[Any],
        layout: Layout,
        settings: DataSettings,
        shards: Communicator,
        warn: Callable[[str], None],
        *,
        all_numbers: bool = False,
        retype: Retype | None = None,
    ) -> tuple["TableSchema", Transformed]:
        """Learn from the rows at `positions` in every host's frame, and transform this host's.

        With `all_numbers`, the network's input is exactly one number for each feature.
        """
        fitter = ColumnFitter(frame, positions, layout, settings, shards, warn)
        missing = settings.missing_texts
        columns = (
            retype(fitter)
            if retype and not all_numbers
            else fitter.columns(all_numbers=all_numbers)
        )
        if settings.image_shape:  # a pixel has no median to fall back on
            columns = [dataclasses.replace(c, fill=None) for c in columns if isinstance(c, Number)]
        found = cls(layout, tuple(columns), missing).transform(frame, settings)
        found.problems.update(fitter.rejected)
        good = positions[~np.isin(positions, list(found.problems))]
        lows, medians, highs = quantiles(found.rows, good, [0, 0.5, 1], shards).tolist()
        has_missing = np.any(shards.all_gather(np.isnan(found.rows)[good].any(axis=0).tolist()), 0)
        for index, column in enumerate(columns):
            if isinstance(column, Number) and column.decimal_mark == "comma":
                column = dataclasses.replace(column, largest=max(-lows[index], highs[index]))
            if isinstance(column, Number | Date) and not settings.image_shape:
                flagged = bool(has_missing[index]) and not all_numbers
                columns[index] = dataclasses.replace(column, fill=medians[index], flagged=flagged)
        return cls(layout, tuple(columns), missing), found

    def transform(self, frame: Any, settings: DataSettings) -> Transformed:
        """Read a DataFrame that has the features as its columns, in the training table's order."""
        import pandas as pd

        series = [column for _, column in frame.items()]
        texts = {
            f: s.head(2000).tolist() for f, s in enumerate(series) if s.dtype.kind not in "fiu"
        }
        styles = self._styles(texts, frame.attrs.get("decimal_marks", {}), settings)
        found = Transformed(np.zeros((len(frame), len(series)), np.float32), {})
        for feature, (column, cells) in enumerate(zip(self.columns, series, strict=True)):
            if isinstance(column, Number) and "" in column.units and feature not in texts:
                values = cells.to_numpy(np.float64, na_value=np.nan)
                values = np.where(np.isinf(values), np.nan, values)
            elif not isinstance(column, Unused):
                codes, distinct = pd.factorize(cells)  # an empty cell has the code -1
                read, problems = self._read(feature, [*distinct.tolist(), None], styles[feature])
                values = np.array(read)[codes]
                for row in np.flatnonzero(np.isin(codes, list(problems))).tolist():
                    found.problems.setdefault(row, problems[codes[row]])
            else:
                continue
            with np.errstate(over="ignore"):
                found.rows[:, feature] = values
        return self._checked(found, styles[0])

    def transform_rows(self, rows: Sequence[Sequence[Any]], settings: DataSettings) -> Transformed:
        """Read lists of cells. Making a DataFrame would take longer than a request's prediction."""
        cells = dict(enumerate(zip(*rows, strict=True)))
        styles = self._styles(cells, {}, settings)
        values, problems = zip(*(self._read(f, cells[f], styles[f]) for f in cells), strict=True)
        with np.errstate(over="ignore"):
            table = np.array(values, np.float32).T
        first_problems = {row: text for own in reversed(problems) for row, text in own.items()}
        return self._checked(Transformed(table, first_problems), styles[0])

    def _styles(
        self,
        cells: Mapping[int, Sequence[Any]],
        known_marks: Mapping[int, DecimalMark],
        settings: DataSettings,
    ) -> list[Style]:
        """The style of each column. A column with no detected decimal mark follows the others."""
        numbers = [f for f, column in enumerate(self.columns) if isinstance(column, Number)]
        marks = {feature: known_marks.get(feature) for feature in numbers}
        # Most requests contain no comma, and can skip the search.
        texts = filter(str.__instancecheck__, itertools.chain(*(cells.get(f, ()) for f in numbers)))
        if self.has_decimal_comma or "," in "".join(texts):
            marks = {f: mark or shown_mark(cells.get(f, ())) for f, mark in marks.items()}
        shown = set(marks.values()) - {None}
        agreed = next(iter(shown)) if len(shown) == 1 else None
        missing = (*self.missing_values, *settings.missing_texts)
        styles = {
            mark: Style(settings.decimal_mark, settings.date_order, mark, missing)
            for mark in (*shown, agreed)
        }
        return [styles[marks.get(feature) or agreed] for feature in range(len(self.columns))]

    def _read(
        self, feature: int, cells: Sequence[Any], style: Style
    ) -> tuple[list[float], dict[int, str]]:
        """Each cell's value, and the problem with each unreadable cell, by its index."""
        values, problems = dict.fromkeys(cells, math.nan), {}
        read = self.columns[feature].reader(list(values), style)
        for cell in values:
            try:
                values[cell] = read(cell)
            except BadCell as problem:
                title = self.layout.feature_name(feature)
                problems[cell] = f"column {title} contains {excerpt(as_text(cell))}, {problem}"
        by_index = (
            {n: problems[c] for n, c in enumerate(cells) if c in problems} if problems else {}
        )
        return list(map(values.__getitem__, cells)), by_index

    def _checked(self, found: Transformed, style: Style) -> Transformed:
        rows, problems = found
        stated = [
            value for text in style.missing_values if (value := parse_number(text)) is not None
        ]
        if stated:
            are_numbers = [isinstance(column, Number) for column in self.columns]
            rows[np.isin(rows, np.array(stated, np.float32)) & are_numbers] = np.nan
        is_bad = np.isinf(rows)
        is_bad[:, self._required] |= np.isnan(rows[:, self._required])
        for row in np.flatnonzero(is_bad.any(axis=1)).tolist():
            feature = int(is_bad[row].argmax())
            what = "contains too large a number" if np.isinf(rows[row, feature]) else "is empty"
            problems.setdefault(row, f"column {self.layout.feature_name(feature)} {what}")
        return Transformed(rows, dict(sorted(problems.items())))

    @functools.cached_property
    def _required(self) -> list[int]:
        return [f for f, c in enumerate(self.columns) if isinstance(c, Number) and c.fill is None]

    @functools.cached_property
    def features(self) -> TableFeatures:
        """Turns transformed rows into the network's input."""
        return TableFeatures(self.columns)

    @functools.cached_property
    def unused(self) -> frozenset[int]:
        """The features that the network does not use, which a table with a header may omit."""
        return frozenset(f for f, column in enumerate(self.columns) if isinstance(column, Unused))

    @functools.cached_property
    def needed_names(self) -> tuple[str, ...]:
        names = self.layout.feature_names or ()
        return tuple(name for feature, name in enumerate(names) if feature not in self.unused)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether a row of finite numbers is the network's input just as it is."""
        return not self.missing_values and all(
            isinstance(c, Number) and "" in c.units and not c.flagged for c in self.columns
        )

    @functools.cached_property
    def has_decimal_comma(self) -> bool:
        return any(isinstance(c, Number) and c.decimal_mark == "comma" for c in self.columns)

    def as_json(self) -> dict[str, Any]:
        """The value of `table` in model.json."""
        content = _adapter().dump_python(self, mode="json", exclude_defaults=True)
        pairs = zip(self.columns, content["columns"], strict=True)
        return content | {"columns": [{"kind": column.kind, **own} for column, own in pairs]}

    @classmethod
    def of_model(cls, card: ModelCard) -> "TableSchema | None":
        """The schema of the table that a model was trained on; None for other models."""
        if not (table := card.table):
            return None
        try:
            return _adapter().validate_python(table)
        except ValidationError:
            raise UserError(
                f"The table schema in {CARD_NAME} is corrupt. Restore the file."
            ) from None


@functools.cache
def _adapter() -> TypeAdapter[TableSchema]:
    return TypeAdapter(TableSchema)

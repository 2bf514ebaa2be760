"""Chooses the type of every column of a training table. All hosts make the same calls."""

import collections
from collections.abc import Callable, Collection
from typing import Any

from mxtrain.data.tables import column_types as types
from mxtrain.data.tables.columns import Category, Column, Date, Number, Unused
from mxtrain.data.tables.layout import Layout, named_columns
from mxtrain.data.tables.numbers import DecimalMark, shown_mark
from mxtrain.data.tables.value_counts import count_values
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError, some_of
from mxtrain.settings.data import DataSettings


class ColumnFitter:
    def __init__(
        self,
        frame: Any,
        positions: Any,
        layout: Layout,
        settings: DataSettings,
        shards: Communicator,
        warn: Callable[[str], None],
    ) -> None:
        self.frame, self.positions, self.layout = frame, positions, layout
        self.settings, self.shards, self._warn = settings, shards, warn
        self.rejected: dict[int, str] = {}
        """Rows that a `Retype` has found to be bad, and why."""
        self.stated_categories = stated_features(layout, "categorical_columns", settings)
        self._stated_numbers = stated_features(layout, "numeric_columns", settings)
        # A host with an empty shard has seen no names.
        names = max(shards.all_gather(list(frame.columns)), key=any)
        dated = {
            f for f, name in enumerate(names) if types.DATE_NAME.fullmatch(types.as_words(name))
        }
        self.counts = count_values(frame, positions, {*self.stated_categories, *dated}, shards)
        self._marks = {f: shown_mark(own.sample()) for f, own in self.counts.items()}
        for theirs in shards.all_gather(list(frame.attrs.get("decimal_marks", {}).items())):
            self._marks |= dict(theirs)
        votes = collections.Counter(sorted(filter(None, self._marks.values())))
        self.table_mark: DecimalMark | None = settings.decimal_mark or max(
            votes, key=votes.__getitem__, default=None
        )
        self.typers = {
            f: types.ColumnTyper(
                names[f], layout.feature_name(f), own, settings, self.table_mark, warn
            )
            for f, own in self.counts.items()
        }

    def columns(self, *, all_numbers: bool = False) -> list[Column]:
        columns = self.unchecked_columns(all_numbers=all_numbers)
        for feature, column in enumerate(columns):
            if isinstance(column, Date) and column.order:
                self.typers[feature].refuse_if_year_may_lead()
        return self._with_something_to_learn(columns)

    def unchecked_columns(self, *, all_numbers: bool = False) -> list[Column]:
        features = range(len(self.layout.features))
        columns = [self._column(f, all_numbers or f in self._stated_numbers) for f in features]
        categorical = {f: self.counts[f] for f in features if isinstance(columns[f], Category)}
        named = types.name_categories(categorical, self.settings.missing_texts)
        return [named.get(f, columns[f]) for f in features]

    def _column(self, feature: int, is_numeric: bool) -> Column:
        if feature not in self.counts:
            return Number(decimal_mark=self._marks.get(feature) or self.table_mark)
        counts, title = self.counts[feature], self.layout.feature_name(feature)
        if is_numeric:
            stated = self.settings.decimal_mark
            return types.number_column(counts.sample(), self.table_mark, title, stated)
        if feature in self.stated_categories:
            return Category()
        column = self.typers[feature].find()
        is_free_text = isinstance(column, Category) and types.hardly_repeats(counts)
        return (
            Unused(reason="an id or free text, whose values hardly repeat")
            if is_free_text
            else column
        )

    def _with_something_to_learn(self, columns: list[Column]) -> list[Column]:
        layout = self.layout
        counters = [
            layout.feature_name(f) for f, each in enumerate(columns) if each == types.ROW_COUNTER
        ]
        if not all(isinstance(column, Unused) for column in columns):
            if counters:
                self._warn(
                    f"Column {some_of(counters)} looks like a row number, so it is not used. If it "
                    "is a real feature, add it to numeric_columns; if not, add it to "
                    "ignore_columns."
                )
            return columns
        if counters and layout.header:  # with nothing else to go by, it must be meant as a feature
            return [Number() if each == types.ROW_COUNTER else each for each in columns]
        titles = some_of(list(map(layout.feature_name, range(len(columns)))))
        raise UserError(
            f"The table's features ({titles}) are all ids, free text or empty, so there is nothing "
            "to learn from. If a column lists images, put them in the channel and set image_column "
            "to it. If a column is a real numeric feature, add it to numeric_columns. Otherwise, "
            "add features."
        )


def stated_features(layout: Layout, setting: str, settings: DataSettings) -> Collection[int]:
    """The indices, among the features, of the columns that a setting names."""
    text = getattr(settings, setting)
    named = named_columns("the training table", setting, text, layout.header, layout.width)
    return {feature for feature, column in enumerate(layout.features) if column in named}

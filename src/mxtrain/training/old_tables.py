"""Resumes a table's checkpoint from before model format 3.

Such a checkpoint does not record how the columns were read, and its weights depend on that. So they
are read by the rules of that time, and the checkpoint's fingerprint confirms the result.
"""

import dataclasses
import re
from typing import Any

import numpy as np

from mxtrain.data.dataset import Dataset
from mxtrain.data.fingerprint import identity
from mxtrain.data.tables import column_types as types
from mxtrain.data.tables.cells import as_text, folded, is_missing
from mxtrain.data.tables.columns import (
    Category,
    Column,
    Date,
    Number,
    Unused,
    as_number_name,
    category_name,
)
from mxtrain.data.tables.dates import days_since_1970
from mxtrain.data.tables.fitting import ColumnFitter
from mxtrain.data.tables.numbers import DURATION, read_amount
from mxtrain.data.tables.schema import TableSchema
from mxtrain.model.input import Normalization
from mxtrain.model.migration import ANY_SIGN, LAST_YEAR, STD_OF_AN_ID

_MAX_CATEGORIES = 4096
_ID = re.compile(r"(.*[ _.-])?id|id[ _].*|unnamed: .*|level_0|rownames")
_COUNTER = re.compile(r"\w{3,}(?<![aeiou])id|index|row|key")
_ERROR = re.compile(r"(?i)(?P<infinity>[-+]?inf(inity)?)|#\S+[!?]")
_TIME = re.compile(r"([01]?\d|2[0-3]):[\d:.]+")
_DATE = re.compile(
    r"(?i)((\d+|[a-z]{3,9})([-./, ]+(\d+|[a-z]{3,9})){1,2})?"
    r"((^|[ t]+)\d+:[\d:.]+( ?([ap]m|z|utc|gmt|[-+][\d:]+))*)?"
)


class OldTable:
    """The old rules for a table. Give `columns` to the reader, then call `adjusted` on the data."""

    def __init__(self) -> None:
        self._ids: dict[int, Any] = {}
        """The cells of each column of numeric ids, by feature."""

    def columns(self, fitter: ColumnFitter) -> list[Column]:
        columns = _with_old_categories(
            [_downgraded(c, f, fitter) for f, c in enumerate(fitter.unchecked_columns())], fitter
        )
        _reject_rows_with_errors(columns, fitter)
        self._ids = {f: fitter.frame.iloc[:, f] for f, c in enumerate(columns) if c == types.ID}
        if not all(isinstance(column, Number) or column == types.ID for column in columns):
            return columns
        # A table of numbers kept its ids, and skipped rows with missing values if that was allowed.
        schema = TableSchema(fitter.layout, tuple(columns), fitter.settings.missing_texts)
        rows = schema.transform(fitter.frame, fitter.settings).rows[fitter.positions]
        incomplete = sum(fitter.shards.all_gather(int(np.isnan(rows).any(axis=1).sum())))
        if incomplete > fitter.settings.max_bad_samples or schema.missing_values:
            return columns
        numbers = (column if isinstance(column, Number) else Number() for column in columns)
        return [dataclasses.replace(each, fill=None if incomplete else 0.0) for each in numbers]

    def adjusted(self, data: Dataset, robust: bool) -> Dataset:
        """Ids stayed in the rows. Where they were inputs too, robust scaling made them 0."""
        samples, fingerprint = data.feed.samples, dict(data.fingerprint)
        std = list(data.normalization.std)
        if data.schema and data.schema.unused and self._ids and "content" in fingerprint:
            rows = np.array(samples.content)
            for feature, cells in self._ids.items():
                rows[:, feature] = cells.to_numpy(np.float32, na_value=np.nan)
            fingerprint["content"] = identity(samples.with_content(rows), {})["content"]
        elif data.schema and not data.schema.unused and robust:
            std = [STD_OF_AN_ID if f in self._ids else each for f, each in enumerate(std)]
        scaling = Normalization(data.normalization.mean, tuple(std))
        return dataclasses.replace(data, fingerprint=fingerprint, normalization=scaling)


def _reject_rows_with_errors(columns: list[Column], fitter: ColumnFitter) -> None:
    """Infinity made a row bad, and so did an error of Excel's that was too rare to be a marker."""
    for feature, counts in fitter.counts.items():
        errors = [
            cell
            for cell, uses in counts.series.items()
            if isinstance(cell, str) and (found := _ERROR.fullmatch(cell.strip()))
            if (uses < 3 or found["infinity"])
            and cell.casefold() not in fitter.settings.missing_texts
        ]
        if errors and isinstance(columns[feature], Number):
            rows = np.flatnonzero(fitter.frame.iloc[:, feature].isin(errors)).tolist()
            fitter.rejected |= dict.fromkeys(rows, "it holds infinity or an error")


def _with_old_categories(columns: list[Column], fitter: ColumnFitter) -> list[Column]:
    ranked = []
    for feature in (f for f, column in enumerate(columns) if isinstance(column, Category)):
        counts, is_stated = fitter.counts[feature], feature in fitter.stated_categories

        def name_of(cell: Any, is_stated: bool = is_stated) -> str:
            name = category_name(cell, fitter.settings.missing_texts)
            return name if is_stated else as_number_name(name)

        if is_stated or not types.hardly_repeats(counts):
            ranked += [(-n, feature, name) for n, name in types.frequent_names(counts, name_of)]
        columns[feature] = Unused()
    for _, feature, name in sorted(ranked)[:_MAX_CATEGORIES]:
        columns[feature] = Category(names=(*getattr(columns[feature], "names", ()), name))
    return columns


def _downgraded(column: Column, feature: int, fitter: ColumnFitter) -> Column:
    number = Number(units=ANY_SIGN, decimal_mark=fitter.table_mark)
    if feature in fitter.stated_categories or feature not in fitter.counts:
        return column if feature in fitter.counts else number
    typer = fitter.typers[feature]
    texts = [text for text in map(as_text, typer.counts.sample()) if not is_missing(text)]
    units = [amount.unit if (amount := read_amount(text)) else None for text in texts]
    if isinstance(column, Number) and DURATION in column.units:
        are_times = all(_TIME.fullmatch(text) for text in texts)
        return typer.date_column(LAST_YEAR) if are_times else Category()
    if texts and set(units) == {""}:  # these may now be a code, a row counter or a date
        return types.ID if _was_an_id(typer) else number
    if isinstance(column, Number):
        is_known = set(column.units) <= set(ANY_SIGN)
        return dataclasses.replace(number, markers=column.markers) if is_known else Category()
    if isinstance(column, Date):
        days = (days_since_1970(text, column.order, LAST_YEAR, None) for text in texts)
        has_days = any(day is not None and not np.isnan(day) for day in days)
        is_known = has_days and not column.language and all(map(_DATE.fullmatch, texts[:100]))
        return typer.date_column(LAST_YEAR) if is_known else Category()
    return column


def _was_an_id(typer: types.ColumnTyper) -> bool:
    counts, name = typer.counts, folded(typer.name)
    if counts.series.index.dtype.kind != "f" or not 10 <= counts.rows == counts.series.sum():
        return False
    values = counts.series.index.to_numpy()
    counts_rows = np.ptp(values) + 1 == counts.rows and _COUNTER.fullmatch(name)
    is_distinct = len(values) >= 0.9 * counts.rows or values.max() > 2**24
    return bool((counts_rows or _ID.fullmatch(name)) and is_distinct and not (values % 1).any())

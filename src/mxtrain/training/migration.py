"""What it takes to resume a table's checkpoint from release 0.1.0.

Its weights expect the inputs that this release made of the table, and it does not record them. So
the columns are typed as they were then; the checkpoint's fingerprint shows whether that was right.
"""

import dataclasses
import re
from typing import Any

import numpy as np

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
from mxtrain.data.tables.fitting import ColumnFitter
from mxtrain.data.tables.numbers import read_amount
from mxtrain.data.tables.schema import TableSchema
from mxtrain.model.migration import ANY_SIGN, LAST_YEAR

_MAX_CATEGORIES = 4096
_ID = re.compile(r"(.*[ _.-])?id|id[ _].*|unnamed: .*|level_0|rownames")
_COUNTER = re.compile(r"\w{3,}(?<![aeiou])id|index|row|key")
_DATE = re.compile(
    r"(?i)((\d+|[a-z]{3,9})([-./, ]+(\d+|[a-z]{3,9})){1,2})?"
    r"([ t]*\d+:[\d:.]+( ?([ap]m|z|utc|gmt|[-+][\d:]+))*)?"
)


def columns_of_old_checkpoint(fitter: ColumnFitter) -> list[Column]:
    columns = _with_old_categories(
        [_downgraded(c, f, fitter) for f, c in enumerate(fitter.columns())], fitter
    )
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
    if isinstance(column, Number):
        is_known = set(column.units) <= set(ANY_SIGN)
        return dataclasses.replace(number, markers=column.markers) if is_known else Category()
    if texts and set(units) == {""}:  # what is now a code, a row counter or a date
        if not isinstance(column, Unused):
            return number
        name, values = folded(typer.name), typer.counts.series.index
        is_dense = values.dtype.kind == "f" and np.ptp(values) + 1 == typer.counts.rows
        counts_rows = is_dense and _COUNTER.fullmatch(name)
        return types.ID if counts_rows or _ID.fullmatch(name) else number
    if isinstance(column, Date):
        is_known = not column.language and all(map(_DATE.fullmatch, texts[:100]))
        return typer.date_column(LAST_YEAR) if is_known else Category()
    return column

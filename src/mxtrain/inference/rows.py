"""Prepares rows from Python or from a request for a model that was trained on a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.tables.cells import folded
from mxtrain.data.tables.schema import TableSchema, Transformed
from mxtrain.inference.errors import BadInput
from mxtrain.job.errors import excerpt, some_of
from mxtrain.settings.data import DataSettings

_NESTED = (list, tuple, dict, np.ndarray)

Where = Callable[[int], str]
"""Turns a row's index into its description in error messages."""


def transform_rows(
    rows: Sequence[Any], schema: TableSchema, settings: DataSettings, where: Where
) -> NDArray[Any]:
    """Each row is a list of the features in training order, or a mapping by column name."""
    cells = [_cells_of(row, schema, where, index) for index, row in enumerate(rows)]
    return _without_problems(schema.transform_rows(cells, settings), where)


def transform_frame(frame: Any, schema: TableSchema, settings: DataSettings) -> NDArray[Any]:
    """A DataFrame's columns are matched by name or, if they are only numbered, by position."""
    indices, width = indices_in_header(list(frame.columns), schema), len(schema.columns)
    is_named = schema.layout.header and not all(isinstance(name, int) for name in frame.columns)
    if indices is None and (is_named or frame.shape[1] != width):
        raise BadInput(f"The data frame needs the columns {_features(schema)}.")
    try:
        found = schema.transform(frame.iloc[:, indices or slice(None)], settings)
    except TypeError:  # pandas cannot hash it
        raise BadInput(
            "A cell contains a list or an object. Pass a single value for each column."
        ) from None
    return _without_problems(found, "Row {}".format)


def _without_problems(found: Transformed, where: Where) -> NDArray[Any]:
    for index, problem in found.problems.items():
        raise BadInput(f"{where(index)}: {problem}.")
    return found.rows


def indices_in_header(names: Sequence[Any], schema: TableSchema) -> list[int] | None:
    """The index of each feature in `names`, or None if `names` is not a header."""
    wanted, needed = schema.layout.feature_names or (), schema.needed_names
    if (given := [folded(str(name)) for name in names]) == list(wanted):
        return list(range(len(given)))
    if 2 * len(set(given).intersection(needed)) <= len(set(needed)):
        return None
    if lacking := [excerpt(name) for name in needed if given.count(name) != 1]:
        raise BadInput(f"The header needs exactly one column for each of {some_of(lacking)}.")
    indices = {name: index for index, name in enumerate(given)}
    return [indices.get(name, 0) for name in wanted]  # any cell will do for an unused column


def rows_in(given: Any) -> Sequence[Any] | None:
    """The rows of a mapping, a list or an array; None for anything else."""
    given = given.to_dict() if hasattr(given, "iloc") else given  # a pandas Series
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, Mapping):
        return [given]
    if not isinstance(given, list | tuple) or not given:
        return None
    return given if isinstance(given[0], (*_NESTED, Mapping)) else [given]


def _cells_of(row: Any, schema: TableSchema, where: Where, index: int) -> Any:
    if isinstance(row, Mapping):
        row = _by_name(row, schema, where, index)
    if not isinstance(row, _NESTED) or len(row) != len(schema.columns):
        found = f"has {len(row)} values" if isinstance(row, _NESTED) else "is not a row"
        raise BadInput(
            f"{where(index)} {found}, but the model takes {len(schema.columns)}: "
            f"{_features(schema)}. Pass only these columns, in this order or by name."
        )
    if any(issubclass(kind, _NESTED) for kind in set(map(type, row))):
        raise BadInput(
            f"{where(index)} contains a list or an object. Pass a single value for each column."
        )
    return row


def _by_name(row: Mapping[Any, Any], schema: TableSchema, where: Where, index: int) -> list[Any]:
    """An absent key is a missing value, as Spark writes it, unless unknown keys suggest a typo."""
    header, needed = schema.layout.header, schema.needed_names
    if not header or not (wanted := schema.layout.feature_names):
        raise BadInput(
            f"{where(index)} has column names, but the training table had no header. Pass a list."
        )
    named = {folded(str(name)): value for name, value in row.items()}
    if lacking := [excerpt(name) for name in needed if name not in named]:
        unknown = [excerpt(name) for name in named if name not in header]
        if unknown or len(lacking) == len(needed):
            raise BadInput(
                f"{where(index)} lacks {some_of(lacking)}"
                + f", and has the unknown columns {some_of(unknown)}" * bool(unknown)
                + ". Correct the names, or pass null for a missing value."
            )
    return [named.get(name) for name in wanted]


def _features(schema: TableSchema) -> str:
    return some_of(list(map(schema.layout.column_name, schema.layout.features)), 12)

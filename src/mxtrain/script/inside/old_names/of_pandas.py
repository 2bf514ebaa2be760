"""Replacements for APIs removed in pandas 2. Each imports pandas only when it is called."""

from collections.abc import Callable
from typing import Any


def append_rows(
    frame: Any,
    other: Any,
    ignore_index: bool = False,
    verify_integrity: bool = False,
    sort: bool = False,
) -> Any:
    import pandas as pd

    if isinstance(other, dict | pd.Series):
        name = getattr(other, "name", None)
        if name is None and not ignore_index:
            raise TypeError("A row with no name can only be appended with ignore_index=True.")
        parts = [pd.DataFrame([dict(other)], pd.Index([name], name=frame.index.name))]
    elif not isinstance(other, list | tuple):
        parts = [other]
    elif all(isinstance(each, pd.DataFrame) for each in other):
        parts = list(other)
    else:
        parts = [pd.DataFrame(other)]
    return pd.concat(
        [frame, *parts], ignore_index=ignore_index, verify_integrity=verify_integrity, sort=sort
    )


def append_values(
    series: Any, to_append: Any, ignore_index: bool = False, verify_integrity: bool = False
) -> Any:
    import pandas as pd

    parts = to_append if isinstance(to_append, list | tuple) else [to_append]
    return pd.concat([series, *parts], ignore_index=ignore_index, verify_integrity=verify_integrity)


def as_matrix(table: Any, columns: Any = None) -> Any:
    return (table if columns is None else table[list(columns)]).to_numpy()


def drop(function: Callable[..., Any], /, frame: Any, *args: Any, **kwargs: Any) -> Any:
    names = ("labels", "axis", "index", "columns", "level", "inplace", "errors")
    return function(frame, **dict(zip(names[: len(args)], args, strict=True)), **kwargs)


def lookup(frame: Any, row_labels: Any, col_labels: Any) -> Any:
    import pandas as pd

    cells = zip(row_labels, col_labels, strict=True)
    return pd.Series([frame.at[cell] for cell in cells]).to_numpy()


def mad(table: Any, axis: int | str | None = None, skipna: bool = True) -> Any:
    axis = axis or 0
    if table.ndim == 1:
        return (table - table.mean(skipna=skipna)).abs().mean(skipna=skipna)
    return table.select_dtypes(["number", "bool"]).apply(mad, axis=axis, skipna=skipna)


def is_monotonic(index: Any) -> bool:
    return index.is_monotonic_increasing


def weeks_of_series(dates: Any) -> Any:
    weeks = dates.isocalendar().week
    return weeks.astype("float64" if weeks.hasnans else "int64").rename(dates.year.name)


def weeks_of_index(dates: Any) -> Any:
    import pandas as pd

    return pd.Index(weeks_of_series(dates))


def index_of(dtype: str) -> type:
    """A class such as Int64Index, which makes and recognizes a plain Index of that type."""

    class OfType(type):
        def __call__(cls, data: Any = (), *args: Any, **kwargs: Any) -> Any:
            import pandas as pd

            return pd.Index(data, *args, **kwargs).astype(dtype)

        def __instancecheck__(cls, instance: Any) -> bool:
            import pandas as pd

            return isinstance(instance, pd.Index) and instance.dtype == dtype

    return OfType(f"{dtype.capitalize()}Index", (), {})


def read_text(
    function: Callable[..., Any],
    /,
    *args: Any,
    error_bad_lines: bool | None = None,
    warn_bad_lines: bool | None = None,
    squeeze: bool = False,
    prefix: str | None = None,
    **kwargs: Any,
) -> Any:
    if error_bad_lines is False:
        kwargs["on_bad_lines"] = "skip" if warn_bad_lines is False else "warn"
    if kwargs.get("mangle_dupe_cols"):  # the only value that ever worked
        del kwargs["mangle_dupe_cols"]
    table = function(*args, **kwargs)
    if prefix and kwargs.get("header", "infer") is None and kwargs.get("names") is None:
        table = table.add_prefix(prefix)
    return table.squeeze("columns") if squeeze else table

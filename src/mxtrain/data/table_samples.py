"""Turns a table reader's DataFrame into rows of numbers, using a `TableSchema`."""

import dataclasses
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from mxtrain.data.description import Findings, Guess, Names
from mxtrain.data.formats.reader import Reading
from mxtrain.data.samples import Samples
from mxtrain.data.tables.columns import Date, Number
from mxtrain.data.tables.layout import Layout
from mxtrain.data.tables.schema import Retype, TableSchema, Transformed
from mxtrain.job.communicator import Communicator, all_gather_bytes
from mxtrain.job.errors import UserError, some_of
from mxtrain.settings.data import DataSettings

_MOST_DESCRIBED = 500


def fit_schema(
    reading: Reading,
    settings: DataSettings,
    shards: Communicator,
    initial: TableSchema | None,
    retype: Retype | None,
) -> tuple[Samples, TableSchema | None]:
    """The training samples as numbers, and their schema; None if no host has a table of features.

    Starting weights only work with the inputs that they were trained on, so their `initial` schema
    is kept.
    """
    samples, findings, own = reading
    if not (layout := _shared_layout(own if own and own.image is None else None, shards)):
        return samples, None
    import pandas as pd

    frame: Any = samples.content if own else pd.DataFrame(columns=[""] * len(layout.features))
    if initial and not initial.is_plain:
        if not initial.layout.has_same_features(layout):
            titles = some_of(list(map(initial.layout.column_name, initial.layout.features)))
            raise UserError(
                f"The starting model was trained on a table with the features {titles}. Use the "
                "same features in the same order, or train without the starting model."
            )
        schema = dataclasses.replace(initial, layout=layout)
        found = schema.transform(frame, settings)
    else:
        continues = bool(initial and len(initial.columns) == len(layout.features))
        schema, found = TableSchema.fit(
            *(frame, samples.positions, layout, settings, shards, findings.warnings.append),
            all_numbers=continues or settings.image_shape is not None,
            retype=retype,
        )
    _describe(schema, settings, findings)
    return _with_rows(samples, schema, found, findings) if own else samples, schema


def transformed(reading: Reading, schema: TableSchema | None, settings: DataSettings) -> Samples:
    """Samples for validation or prediction. Without a schema, a table must be all numbers."""
    samples, findings, layout = reading
    if not layout or layout.image is not None:
        return samples
    if schema and len(schema.columns) != len(layout.features) and not schema.is_plain:
        raise UserError(
            f"{samples.where(0)} has {len(layout.features)} features, but the training table has "
            f"{len(schema.columns)}. Use the same columns, preferably with a header row."
        )
    if not schema or len(schema.columns) != len(layout.features):  # shapes.py reports the mismatch
        schema = TableSchema(layout, (Number(fill=None),) * len(layout.features))
    found = schema.transform(samples.content, settings)
    counts = np.isnan(found.rows[samples.positions]).sum(axis=0).tolist()
    unknown = {
        schema.layout.feature_name(feature): count
        for feature, (column, count) in enumerate(zip(schema.columns, counts, strict=True))
        if count and not getattr(column, "flagged", False)
    }
    findings.unknown_cells = some_of([f"{name} ({n:,})" for name, n in unknown.items()], 5)
    samples = _with_rows(samples, schema, found, findings)
    if samples and 2 * max(unknown.values(), default=0) > len(samples):
        findings.warnings.append(
            f"Most of the {len(samples):,} rows have missing values or categories not seen in "
            f"training, in column {findings.unknown_cells}. These cells are treated as typical "
            "values. Check that the columns match the training table."
        )
    return samples


def _with_rows(
    samples: Samples, schema: TableSchema, found: Transformed, findings: Findings
) -> Samples:
    is_bad = np.isin(samples.positions, list(found.problems))
    for position in samples.positions[is_bad].tolist():
        findings.add_bad(samples.where(position), found.problems[position])
    return samples.with_content(found.rows, schema).select(~is_bad)


def _shared_layout(own: Layout | None, shards: Communicator) -> Layout | None:
    if len(shards.hosts) == 1:
        return own
    adapter = TypeAdapter(Layout)
    parts = all_gather_bytes(shards, adapter.dump_json(own) if own else b"")
    layouts = {h: adapter.validate_json(p) for h, p in zip(shards.hosts, parts, strict=True) if p}
    leader, first = next(iter(layouts.items()), (None, None))
    for host, theirs in layouts.items():
        if first and not first.has_same_features(theirs):
            raise UserError(
                f"The training table on {host} has different features from the one on {leader}. "
                "All tables must have the same columns in the same order."
            )
        if first and not (first.header and theirs.header) and first.labels != theirs.labels:
            raise UserError(
                f"{host} and {leader} chose different columns as the label. Set label_column."
            )
    return first


def _describe(schema: TableSchema, settings: DataSettings, findings: Findings) -> None:
    columns, title = schema.columns, schema.layout.feature_name
    findings.features = Names.of([title(f) for f in range(len(columns)) if f not in schema.unused])
    for feature in sorted(schema.unused):
        findings.ignored_columns.add(title(feature))
    if schema.has_decimal_comma and not settings.decimal_mark:
        findings.guesses.append(Guess("the decimal mark", "comma", ["point"], "decimal_mark"))
    is_usual = [isinstance(c, Number) and not c.flagged and c.units == ("",) for c in columns]
    described = sorted(range(len(columns)), key=is_usual.__getitem__)[:_MOST_DESCRIBED]
    for feature in sorted(described) if not all(is_usual) else ():
        column = columns[feature]
        text = column.describe()
        if isinstance(column, Number | Date) and column.flagged:
            fill = "the median" if isinstance(column, Date) else f"{column.fill:g}"
            text += f"; missing values are flagged, and filled with {fill}"
        if isinstance(column, Date) and column.order and not settings.date_order:
            findings.guesses.append(
                Guess(f"the dates in {title(feature)}", column.order, [], "date_order")
            )
        findings.columns.append((title(feature), text))

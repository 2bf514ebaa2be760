"""Reads tables of features, or of image names, with their labels."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data import splits
from mxtrain.data.description import Findings, Guess, Names
from mxtrain.data.formats.labels import LABEL_NAMES, TextLabels
from mxtrain.data.formats.locations import ListedImages, Locations
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.formats.table.files import TableFile, open_table, peek
from mxtrain.data.formats.table.header import Header, HeaderFinder
from mxtrain.data.formats.table.label_files import LabelFile, pair_label_files
from mxtrain.data.formats.table.label_guess import describe_guess
from mxtrain.data.formats.table.roles import find_layout
from mxtrain.data.formats.table.rows import RowFilter
from mxtrain.data.formats.table.totals import rows_before_totals
from mxtrain.data.formats.tags import flags_of, means_unlabelled
from mxtrain.data.limits import MAX_FEATURES
from mxtrain.data.samples import Samples, no_samples
from mxtrain.data.skipped import NoLabels
from mxtrain.data.tables.cells import BLANKS, Row, as_text, by_column, cells_of, folded, usual_width
from mxtrain.data.tables.columns import Number
from mxtrain.data.tables.fitting import stated_features
from mxtrain.data.tables.layout import Layout, named_columns
from mxtrain.data.tables.numbers import DecimalMark, is_number, read_amount
from mxtrain.data.tables.periods import are_periods, are_times
from mxtrain.job.errors import UserError, excerpt, some_of

_ROWS_FOR_DATES, _MOST_COLUMNS_FOR_DATES = 20, 200


@dataclass(frozen=True)
class _Table:
    """One table file. Its DataFrames have a row for each of `line_numbers`."""

    origin: str
    layout: Layout
    line_word: str
    line_numbers: NDArray[Any]
    is_good: NDArray[Any]
    features: Any
    """The features or, in a table of images, the column that names them."""
    decimal_marks: dict[int, DecimalMark]
    labels: Any
    label_names: Sequence[str]
    """The label columns' names as written, if the file has a header."""
    ids: list[str]
    split_cells: dict[str, NDArray[Any]]


def read_tables(source: Source, options: ReadOptions) -> Reading:
    """Read tables of features. The content is a DataFrame, for a `TableSchema` to transform."""
    return _read(source, options, image_ids=None)


def read_image_tables(source: Source, options: ReadOptions) -> Reading:
    return _read(source, options, source.image_ids)


def _read(source: Source, options: ReadOptions, image_ids: Collection[str] | None) -> Reading:
    import pandas as pd

    findings, tables = options.new_findings(), list[_Table]()
    side = _side_tables(source.files, options)
    pairable = {n: p for n, p in source.files.items() if n not in side or splits.names_labels(n)}
    label_files = pair_label_files(pairable, options) if image_ids is None else {}
    for name, path in source.files.items():
        if path in label_files.values():
            continue
        if name in side:
            findings.skip_file(path, "its columns differ from the training table's")
            continue
        with source.skipping_unlabelled(path, findings):
            reader = _FileReader(path, source, options, findings)
            if reader.file.head:
                tables.append(reader.read(label_files.get(path), image_ids))
                options = dataclasses.replace(options, layout=options.layout or tables[0].layout)
    if not (tables := [table for table in tables if len(table.line_numbers)]):
        return Reading(no_samples(), findings)
    first, locations = tables[0], Locations()
    for table in tables:
        if (count := table.features.shape[1]) != first.features.shape[1]:
            raise UserError(
                f"{table.origin} has {count} features, but the tables before it have "
                f"{first.features.shape[1]}. All tables must have the same columns."
            )
        locations.extend(table.origin, table.line_word, table.line_numbers)
    frame = first.features
    if len(tables) > 1:
        frame = pd.concat([t.features.set_axis(range(count), axis=1) for t in tables])
        frame.columns = first.features.columns
    frame.attrs["decimal_marks"] = {f: m for t in tables for f, m in t.decimal_marks.items()}
    positions = np.flatnonzero(np.concatenate([table.is_good for table in tables]))
    mark = next(iter(frame.attrs["decimal_marks"].values()), None)
    if options.schema and not mark:
        mark = next((c.decimal_mark for c in options.schema.columns if isinstance(c, Number)), None)
    written = pd.concat([table.labels for table in tables])
    names = () if options.labels.continuous or options.is_old else first.label_names
    if len(set(names)) == len(names) > 1 and (flags := flags_of(written)) is not None:
        is_class = np.array([not means_unlabelled(name) for name in names])
        is_unlabelled = flags[:, ~is_class].any(axis=1) & options.labels.required
        for position in positions[is_unlabelled[positions]].tolist():
            findings.add_non_sample("unlabelled rows", locations.where(position).rpartition("/")[2])
        cells, positions = (
            TextLabels.of_flags(flags[:, is_class]),
            positions[~is_unlabelled[positions]],
        )
        titles = dict(enumerate(itertools.compress(names, is_class)))
    else:
        cells, titles = TextLabels.of_frame(written, options), None
    labels, positions = cells.finish(positions, locations.where, options, findings, mark, titles)
    content = frame
    if image_ids is not None:
        content = ListedImages(list(map(as_text, frame.iloc[:, 0].tolist())), locations)
    ids = [each for table in tables for each in table.ids]
    split_cells = {
        name: np.concatenate([t.split_cells.get(name, [""] * len(t.is_good)) for t in tables])
        for name in first.split_cells
    }
    samples = Samples.of(content, labels, locations.where, positions, ids)
    return Reading(dataclasses.replace(samples, split_cells=split_cells), findings, first.layout)


class _FileReader:
    def __init__(self, path: str, source: Source, options: ReadOptions, findings: Findings) -> None:
        self._origin, self._options, self._findings = source.pipe or path, options, findings
        self._may_lack_labels = path in source.optional and options.labels.required
        is_one_number = functools.partial(_is_one_number, options)
        self.file: TableFile = open_table(path, self._origin, options, is_one_number)

    def read(self, label_path: str | None, image_ids: Collection[str] | None) -> _Table:
        origin, options, findings, file = self._origin, self._options, self._findings, self.file
        rows = [row for _, row in file.head]
        if max(map(len, rows)) > 2 * MAX_FEATURES:
            raise self._too_wide()
        if file.names:
            header = Header(file.names, 0, len(file.names))
        else:
            header = HeaderFinder(rows, options, image_ids or ()).find()
        if label_path and not set(LABEL_NAMES).isdisjoint(header.names or ()):
            findings.skip_file(label_path, f"{origin} already has a label column")
            label_path = None
        label_file = LabelFile(label_path, options) if label_path else None
        key = label_file.join_key(header, rows) if label_file else None
        layout = self._layout(rows, header, image_ids, key)
        own_id = named_columns(origin, "--id-column", options.id_column, header.names, header.width)
        row_filter = RowFilter.after(file.head, header.start, header.width, bool(header.written))
        as_numbers = {layout.features[feature] for feature in self._numeric_features(layout)}
        body = file.body(row_filter, set(range(header.width)) - as_numbers | set(own_id))
        end = len(body.frame) if options.is_old else rows_before_totals(body.frame, origin)
        row_filter.not_samples |= dict.fromkeys(body.line_numbers[end:].tolist(), "totals")
        body = body._replace(frame=body.frame.iloc[:end], line_numbers=body.line_numbers[:end])
        self._describe(header, layout, row_filter, body.frame)
        labels = body.frame[list(layout.labels)]
        label_names = [header.written[c].strip() for c in layout.labels] if header.written else []
        if label_file:
            labels = label_file.joined(origin, body.frame, key or (), findings)
            label_names = label_file.label_names
        columns = layout.features if layout.image is None else (layout.image,)
        names = [header.written[column] if header.written else "" for column in columns]
        marks = {f: body.decimal_marks[c] for f, c in enumerate(columns) if c in body.decimal_marks}
        return _Table(
            origin=origin,
            layout=layout,
            line_word=file.line_word,
            line_numbers=body.line_numbers,
            is_good=~np.isin(body.line_numbers, list(row_filter.bad)),
            features=_columns_of(body.frame, columns, names),
            decimal_marks=marks,
            labels=labels.set_axis(range(labels.shape[1]), axis=1),
            label_names=label_names,
            split_cells=self._split_cells(layout, rows[header.start :], body.frame),
            ids=list(map(as_text, body.frame[own_id[0]].tolist())) if own_id else [],
        )

    def _layout(
        self,
        rows: list[Row],
        header: Header,
        image_ids: Collection[str] | None,
        key: tuple[int, ...] | None,
    ) -> Layout:
        origin, known = self._origin, self._options.layout
        may_lack_labels = self._may_lack_labels and key is None
        is_short = known and header.width < known.width and not (header.names and known.header)
        if may_lack_labels and is_short:
            raise NoLabels(f"{origin} has no labels.")
        layout = find_layout(origin, rows, header, self._options, image_ids=image_ids, join_key=key)
        given = (row[c] for row in rows[header.start :] for c in layout.labels if c < len(row))
        if may_lack_labels and all(cell.strip().lower() in BLANKS for cell in given):
            raise NoLabels(f"{origin} has no labels.")
        if len(layout.features) > MAX_FEATURES:
            raise self._too_wide()
        if image_ids is not None and layout.image is None:
            raise UserError(
                f"{origin} has no column of image file names. Set image_column, or remove the file."
            )
        if image_ids is None and layout.image is not None:
            raise UserError(
                f"{origin} lists images in column {layout.column_name(layout.image)}, but the "
                "channel contains no images. Add them, or put that column in ignore_columns."
            )
        return layout

    def _split_cells(self, layout: Layout, rows: list[Row], frame: Any) -> dict[str, NDArray[Any]]:
        """The cells of the `split_by` column, or of date columns that the schema will not keep."""
        options, split_by = self._options, self._options.settings.split_by
        if options.purpose != "training" or split_by == "random":
            return {}
        named = named_columns(self._origin, "split_by", split_by, layout.header, layout.width)
        columns = {split_by: named[0]} if split_by and len(named) == 1 else {}
        width = 0 if split_by else min(layout.width, _MOST_COLUMNS_FOR_DATES)
        for column, cells in enumerate(by_column(rows[:_ROWS_FOR_DATES], width)):
            may_be = are_periods if column in layout.features else are_times
            if column not in (*layout.labels, layout.image) and may_be(cells):
                columns[layout.setting_value(column)] = column
        return {
            name: np.array([*map(as_text, cells_of(frame[c]))], object)
            for name, c in columns.items()
        }

    def _numeric_features(self, layout: Layout) -> set[int]:
        """The features that may be read as floats. Categories such as 007 must stay as written."""
        options, features = self._options, range(len(layout.features))
        if options.schema:
            pairs = zip(features, options.schema.columns, strict=False)
            return {feature for feature, column in pairs if isinstance(column, Number)}
        stated = stated_features(options.layout or layout, "categorical_columns", options.settings)
        return set(features).difference(stated)

    def _describe(self, header: Header, layout: Layout, row_filter: RowFilter, frame: Any) -> None:
        origin, findings, file, options = self._origin, self._findings, self.file, self._options
        name = origin.rpartition("/")[2]
        for sheet in file.other_parts:
            findings.add_non_sample("other sheets", f"{name} ({sheet})")
        for number, what in row_filter.not_samples.items():
            findings.add_non_sample(what, f"{name} {file.line_word} {number}")
        for number, problem in row_filter.bad.items():
            findings.add_bad(f"{origin}, {file.line_word} {number}", problem)
        if header.doubtful is not None:
            number, row = file.head[header.doubtful]
            where, taken, other = f"{origin}, {file.line_word} {number}", "a sample", "a header"
            remedy = "Set header to true or false."
            if header.written:
                taken, other = other, taken
            elif header.doubtful < header.start:
                taken, other, remedy = (
                    "a title",
                    "a sample with cells missing",
                    "Complete or remove it.",
                )
            findings.guesses.append(Guess(where, taken, [other], "header"))
            shown = excerpt(",".join(row[:20]))
            findings.warnings.append(
                f"{where} ({shown}) was treated as {taken}, but could be {other}. {remedy}"
            )
        if options.layout:  # the first table has made the choices
            return
        used = {*layout.labels, *layout.features, layout.image}
        others = [column for column in range(layout.width) if column not in used]
        findings.ignored_columns = Names.of(list(map(layout.column_name, others)))
        if layout.image is not None:
            findings.features = Names.of(
                [f"the images listed in column {layout.column_name(layout.image)}"]
            )
        if layout.labels:
            findings.label = f"column {some_of(list(map(layout.column_name, layout.labels)))}"
            findings.target_names = tuple(layout.header[c] for c in layout.labels if layout.header)
        if len(layout.labels) == 1 and not options.settings.label_column:
            rivals = list(layout.features) if layout.image is None else others
            describe_guess(origin, layout, frame, rivals, findings, options.labels.required)

    def _too_wide(self) -> UserError:
        return UserError(f"{self._origin} is over the limit of {MAX_FEATURES:,} features.")


def _columns_of(frame: Any, columns: Sequence[int], names: Sequence[Any]) -> Any:
    """Select and rename columns without the copy that pandas' indexing would make."""
    import pandas as pd

    selected = pd.DataFrame({n: frame[column] for n, column in enumerate(columns)}, copy=False)
    selected.columns = names
    return selected


def _is_one_number(options: ReadOptions, line: str) -> bool:
    """Whether a line like 1,5 is a single feature with a decimal comma, rather than two cells."""
    columns = options.schema.columns if options.schema else (Number(),)
    mark = options.settings.decimal_mark or getattr(columns[0], "decimal_mark", None)
    is_expected = mark == "comma" and len(columns) == 1 and not options.labels.required
    return is_expected and bool((amount := read_amount(line)) and amount.comma is not None)


def _side_tables(files: Mapping[str, str], options: ReadOptions) -> list[str]:
    """Tables whose columns differ from the one named train, such as a list of classes."""
    roles = {name: splits.split_of(name.rpartition("/")[2]) for name in files}
    main = next((name for name in files if roles[name] == "train"), None)
    others = [name for name in files if roles[name] is None]
    if main is None or not others or not (rows := peek(files[main], options)):
        return []
    names = set(map(folded, rows[0]))

    def differs(other: list[Row]) -> bool:
        if any(map(is_number, [*rows[0], *other[0]])):
            return usual_width(other) != usual_width(rows)
        has_header = other[0][-1] not in (row[-1] for row in other[1:])
        return has_header and 2 * len(names & set(map(folded, other[0]))) <= len(names)

    return [name for name in others if (head := peek(files[name], options)) and differs(head)]

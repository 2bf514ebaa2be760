"""Guesses a table's label column when `label_column` is not set, and rejects doubtful guesses."""

import re
from collections.abc import Sequence
from typing import Any

from mxtrain.data.description import Findings, Guess
from mxtrain.data.formats.labels import LABEL_NAMES, LESSER_LABEL_NAMES
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.tags import are_flags
from mxtrain.data.samples import REGRESSION_ADVICE, spread
from mxtrain.data.skipped import NoLabels
from mxtrain.data.tables.cells import Row, as_text, is_missing, mostly
from mxtrain.data.tables.column_types import are_values
from mxtrain.data.tables.layout import ColumnNames, Layout
from mxtrain.data.tables.numbers import is_fraction, is_text
from mxtrain.job.errors import UserError, excerpt, some_of

_JUDGED_ROWS, _JUDGED_COLUMNS = 1024, 100
_MOST_CANDIDATE_CLASSES = 20
_OUTCOME = re.compile(
    r"(.*[ _])?(labels?|class|target|outcome|surviv(ed|al)|churn(ed)?|diagnosis|result|response"
    r"|species|default|fraud|quality|y)"
)


def is_words(cells: Row) -> bool:
    """Whether a column is text, other than dates or quantities such as 12 kg."""
    distinct = {cell for cell in cells if not is_missing(cell)}
    return is_text(cells) and not (2 * len(distinct) > len(cells) and are_values(distinct))


def guess_labels(
    origin: str,
    names: ColumnNames,
    cells: list[Row],
    free: list[int],
    options: ReadOptions,
    of_images: bool,
) -> tuple[int, ...]:
    """Choose the label among the `free` columns. `cells` has the first cells of each column."""

    def called(wanted: Sequence[str]) -> list[int]:
        return [column for name in wanted for column in free if names and names[column] == name]

    kind, targets = options.labels, options.target_names
    if kind.continuous and names and targets and set(targets) <= set(names):
        return tuple(map(names.index, targets))
    if named := called(LABEL_NAMES):
        if names and names.count(names[named[0]]) > 1:
            raise UserError(
                f"{origin} has two columns named {names[named[0]]}. Set label_column to the index "
                "of the one to predict."
            )
        return (named[0],)
    if kind.required and kind.continuous:  # any column could be a target, so rely on names
        if not names or (of_images and len(free) == 1):
            return tuple(free if of_images else free[:1])
        if (named := called(LESSER_LABEL_NAMES)) and (options.is_old or not called(("z",))):
            return (named[0],)
        raise NoLabels(
            f"{origin} has no column named label or target. Set label_column to the column or "
            f"columns to predict, from {some_of([excerpt(names[column]) for column in free], 10)}."
        )
    flags = [column for column in free if names and are_flags(cells[column])]
    if names and of_images and not options.is_old:  # fastai's flag for validation rows
        flags, free = ([c for c in each if names[c] != "is_valid"] for each in (flags, free))
    if of_images and len(flags) > 1 and not options.is_old:  # a column for each class
        if len(flags) == len(free) or kind.several:
            return tuple(flags)
        if kind.required and names:
            raise UserError(
                f"In {origin}, the labels could be the 0/1 columns (one per class) or another "
                "column. Set label_column to one or more of "
                f"{some_of([names[c] for c in free], 10)}."
            )
    if kind.required and of_images and kind.several:
        return tuple(free)
    texts = [column for column in free if is_words(cells[column])]
    if not kind.required:
        return tuple(texts) if len(texts) == 1 else ()
    if len(texts) > 1 and names and not called(("y",)):
        raise UserError(
            f"{origin} has no column named label, class or target, and has text in the columns "
            f"{some_of([excerpt(names[column]) for column in texts])}. Set label_column to the one "
            f"to predict{', or multi_label=true if each contains a class' * of_images}."
        )
    label = texts[0] if len(texts) == 1 else [*called(LESSER_LABEL_NAMES), *free][0]
    if mostly(is_fraction, cells[label]):
        raise UserError(
            f"{origin}: column {excerpt(names[label]) if names else label} was assumed to be the "
            "label, but contains non-integer values such as "
            f"{excerpt(next(filter(is_fraction, cells[label])))}. Set label_column to the right "
            f"column (-1 is the last). If this column is the label: {REGRESSION_ADVICE}"
        )
    return (label,)


def describe_guess(
    origin: str, layout: Layout, frame: Any, rivals: list[int], findings: Findings, is_learnt: bool
) -> None:
    """Record which `rivals` could also be the label, based on rows from the whole table."""
    (label,), header = layout.labels, layout.header
    rows = frame.iloc[spread(len(frame), _JUDGED_ROWS)]

    def is_named(column: int) -> bool:
        return bool(header and _OUTCOME.fullmatch(header[column]))

    judged = {*rivals[:_JUDGED_COLUMNS], *rivals[-1:], *filter(is_named, rivals)}
    cells = {c: [*filter(None, map(as_text, rows[c].dropna().tolist()))] for c in (label, *judged)}
    classes = {column: _class_count(cells[column]) for column in judged}
    last = rivals[-1] if rivals and rivals[-1] > label else None
    candidates = sorted(
        (column for column in judged if classes[column]),
        key=lambda column: (not is_named(column), column != last, column),
    )
    has_named_rival = any(map(is_named, candidates))
    if header and header[label] in LABEL_NAMES:
        # "class" may be a feature, such as a ticket class, but "label" always means the label.
        rival_names = {header[column] for column in candidates} - {"class"}
        is_plain = header[label] != "class" and rival_names.isdisjoint(LABEL_NAMES)
        ends_in_words = header[label] == "class" and last in candidates and is_words(cells[last])
        reason, doubtful = "by its name", ends_in_words or (has_named_rival and not is_plain)
    elif is_words(cells[label]) and not any(is_words(cells[column]) for column in judged):
        is_settled = (is_named(label) or last is None) if header else 0 not in candidates
        reason = "as the only column of text"
        if header and last is not None and label > min(rivals) and last not in candidates:
            candidates.append(last)  # a label is rarely in the middle of the features
        doubtful = has_named_rival or (bool(candidates) and not is_settled)
    elif header and header[label] in LESSER_LABEL_NAMES:
        reason, doubtful = "by its name", last in candidates or has_named_rival
    elif header and header != tuple(map(str, range(len(header)))):  # not pandas' default
        reason = "as the first column"
        candidates += [last] if last is not None and last not in candidates else []
        doubtful = has_named_rival or (bool(candidates) and not is_named(label))
    else:  # SageMaker's own layout, unless the last column is clearly more like a label
        reason = "as the first column"
        fewer = [column for column in candidates if classes[column] < len(set(cells[label]))]
        candidates = [column for column in candidates if column == last]
        doubtful = fewer == [last]  # with several, it is just one flag among the features
    names = list(map(layout.column_name, candidates))
    choice = f"column {layout.column_name(label)}, {reason}"
    findings.guesses.append(Guess("the label", choice, names[:8], "label_column"))
    if doubtful and is_learnt:
        findings.refuse(
            f"In {origin}, the label could be column {layout.column_name(label)} ({reason}), or "
            f"column {some_of(names, 8)}. Set label_column to the one to predict."
        )


def _class_count(cells: Row) -> int:
    """How many classes a column would give, or 0 if it is an unlikely label."""
    values = set(cells)
    is_few = 2 <= len(values) <= min(_MOST_CANDIDATE_CLASSES, len(cells) // 2)
    return len(values) if is_few and not any(map(is_fraction, values)) else 0

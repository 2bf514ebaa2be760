"""Turns labels that were written as text into numbers or class names."""

import collections
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import Findings
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.tags import rarer_separator, tags_of
from mxtrain.data.samples import ABSENT, Labels
from mxtrain.data.tables.cells import BLANKS, MISSING_WORDS, as_text, cells_of
from mxtrain.data.tables.column_types import number_column
from mxtrain.data.tables.columns import BadCell, Style
from mxtrain.data.tables.numbers import DecimalMark, parse_number, read_amount
from mxtrain.data.text import composed
from mxtrain.job.errors import UserError, excerpt, some_of

LABEL_NAMES = ("label", "labels", "class", "target")
LESSER_LABEL_NAMES = ("y", "category")
_MAX_LABEL_CELLS = 1 << 30
_LEAST_SHARE_OF_NAMES = 0.1
_JUDGED_QUANTITIES = 50_000


def label_rows(
    flat: NDArray[Any], counts: NDArray[Any], where: Callable[[int], str]
) -> NDArray[Any]:
    """A row of labels for each sample, from a flat array and each sample's label count."""
    width = int(counts.max(initial=1))
    if len(flat) == len(counts) * width:
        return flat.reshape(-1, width)
    if len(counts) * width > _MAX_LABEL_CELLS:
        raise UserError(
            f"{where(int(counts.argmax()))} has {width:,} labels, but the number of samples times "
            f"the number of labels may be at most {_MAX_LABEL_CELLS:,}. Check this sample's labels."
        )
    rows = np.full((len(counts), width), ABSENT, flat.dtype)
    rows[np.arange(width) < counts[:, None]] = flat
    return rows


class TextLabels:
    """Collects each sample's labels. They are numbers if most of them are, and otherwise names."""

    def __init__(self) -> None:
        self._distinct: dict[Any, int] = {}
        self._codes: Any = array("I")
        self._counts: Any = array("I")

    def add(self, labels: Sequence[Any]) -> None:
        known = self._distinct
        self._codes.extend(known.setdefault(label, len(known)) for label in labels)
        self._counts.append(len(labels))

    @classmethod
    def of_flags(cls, flags: NDArray[Any]) -> "TextLabels":
        """The labels in a multi-hot array: the indices of the classes set in each row."""
        found = cls()
        found._distinct = dict.fromkeys(range(flags.shape[1]), 0)
        found._codes, found._counts = np.nonzero(flags)[1], flags.sum(axis=1)
        return found

    @classmethod
    def of_frame(cls, frame: Any, options: ReadOptions) -> "TextLabels":
        """The labels in a DataFrame. A cell may contain several, as in `cat|dog`."""
        import pandas as pd

        found, cells = cls(), cells_of(frame)
        texts = set(map(as_text, cells)) if options.labels.several else set()
        if texts and (frame.shape[1] == 1 or not (options.is_old or texts <= {"0", "1", ""})):
            mark = "" if options.is_old else rarer_separator(texts, options.class_names)
            tags = {text: tags_of(text, mark) for text in texts}
            for row in cells.reshape(frame.shape):
                found.add([tag for cell in row for tag in tags[as_text(cell)]])
        else:
            found._codes, distinct = pd.factorize(cells)
            found._distinct = dict.fromkeys(distinct.tolist(), 0)
            found._counts = np.full(len(frame), frame.shape[1])
        return found

    def finish(
        self,
        positions: NDArray[Any],
        where: Callable[[int], str],
        options: ReadOptions,
        findings: Findings,
        decimal_mark: DecimalMark | None = None,
        titles: Mapping[int, str] | None = None,
    ) -> tuple[Labels, NDArray[Any]]:
        """The labels, and the subset of `positions` whose labels are usable.

        `titles` maps class numbers to the names that the data gives them.
        """
        codes, counts = np.asarray(self._codes, np.int64), np.asarray(self._counts, np.int64)
        texts = [composed(as_text(cell)) for cell in self._distinct]
        is_blank = np.array([text.lower() in BLANKS for text in texts], bool)
        uses = np.bincount(codes, minlength=len(texts)) * ~is_blank
        if options.labels.continuous:
            values, problems = _quantities(list(self._distinct), options, decimal_mark)
        else:
            values, problems = np.array(list(map(_class_number, texts)), np.float64), {}
        is_word = np.isnan(values) & ~is_blank
        is_word[list(problems)] = False
        are_flags = counts.max(initial=0) > 1 and set(texts) <= {"0", "1"}
        names = None
        if 2 * uses[is_word].sum() >= uses.sum() > 0 or (
            not (are_flags or options.labels.continuous or titles)
            and _are_names(texts, uses * is_word, int(uses.sum()), options, findings)
        ):
            names = tuple(text for text, blank in zip(texts, is_blank, strict=True) if not blank)
            values, problems = np.cumsum(~is_blank) - 1.0, {}
        for code in np.flatnonzero(is_word).tolist() if names is None else ():
            problems[code] = (
                f"its label {excerpt(texts[code])} is text, while most labels are numbers"
            )
        for code in np.flatnonzero(is_blank).tolist() if options.labels.required else ():
            problems[code] = f"its label is missing ({excerpt(texts[code])})"
        values[is_blank] = ABSENT
        wrong = np.flatnonzero(np.isin(codes, list(problems)))
        owners = np.searchsorted(np.cumsum(counts), wrong, side="right")
        is_new = np.isin(owners, positions)
        for position, code in zip(owners[is_new].tolist(), codes[wrong[is_new]], strict=True):
            findings.add_bad(where(position), problems[code])
        labels = Labels(label_rows(values[codes], counts, where), names, titles or {})
        return labels, positions[~np.isin(positions, owners)]


def _quantities(
    cells: list[Any], options: ReadOptions, mark: DecimalMark | None
) -> tuple[NDArray[Any], dict[int, str]]:
    """Parse regression targets the same way as features. Non-numeric text becomes NaN."""
    stated = options.settings.decimal_mark
    column = number_column(dict.fromkeys(cells[:_JUDGED_QUANTITIES], 1), mark, "of labels", stated)
    read, values, problems = column.reader(cells, Style(stated)), np.full(len(cells), np.nan), {}
    for code, cell in enumerate(cells):
        try:
            values[code] = read(cell)
        except BadCell as problem:
            if (amount := read_amount(as_text(cell))) and not amount.unit.isalpha():
                problems[code] = f"its label is {excerpt(as_text(cell))}, {problem}"
    return values, problems


def _are_names(
    texts: list[str], word_uses: NDArray[Any], total: int, options: ReadOptions, findings: Findings
) -> bool:
    """Whether mostly numeric labels are really class names, like 2 next to J and Q in cards."""
    if known := options.class_names:
        # Labels that start at 0 are indices, unless 0 is also a class name.
        has_index = "0" in texts and "0" not in known
        is_numbered = set(known) == set(map(str, range(len(known)))) and len(known) <= 10
        return not (has_index or is_numbered) and any(text in known for text in texts)
    words = collections.Counter(
        {texts[code]: word_uses[code] for code in np.flatnonzero(word_uses)}
    )
    # Text that is rare, or within max_bad_samples, is treated as a typo among numbers.
    if (
        options.purpose != "training"
        or words.total() <= max(options.settings.max_bad_samples, _LEAST_SHARE_OF_NAMES * total)
        or any(count < 2 or word.lower() in MISSING_WORDS for word, count in words.items())
    ):
        return False
    findings.warnings.append(
        f"Most labels are numbers, but {words.total():,} are text "
        f"({some_of(list(map(excerpt, words)), 5)}), so all labels are treated as class names. If "
        "the text marks unlabelled samples, remove those samples."
    )
    return True


def _class_number(text: str) -> float:
    # True and False make better class names than 1 and 0.
    number = None if text.isalpha() else parse_number(text)
    return np.nan if number is None else number

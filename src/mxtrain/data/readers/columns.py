"""Works out from a table's first rows where its data starts and what each column is."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mxtrain.data.readers.listing import composed, kind_of
from mxtrain.data.readers.numbers import is_number, parse_number
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.settings.data import DataSettings

LABEL_NAMES = ("label", "labels", "class", "target")
_LESSER_LABEL_NAMES = ("y", "category")
_MOST_TITLE_ROWS = 20

Row = list[str]


@dataclass(frozen=True)
class Columns:
    width: int
    header: tuple[str, ...] | None
    labels: tuple[int, ...]
    features: tuple[int, ...]
    image: int | None
    """The column of file names, in a table that lists images."""

    def name(self, column: int) -> str:
        return excerpt(self.header[column]) if self.header else str(column)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return tuple(self.header[column] for column in self.features) if self.header else None


def folded(name: str) -> str:
    # numpy.savetxt starts a header with "#".
    return " ".join(composed(name).lstrip("# ").split()).casefold()


def filled_width(row: Row) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def find_columns(
    origin: str, rows: Sequence[Row], settings: DataSettings, first: Columns | None
) -> tuple[Columns, int]:
    """The columns, and how many of `rows` are title or header."""
    widths = collections.Counter(map(filled_width, rows))
    width = max(widths, key=lambda found: (widths[found], found))
    header, start = _find_header(rows, width, settings)
    width = len(header) if header else width
    if width < 2:
        raise UserError(
            f"{origin} has one column, starting {excerpt(rows[0][0])}. A table needs a label and "
            "features, with commas, semicolons or tabs between them."
        )
    if first and (matched := _matching(origin, first, header, width)):
        return matched, start
    cells = _by_column(rows[start:], width)
    ignored = set(_named(origin, "ignore_columns", settings.ignore_columns, header, width))
    if header and header[0] in ("", "unnamed: 0"):  # the row numbers that pandas and R write
        ignored.add(0)
    image = next((c for c in range(width) if _mostly(_is_image, cells[c])), None)
    free = [column for column in range(width) if column not in ignored and column != image]
    labels = _named(origin, "label_column", settings.label_column, header, width)
    if len(labels) > 1 and not settings.multi_label:
        raise UserError("label_column names several columns, which needs multi_label=true.")
    if not labels and free:
        several = image is not None and settings.multi_label
        labels = _guess_labels(origin, header, cells, free, several)
    features = () if image is not None else tuple(c for c in free if c not in labels)
    if not labels or (image is None and not features):
        raise UserError(f"{origin} needs a label and features. Check ignore_columns.")
    return Columns(width, header, labels, features, image), start


def _find_header(
    rows: Sequence[Row], width: int, settings: DataSettings
) -> tuple[tuple[str, ...] | None, int]:
    cells = _by_column(rows[1:][-50:], width)
    typed = [c for c in range(width) if _mostly(_is_value, cells[c])]
    label_names = {*LABEL_NAMES, *map(folded, (settings.label_column or "label").split(","))}
    label_names = {name for name in label_names if not name.isdecimal()}
    header, start = None, 0
    for place, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = [folded(cell) for cell in row[: filled_width(row)]]
        filled = [name for name in names if name]
        values = [c for c in typed if c < len(names) and _is_value(names[c])]
        is_full = len(filled) >= max(2, width - 1) and len(names) >= width
        if is_full and (
            len(values) * 2 < len(typed)
            or (not typed and not any(map(_is_value, names)) and place == start and not header)
            or (
                not header
                and any(
                    n in label_names and n not in cells[c][-10:]
                    for c, n in enumerate(names[:width])
                )
            )
            # What pandas writes for columns without names.
            or (not header and len(filled) > 3 and filled == list(map(str, range(len(filled)))))
        ):
            if header and (values or label_names & set(header)):
                break  # a first row full of mistakes is still data
            header, start = tuple(names), place + 1
        elif is_full or header or (_is_value(filled[0]) and len(filled) > 1):
            break
        elif len(filled) == 1 or not values:
            start = place + 1
    return header, start


def _matching(
    origin: str, first: Columns, header: tuple[str, ...] | None, width: int
) -> Columns | None:
    """The first table's choices, for a table with the same columns in any order."""
    if header is None or first.header is None or header == first.header:
        return dataclasses.replace(first, header=header) if width == first.width else None
    used = [*first.labels, *first.features, *([] if first.image is None else [first.image])]
    names = [first.header[column] for column in used]
    if lacking := [excerpt(name) for name in names if header.count(name) != 1]:
        raise UserError(
            f"{origin} should have one column each named {some_of(lacking)}, as the first "
            "training table has. Give it these columns, or take it out of the channel."
        )
    place = {column: header.index(first.header[column]) for column in used}
    return Columns(
        width,
        header,
        tuple(place[column] for column in first.labels),
        tuple(place[column] for column in first.features),
        None if first.image is None else place[first.image],
    )


def _named(
    origin: str, setting: str, text: str | None, header: tuple[str, ...] | None, width: int
) -> tuple[int, ...]:
    if not text:
        return ()
    names = header or ()
    # SageMaker's clients send a list as "['a', 'b']".
    wanted = [text] if folded(text) in names else text.strip("[]").split(",")
    found = []
    for name in (folded(part.strip().strip("'\"")) for part in wanted):
        if name in names:
            found.append(names.index(name))
        elif name.removeprefix("-").isdecimal() and len(name) < 9 and -width <= int(name) < width:
            found.append(int(name) % width)
        else:
            has = f"the columns {some_of(list(names))}" if names else "no header"
            raise UserError(
                f"{setting} names {excerpt(name)}, but {origin} has {has}. Give a column's name, "
                f"or its position from 0 to {width - 1}."
            )
    return tuple(found)


def _guess_labels(
    origin: str, header: tuple[str, ...] | None, cells: list[Row], free: list[int], several: bool
) -> tuple[int, ...]:
    def called(names: tuple[str, ...]) -> list[int]:
        return [column for name in names for column in free if header and header[column] == name]

    if named := called(LABEL_NAMES):
        if header and header.count(header[named[0]]) > 1:
            raise UserError(
                f"{origin} has two columns named {header[named[0]]}. Set label_column to the "
                "position of one."
            )
        return (named[0],)
    if several:
        return tuple(free)
    texts = [column for column in free if cells[column] and not _mostly(is_number, cells[column])]
    label = ((texts if len(texts) == 1 else []) + called(_LESSER_LABEL_NAMES) + free)[0]
    if _mostly(_is_fraction, cells[label]):
        raise UserError(
            f"{origin}: column {label} was taken for the label, but holds fractions such as "
            f"{excerpt(next(filter(_is_fraction, cells[label])))}. Set label_column; -1 is "
            "the last column."
        )
    return (label,)


def _by_column(rows: Sequence[Row], width: int) -> list[Row]:
    return [
        [row[column] for row in rows if column < len(row) and row[column].strip()]
        for column in range(width)
    ]


def _mostly(test: Callable[[str], bool], cells: Row) -> bool:
    return sum(map(test, cells[:50])) * 2 > len(cells[:50])


def _is_image(cell: str) -> bool:
    return kind_of(cell.strip()) == "image"


def _is_value(cell: str) -> bool:
    return is_number(cell) or _is_image(cell)


def _is_fraction(cell: str) -> bool:
    number = parse_number(cell.replace(",", "."), None)
    return number is not None and number % 1 != 0

"""Which columns of a table are its labels and which its features."""

from dataclasses import dataclass

from mxtrain.data.skipped import NoLabels
from mxtrain.data.tables.cells import folded
from mxtrain.job.errors import UserError, excerpt, some_of

ColumnNames = tuple[str, ...] | None


@dataclass(frozen=True)
class Layout:
    """The role of each column. Columns are counted from 0, in the order of the file."""

    width: int
    header: ColumnNames
    labels: tuple[int, ...]
    features: tuple[int, ...]
    image: int | None = None
    """The column of file names, in a table that lists images."""

    def column_name(self, column: int) -> str:
        return excerpt(self.header[column]) if self.header else str(column)

    def setting_value(self, column: int) -> str:
        """How a setting names a column."""
        return self.header[column] if self.header and self.header[column] else str(column)

    def feature_name(self, feature: int) -> str:
        """A feature's name in messages, given its index among the features."""
        return self.column_name(self.features[feature])

    @property
    def feature_names(self) -> ColumnNames:
        return tuple(self.header[column] for column in self.features) if self.header else None

    def has_same_features(self, other: "Layout") -> bool:
        names = self.feature_names, other.feature_names
        return len(self.features) == len(other.features) and (not all(names) or len({*names}) == 1)


def named_columns(
    origin: str, setting: str, text: str | None, header: ColumnNames, width: int
) -> tuple[int, ...]:
    """The columns that a setting's value refers to, by name or by index."""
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
            raise (NoLabels if setting == "label_column" else UserError)(
                f"{setting} names {excerpt(name)}, but {origin} has {has}. Use a column name, or "
                f"an index from 0 to {width - 1}."
            )
    return tuple(found)

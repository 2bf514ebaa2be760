"""What a reader returns: content that can be read by position, and raw labels."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.images.scan import EncodedImages, Scan
from mxtrain.data.tables.schema import TableSchema
from mxtrain.model.input import DATA, INTEGERS

ABSENT = -np.inf
"""Pads the row of a sample that has fewer labels than others."""
REGRESSION_ADVICE = "a continuous value is a regression target, not a class. Set algorithm=regress."


@dataclass(frozen=True)
class LabelKind:
    """The kind of labels that a task needs."""

    required: bool = True
    """If False, labels are only used for scoring, and samples may be unlabelled."""
    continuous: bool = False
    """Whether labels are regression targets: any numbers, one or several per sample."""
    several: bool = False
    """Whether a sample may belong to any number of classes."""


@dataclass(frozen=True)
class LazySamples:
    """An array whose rows user code generates on demand, perhaps at random."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    compute: Callable[[Sequence[int], int], NDArray[Any]]
    """Maps positions and a seed to rows. Main thread only: it seeds global generators."""


def rows_at(array: Any, positions: NDArray[Any], key: Sequence[int] = ()) -> NDArray[Any]:
    """The rows at these positions. `key` seeds the random transforms of `LazySamples`."""
    if not isinstance(array, LazySamples):
        return array[positions]
    return array.compute(positions.tolist(), int(np.random.default_rng(key).integers(1 << 31)))


@dataclass(frozen=True)
class Labels:
    values: NDArray[Any]
    """(samples, max labels per sample) floats: numbers, or indices into `names` if that is set."""
    names: tuple[str, ...] | None = None
    titles: Mapping[int, str] = field(default_factory=dict)
    """The name of each class number, if the data provides names, as Ground Truth does."""
    arrays: tuple[NDArray[Any], ...] = ()
    """The labels in their original shapes and types, if a sample has several, or a mask or similar.
    `values` is then the first array, flattened."""

    def by_name(self, name_of: Callable[[float], str] | None = None) -> "Labels":
        """The same labels with numbers replaced by names, from `name_of` or else from `titles`."""
        numbers = np.unique(self.values[self.values != ABSENT])
        codes = np.where(self.values == ABSENT, ABSENT, np.searchsorted(numbers, self.values))
        return Labels(codes, tuple(map(name_of or self._text, numbers.tolist())))

    def _text(self, value: float) -> str:
        if self.names is not None:
            return self.names[int(value)]
        title = self.titles.get(int(value)) if value % 1 == 0 else None
        return title or f"{value:.10g}"

    def in_name_order(self) -> "Labels":
        """The same labels, with indices that do not depend on which name came first."""
        if not self.names:
            return self
        names = sorted(set(self.names))
        indices = {name: index for index, name in enumerate(names)}
        table = np.array([*(indices[name] for name in self.names), ABSENT])
        codes = np.where(self.values == ABSENT, -1, self.values).astype(np.int64)
        return Labels(table[codes], tuple(names))


@dataclass(frozen=True)
class Samples:
    """A set's samples. A position indexes the inputs and labels, which include skipped samples."""

    inputs: Mapping[str, Any]
    """Each input's content, by its name in the network. See `content` for the first; any others
    are arrays or `LazySamples`, which are not scaled or recoloured."""
    labels: Labels
    where: Callable[[int], str]
    """The file, and the line or record, of a position."""
    positions: NDArray[Any]
    """The positions of the samples that make up the data set, in its order."""
    ids: Sequence[str] = ()
    """By position, the cells of `ReadOptions.id_column`."""
    schema: TableSchema | None = None
    """The schema that transformed the content, if the content is table rows."""
    scan: Scan | None = None
    """The result of scanning the content, if the content is image files."""
    split_cells: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """By position, the text of each column that `split_by` names or could name."""
    is_exact: bool = False
    """Whether the first input is an array that the network gets with its shape and type intact."""

    @classmethod
    def of(
        cls,
        content: Any,
        labels: Labels,
        where: Callable[[int], str],
        positions: NDArray[Any],
        ids: Sequence[str] = (),
    ) -> "Samples":
        """Samples with one input."""
        return cls({DATA: content}, labels, where, positions, ids)

    @property
    def content(self) -> NDArray[Any] | EncodedImages | LazySamples:
        """The first input, which is decoded, augmented and scaled.

        An array is (samples, features) or (samples, channels, height, width). A reader may also
        leave a DataFrame or `ListedImages` here, which become these before anything else sees them.
        """
        return next(iter(self.inputs.values()))

    @property
    def integers(self) -> str | None:
        """The first input's dtype, if it stays an integer type."""
        name = next(iter(self.inputs.values())).dtype.name if self.is_exact else None
        return name if name in INTEGERS else None

    def with_content(self, content: Any, schema: TableSchema | None = None) -> "Samples":
        inputs = {**self.inputs, next(iter(self.inputs)): content}
        return dataclasses.replace(self, inputs=inputs, schema=schema)

    def __len__(self) -> int:
        return len(self.positions)

    def select(self, chosen: NDArray[Any]) -> "Samples":
        return dataclasses.replace(self, positions=self.positions[chosen])

    def spread(self, count: int) -> NDArray[Any]:
        """Up to `count` positions spread over the data set; the same ones every time."""
        return self.positions[spread(len(self), count)]


def spread(size: int, count: int) -> NDArray[Any]:
    if size <= count:
        return np.arange(size)
    # Unlike even steps, golden-ratio steps cannot line up with a pattern in the data.
    return np.unique((np.arange(count) * 0.6180339887498949 % 1 * size).astype(np.int64))


def no_samples() -> Samples:
    """An empty channel, or an empty shard of one."""
    return Samples.of(np.empty((0, 0), np.uint8), Labels(np.empty((0, 1))), str, np.arange(0))

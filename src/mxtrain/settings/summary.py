"""The summary of a job's data that the recipes choose from."""

from collections.abc import Sequence
from dataclasses import dataclass

from mxtrain.model.input import DATA, FULL_RANGE, Levels

SMALL_IMAGE_SIDE = 64
"""Images up to this size are treated as digits or icons, and larger ones as photos."""


@dataclass(frozen=True)
class Wanted:
    """The inputs and labels that a network and its loss expect from in-memory data."""

    inputs: tuple[str, ...] = (DATA,)
    """The user's names for the inputs, in the network's order."""
    takes_ids: bool = False
    """The network uses its first input as indices, as an embedding does."""
    labels: tuple[str, ...] = ()
    """The labels' names, if the data has any, in the order that the loss takes them."""
    label_count: int = 1


@dataclass(frozen=True)
class DataSummary:
    """The properties of the data that defaults depend on. Identical on every host."""

    formats: frozenset[str]
    """The formats that were read, as keys of `FORMATS`. Empty for in-memory data."""
    shard_sizes: tuple[int, ...]
    """The number of training samples in each shard, or in total, before any are held out."""
    came_with_validation: bool
    shapes: frozenset[tuple[int, ...]]
    """The shapes that were seen among the training samples."""
    are_files: bool = False
    """The samples are image files, which can be decoded at any size."""
    has_8bit_pixels: bool = False
    """The samples are images with integer pixels from 0 to 255."""
    numeric_inputs: int | None = None
    """The number of numeric inputs in a table. Missing-value and category flags follow them."""
    is_repeatable: bool = True
    """Reading a sample always gives the same values, which a Gluon Dataset may not."""
    levels: Levels = FULL_RANGE
    """`ModelInput.levels` for these images."""
    split_by: str | None = None
    """The columns that a table is split by, whether set by the user or detected."""
    is_dated: bool = False
    """The `split_by` columns contain dates or times. Otherwise they identify groups."""
    integers: str | None = None
    """The dtype of the first input if it stays an integer, as ids do."""

    @property
    def samples(self) -> int:
        return sum(self.shard_sizes)

    @property
    def is_image(self) -> bool:
        return all(len(shape) == 3 for shape in self.shapes)

    @property
    def has_photos(self) -> bool:
        return self.is_image and any(max(shape[1:]) > SMALL_IMAGE_SIDE for shape in self.shapes)


def steps_in_epoch(shard_sizes: Sequence[int], global_batch: int, hosts: int) -> int:
    steps, largest = -(-sum(shard_sizes) // global_batch), max(shard_sizes)
    if len(shard_sizes) == 1:
        return steps
    # Take enough steps to cover the largest shard, but no more steps than it has samples.
    local_batch = -(-global_batch // hosts)
    return min(max(steps, -(-largest // local_batch)), largest)

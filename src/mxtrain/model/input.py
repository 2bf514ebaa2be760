"""Describes a model's input: the contract between readers, networks and exported files."""

from dataclasses import dataclass
from typing import Literal

DATA = "data"
"""The name of a network's first input, unless its model.json specifies another."""
FLOATS, CENTERED, NORMALIZED = "input_float", "input_centered", "input_normalized"
"""The names of the input-scaling nodes at the start of every graph."""
CONSTANTS = ("input_mean", "input_scale")
"""The weights that hold the scaling, unless one number serves all channels."""
RESCALED = "output_rescaled"
"""The name of the first node that converts a regression's output back to the user's units."""
OUTPUT_CONSTANTS = ("output_std", "output_mean")
LABEL = "loss_label"
"""The input through which a user's own loss gets the labels."""

INTEGERS = ("int32", "int64")

Levels = tuple[int, int] | None
FULL_RANGE = (0, 1 << 16)


def numbered(stem: str, count: int) -> tuple[str, ...]:
    """The internal names for several inputs or labels, such as `data`, `data_1` and `data_2`."""
    return tuple(f"{stem}_{index}" if index else stem for index in range(count))


@dataclass(frozen=True)
class ModelInput:
    shape: tuple[int, ...]
    """One sample: (channels, height, width) for images, (features,) for rows, () for a number."""

    dtype: str
    """The type of the batches, or "" if that is not known."""

    resize: int | None = None
    """The shorter side's length before the centre crop. None: just large enough for the crop."""
    fit: Literal["crop", "whole"] = "crop"
    """With `whole`, an image's height and width are scaled separately, and nothing is cropped."""
    levels: Levels = FULL_RANGE
    """The values of a 16-bit image that become 0 and 256. None: each image's own range."""

    @property
    def has_shape(self) -> bool:
        """False if the model's files say nothing about this input."""
        return bool(self.shape or self.dtype)

    @property
    def graph_dtype(self) -> str:
        """The type that the exported graph takes. Ids stay integers; pixels become floats."""
        return self.dtype if self.dtype in INTEGERS else "float32"

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_scalable(self) -> bool:
        """Whether training can normalize the input, which must be an image or a row of features."""
        return len(self.shape) in (1, 3) and self.dtype not in INTEGERS

    @property
    def is_scaled(self) -> bool:
        """Whether images are resized to fit the input."""
        return bool(self.resize) or self.fit == "whole"


@dataclass(frozen=True)
class Normalization:
    """(x - mean) / std, with one value for each image channel or each feature."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

"""What a model takes as input: the agreement between readers, networks and exported files."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelInput:
    shape: tuple[int, ...]
    """One sample: (channels, height, width) for images, (features,) for rows."""

    dtype: Literal["uint8", "float32"]
    """The type of the batches. An exported model always takes float32."""

    resize: int | None = None
    """The shorter side's length before the centre crop. None: just large enough for the crop."""

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


@dataclass(frozen=True)
class Normalization:
    """(x - mean) / std, with one value for each image channel or each feature."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

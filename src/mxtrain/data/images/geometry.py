"""Maps the network's input to a window in the image. Masks and paired images use the same one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.input import ModelInput

IDENTITY = (1, 0, 0, 1)


class View(NamedTuple):
    """A window in an image's pixels. Each field is a number, or an array of them for a batch."""

    top: Any
    left: Any
    height: Any
    width: Any
    affine: tuple[Any, ...] | None = None
    """A 2 by 2 matrix, row by row, about the window's centre. None means a plain crop."""
    mirrored: Any = False

    def matrix(self, rows: int, columns: int) -> NDArray[Any]:
        """(..., 2, 3): from (x, y, 1) in a result of this size to (x, y) in the image."""
        a, b, c, d = self.affine or IDENTITY
        across, down, mirror = self.width / columns, self.height / rows, 1 - 2 * self.mirrored
        a, b, c, d = a * across * mirror, b * across, c * down * mirror, d * down
        x, y = (columns - 1) / 2, (rows - 1) / 2
        left = self.left + (self.width - 1) / 2 - a * x - b * y
        top = self.top + (self.height - 1) / 2 - c * x - d * y
        entries = np.empty((*np.shape(left), 6))
        for index, entry in enumerate((a, b, left, c, d, top)):
            entries[..., index] = entry
        return entries.reshape(*entries.shape[:-1], 2, 3)

    def in_whole_pixels(self, height: int, width: int) -> "View":
        """The nearest window that can be cut from an image of this size."""
        tall, wide = max(1, round(self.height)), max(1, round(self.width))
        top = max(0, min(round(self.top), height - tall))
        left = max(0, min(round(self.left), width - wide))
        return View(top, left, tall, wide, None, self.mirrored)


def scales(height: int, width: int, model_input: ModelInput) -> tuple[float, float]:
    """The scale factors for an image's height and width that make it cover the input."""
    down, across = model_input.shape[1] / height, model_input.shape[2] / width
    if model_input.fit == "whole":
        return down, across
    scale = max((model_input.resize or 0) / min(height, width), down, across)
    return scale, scale


def crop(
    height: int, width: int, model_input: ModelInput, offset: Any = None, padding: int = 0
) -> View:
    """The part of the scaled image that fills the input: its centre, or the part at `offset`.

    `offset` is how far down and across the part lies, from 0 to 1, in the image and its `padding`.
    """
    _, rows, columns = model_input.shape
    down, across = scales(height, width, model_input)
    spare_rows, spare_columns = round(height * down) - rows, round(width * across) - columns
    top, left = spare_rows // 2, spare_columns // 2
    if offset is not None:
        top = offset[0] * (spare_rows + 2 * padding + 1) // 1 - padding
        left = offset[1] * (spare_columns + 2 * padding + 1) // 1 - padding
    return View(top / down, left / across, rows / down, columns / across)


def resized_crop(
    height: int, width: int, model_input: ModelInput, offset: Any, area: float, ratio: float
) -> View:
    """A window with this share of the image's area, `ratio` times as wide as the input's shape."""
    _, rows, columns = model_input.shape
    down, across = scales(height, width, model_input)
    area, ratio = height * width * area, columns / rows * (down / across) * ratio
    tall, wide = (area / ratio) ** 0.5, (area * ratio) ** 0.5
    fit = min(1, height / tall, width / wide)
    tall, wide = tall * fit, wide * fit
    return View((height - tall) * offset[0], (width - wide) * offset[1], tall, wide)

"""What augmentation a job asks for, its random numbers, and the part done on whole batches."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mxtrain.data.randomness import AUGMENT, random_stream
from mxtrain.job.errors import UserError
from mxtrain.model.input import ModelInput
from mxtrain.settings.data import DataSettings


class Draw(enum.IntEnum):
    """Each choice has a random number of its own, so turning one on leaves the others alone."""

    TOP, LEFT, FLIP, AREA, RATIO, ROTATION, SHEAR, STRETCH, SCALE = range(9)
    BRIGHTNESS, CONTRAST, SATURATION, HUE_SHIFT, SATURATION_SHIFT, LIGHTNESS_SHIFT = range(9, 15)


def either_way(limit: float, draw: Any) -> Any:
    return limit * (2 * draw - 1)


@dataclass(frozen=True)
class Augmentation:
    settings: DataSettings
    padding: int

    @classmethod
    def of(cls, settings: DataSettings, model_input: ModelInput) -> "Augmentation | None":
        if not settings.augments:
            return None
        side = min(model_input.shape[-2:])
        padding = settings.crop_padding
        if padding is None:
            padding = 0 if (model_input.resize or 0) > side else max(1, round(side / 8))
        crops = settings.random_crop and not settings.random_resized_crop
        if not model_input.is_image:
            raise UserError(
                "Augmentation needs images, but the data is rows of features. Turn it off or, if "
                "the rows are pixels, set image_shape."
            )
        if settings.recolours and (
            model_input.dtype != "uint8" or model_input.shape[0] not in (1, 3)
        ):
            raise UserError(
                "Colour augmentation needs grey or RGB pixels as whole numbers from 0 to 255. "
                "Save the images that way, or turn it off."
            )
        return cls(settings, padding if crops else 0)

    @property
    def fits_batches(self) -> bool:
        """Whether `on_batch` does all of it."""
        return not (self.settings.recolours or self.settings.random_resized_crop)

    def draws(self, step: int, first_row: int, rows: int) -> NDArray[Any]:
        """A row of numbers in [0, 1) for each of these rows of the step's global batch."""
        stream = random_stream(self.settings.seed, AUGMENT, step)
        return stream.random((first_row + rows, len(Draw)))[first_row:]

    def affine(self, draws: Any) -> tuple[Any, ...]:
        """The 2 by 2 matrix, row by row, from (x, y) in the result to (x, y) in the window.

        `draws` holds a number for each `Draw`, or an array of them for a whole batch.
        """
        s = self.settings
        angle = np.radians(either_way(s.max_rotation, draws[Draw.ROTATION]))
        shear = either_way(s.max_shear, draws[Draw.SHEAR])
        stretch = np.sqrt(1 + either_way(s.max_stretch, draws[Draw.STRETCH]))
        zoom = s.min_scale + (s.max_scale - s.min_scale) * draws[Draw.SCALE]
        cos, sin, across, down = np.cos(angle), np.sin(angle), zoom * stretch, zoom / stretch
        return (cos + shear * sin) / across, (shear * cos - sin) / across, sin / down, cos / down

    def matrices(self, draws: NDArray[Any], height: int, width: int) -> NDArray[Any]:
        """All that `on_batch` does: for each row, from (x, y, 1) in the result to the image."""
        top, left = self._corners(draws) - self.padding
        (a, b, c, d), x, y = self.affine(draws.T), (width - 1) / 2, (height - 1) / 2
        if self.settings.random_flip:
            mirror = np.where(draws[:, Draw.FLIP] < 0.5, -1, 1)
            a, c = a * mirror, c * mirror
        entries = [a, b, left + x - a * x - b * y, c, d, top + y - c * x - d * y]
        return np.stack(entries, axis=1).reshape(-1, 2, 3)

    def _corners(self, draws: NDArray[Any]) -> NDArray[Any]:
        return (draws[:, [Draw.TOP, Draw.LEFT]] * (2 * self.padding + 1)).astype(np.intp).T

    def on_batch(self, images: NDArray[Any], draws: NDArray[Any]) -> NDArray[Any]:
        """Augment an NCHW batch of the input's own size, which may be changed in place."""
        if self.settings.warps:
            return _warped(images, self.matrices(draws, *images.shape[2:]))
        if pad := self.padding:
            top, left = self._corners(draws)
            count, channels, height, width = images.shape
            padded = np.zeros((count, channels, height + 2 * pad, width + 2 * pad), images.dtype)
            padded[:, :, pad:-pad, pad:-pad] = images
            windows = sliding_window_view(padded, (1, channels, height, width))
            images = np.ascontiguousarray(windows[np.arange(count), 0, top, left, 0])
        if self.settings.random_flip:
            flipped = draws[:, Draw.FLIP] < 0.5
            images[flipped] = images[flipped][..., ::-1]
        return images


def _warped(images: NDArray[Any], matrices: NDArray[Any]) -> NDArray[Any]:
    import cv2

    height, width = images.shape[2:]
    to_images = matrices.repeat(images.shape[1], axis=0)
    out, flags = np.empty_like(images), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    planes, out_planes = (array.reshape(-1, height, width) for array in (images, out))
    for plane, to_image, out_plane in zip(planes, to_images, out_planes, strict=True):
        cv2.warpAffine(plane, to_image, (width, height), out_plane, flags)
    return out

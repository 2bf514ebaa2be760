"""A job's augmentation: its settings, its random numbers, and the part done on whole batches."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mxtrain.data.images.geometry import IDENTITY, View, crop, resized_crop
from mxtrain.data.randomness import AUGMENT, random_stream
from mxtrain.job.errors import UserError
from mxtrain.model.input import ModelInput
from mxtrain.settings.data import DataSettings


class Draw(enum.IntEnum):
    """Each augmentation has its own random number, so enabling one does not affect the others."""

    TOP, LEFT, FLIP, AREA, RATIO, ROTATION, SHEAR, STRETCH, SCALE = range(9)
    BRIGHTNESS, CONTRAST, SATURATION, HUE_SHIFT, SATURATION_SHIFT, LIGHTNESS_SHIFT = range(9, 15)


def either_way(limit: float, draw: Any) -> Any:
    return limit * (2 * draw - 1)


@dataclass(frozen=True)
class Augmentation:
    settings: DataSettings
    input: ModelInput
    padding: int
    reflects: bool
    """Whether to pad by reflection instead of with black, for which a mask has no true label."""

    @classmethod
    def of(
        cls, settings: DataSettings, model_input: ModelInput, *, reflects: bool
    ) -> "Augmentation | None":
        if not settings.augments:
            return None
        side = min(model_input.shape[-2:], default=0)
        padding = settings.crop_padding
        if padding is None:
            padding = 0 if (model_input.resize or 0) > side else max(1, round(side / 8))
        crops = settings.random_crop and not settings.random_resized_crop
        if not model_input.is_image:
            raise UserError(
                "Augmentation needs images, but the data is rows of features. Turn augmentation "
                "off or, if the rows are pixels, set image_shape. With several inputs, the first "
                "must be the image, as (N, C, H, W)."
            )
        if settings.recolours and (
            model_input.dtype != "uint8" or model_input.shape[0] not in (1, 3)
        ):
            raise UserError(
                "Colour augmentation needs grey or RGB pixels as integers from 0 to 255. Save the "
                "images that way, or turn colour augmentation off."
            )
        return cls(settings, model_input, padding if crops else 0, reflects)

    @property
    def fits_batches(self) -> bool:
        """Whether `on_batch` can do all of the augmentation."""
        return not (self.settings.recolours or self.settings.random_resized_crop)

    def draws(self, step: int, first_row: int, rows: int) -> NDArray[Any]:
        """A row of numbers in [0, 1) for each of these rows of the step's global batch."""
        stream = random_stream(self.settings.seed, AUGMENT, step)
        return stream.random((first_row + rows, len(Draw)))[first_row:]

    def view(self, draws: Any, height: int, width: int) -> View:
        """The combined geometric transform for a sample whose image has this size.

        `draws` has a number for each `Draw` or, if `fits_batches`, an array of them.
        """
        s, offset = self.settings, (draws[Draw.TOP], draws[Draw.LEFT])
        if s.random_resized_crop:
            area = s.min_crop_area + (1 - s.min_crop_area) * draws[Draw.AREA]
            ratio = (4 / 3) ** either_way(1, draws[Draw.RATIO])
            window = resized_crop(height, width, self.input, offset, area, ratio)
        else:
            window = crop(
                height, width, self.input, offset if s.random_crop else None, self.padding
            )
        affine = self._affine(draws) if s.warps else IDENTITY if self.padding else None
        return View(*window[:4], affine, (draws[Draw.FLIP] < 0.5) & s.random_flip)

    def _affine(self, draws: Any) -> tuple[Any, ...]:
        s = self.settings
        angle = np.radians(either_way(s.max_rotation, draws[Draw.ROTATION]))
        shear = either_way(s.max_shear, draws[Draw.SHEAR])
        stretch = np.sqrt(1 + either_way(s.max_stretch, draws[Draw.STRETCH]))
        zoom = s.min_scale + (s.max_scale - s.min_scale) * draws[Draw.SCALE]
        cos, sin, across, down = np.cos(angle), np.sin(angle), zoom * stretch, zoom / stretch
        return (cos + shear * sin) / across, (shear * cos - sin) / across, sin / down, cos / down

    def matrices(self, draws: NDArray[Any]) -> NDArray[Any]:
        """What `on_batch` does, as a matrix per row from (x, y, 1) in the result to the image."""
        sides = self.input.shape[1:]
        return self.view(draws.T, *sides).matrix(*sides)

    def on_batch(self, images: NDArray[Any], draws: NDArray[Any]) -> NDArray[Any]:
        """Augment an NCHW batch of the input's own size, which may be changed in place."""
        count, channels, height, width = images.shape
        if self.settings.warps:
            return _warped(images, self.matrices(draws), self.reflects)
        view = self.view(draws.T, height, width)
        if pad := self.padding:
            if self.reflects:
                padded = np.pad(images, ((0, 0), (0, 0), (pad, pad), (pad, pad)), "reflect")
            else:  # quicker than np.pad
                padded = np.zeros(
                    (count, channels, height + 2 * pad, width + 2 * pad), images.dtype
                )
                padded[:, :, pad:-pad, pad:-pad] = images
            top, left = (np.array(view[:2]) + pad).astype(np.intp)
            windows = sliding_window_view(padded, (1, channels, height, width))
            images = np.ascontiguousarray(windows[np.arange(count), 0, top, left, 0])
        if self.settings.random_flip:
            images[view.mirrored] = images[view.mirrored][..., ::-1]
        return images


def _warped(images: NDArray[Any], matrices: NDArray[Any], reflects: bool) -> NDArray[Any]:
    import cv2

    height, width = images.shape[2:]
    to_images = matrices.repeat(images.shape[1], axis=0)
    out, flags = np.empty_like(images), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    border = cv2.BORDER_REFLECT_101 if reflects else cv2.BORDER_CONSTANT
    planes, out_planes = (array.reshape(-1, height, width) for array in (images, out))
    for plane, to_image, out_plane in zip(planes, to_images, out_planes, strict=True):
        cv2.warpAffine(plane, to_image, (width, height), out_plane, flags, border)
    return out

"""Scales, crops and augments one image, held as (height, width) or (height, width, channels)."""

import functools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mxtrain.data.images.augmentation import Augmentation, Draw, either_way
from mxtrain.data.images.decoding import decode
from mxtrain.data.images.geometry import View, crop, scales
from mxtrain.model.input import ModelInput

_LUMA = np.array([0.299, 0.587, 0.114])
_LEVELS = np.arange(256)
# A very thin image, scaled by its shorter side, would exhaust the memory.
MAX_SCALED_PIXELS = 1 << 24


def prepare_image(content: bytes, model_input: ModelInput) -> NDArray[Any]:
    """Preprocess an image file as validation does, to (C, H, W) uint8. Raises BadSample."""
    out = np.empty(model_input.shape, np.uint8)
    put_planes(fitted(decode(content, model_input.shape[0], model_input.levels), model_input), out)
    return out


def put_planes(image: NDArray[Any], out: NDArray[Any]) -> None:
    if image.ndim == 2:
        out[:] = image
    else:
        cv2.split(image, list(out))


def fitted(image: NDArray[Any], model_input: ModelInput) -> NDArray[Any]:
    """The image at the input's size: all of it, or its centre."""
    _, rows, columns = model_input.shape
    height, width = image.shape[:2]
    down, across = scales(height, width, model_input)
    size = round(width * across), round(height * down)
    if size[0] * size[1] > MAX_SCALED_PIXELS:
        return _cut(
            image, crop(height, width, model_input).in_whole_pixels(height, width), rows, columns
        )
    if size != (width, height):
        # The backbones' publishers upscale with bicubic. Saved models that crop used bilinear.
        enlarging = cv2.INTER_CUBIC if model_input.fit == "whole" else cv2.INTER_LINEAR
        method = cv2.INTER_AREA if min(down, across) < 1 else enlarging
        image = cv2.resize(image, size, interpolation=method)
    top, left = (size[1] - rows) // 2, (size[0] - columns) // 2
    return image[top : top + rows, left : left + columns]


def fitted_view(height: int, width: int, model_input: ModelInput) -> View:
    """The window that `fitted` shows, allowing for its rounding to whole pixels."""
    view, (down, across) = crop(height, width, model_input), scales(height, width, model_input)
    down, across = height * down / round(height * down), width * across / round(width * across)
    return View(view.top * down, view.left * across, view.height * down, view.width * across)


def source_pixels(view: View, height: int, width: int, rows: int, columns: int) -> NDArray[Any]:
    """For each pixel of the result, the flat index of the nearest pixel of the mirrored image."""
    indices, flags = _indices(height, width), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    matrix = view.matrix(rows, columns)
    return cv2.warpAffine(indices, matrix, (columns, rows), None, flags, cv2.BORDER_REFLECT_101)


@functools.lru_cache(4)
def _indices(height: int, width: int) -> NDArray[Any]:
    return np.arange(height * width, dtype=np.int32).reshape(height, width)


class TrainingView:
    """Cuts a window from the image and scales only that, which is less work than `fitted`."""

    def __init__(self, model_input: ModelInput, augmentation: Augmentation | None) -> None:
        self._input, self._augmentation = model_input, augmentation
        _, self._rows, self._columns = model_input.shape
        self._recolours = bool(augmentation and augmentation.settings.recolours)
        self._reflects = bool(augmentation and augmentation.reflects)

    def spare(self, draws: Sequence[float], height: int, width: int) -> float:
        """How many times more pixels a side of the window has than the input needs."""
        view = self._drawn(draws, height, width)
        zoom = self._augmentation.settings.max_scale if self._augmentation else 1
        return min(view.height / self._rows, view.width / self._columns) / zoom

    def view(self, draws: Sequence[float], height: int, width: int) -> View:
        view = self._drawn(draws, height, width)
        return view if view.affine else view.in_whole_pixels(height, width)

    def placed(self, image: NDArray[Any], draws: Sequence[float]) -> NDArray[Any]:
        """Apply the geometric augmentation only, leaving the colours unchanged."""
        view = self.view(draws, *image.shape[:2])
        if view.affine:
            image = _warp(image, view, self._rows, self._columns, self._reflects)
        else:
            image = _cut(image, view, self._rows, self._columns)
        return cv2.flip(image, 1) if view.mirrored else image

    def render(self, image: NDArray[Any], draws: Sequence[float]) -> NDArray[Any]:
        image, augmentation = self.placed(image, draws), self._augmentation
        if augmentation and self._recolours:
            image = _shift_hsl(_scale_colours(image, augmentation, draws), augmentation, draws)
        return image

    def _drawn(self, draws: Sequence[float], height: int, width: int) -> View:
        if self._augmentation:
            return self._augmentation.view(draws, height, width)
        return crop(height, width, self._input)


def _cut(image: NDArray[Any], view: View, rows: int, columns: int) -> NDArray[Any]:
    top, left, height, width = view[:4]
    part = image[top : top + height, left : left + width]
    if part.shape[:2] == (rows, columns):
        return part
    # Below a factor of 2 bilinear scaling misses no pixel, and it is several times faster.
    method = cv2.INTER_AREA if height >= 2 * rows or width >= 2 * columns else cv2.INTER_LINEAR
    return cv2.resize(part, (columns, rows), interpolation=method)


def _warp(image: NDArray[Any], view: View, rows: int, columns: int, reflects: bool) -> NDArray[Any]:
    shrink = min(int(min(view.height / rows, view.width / columns) + 1e-9), *image.shape[:2])
    top, left, height, width = view[:4]
    # warpAffine skips pixels. A downscaled copy would reflect at different edges than its mask.
    if shrink >= 2 and reflects:
        image = cv2.blur(image, (shrink | 1, shrink | 1))
    elif shrink >= 2:
        image = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        top, left, height, width = (length / shrink for length in view[:4])
    matrix = View(top, left, height, width, view.affine).matrix(rows, columns)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    border = cv2.BORDER_REFLECT_101 if reflects else cv2.BORDER_CONSTANT
    return cv2.warpAffine(image, matrix, (columns, rows), None, flags, border)


def _scale_colours(
    image: NDArray[Any], augmentation: Augmentation, draws: Sequence[float]
) -> NDArray[Any]:
    """Brightness, contrast and saturation are linear, so one pass over the pixels does all."""
    settings = augmentation.settings
    if not (settings.brightness or settings.contrast or settings.saturation):
        return image
    brightness = 1 + either_way(settings.brightness, draws[Draw.BRIGHTNESS])
    contrast = 1 + either_way(settings.contrast, draws[Draw.CONTRAST])
    saturation = 1 + either_way(settings.saturation, draws[Draw.SATURATION])
    luma = _LUMA if image.ndim == 3 else np.ones(1)
    channels = len(luma)
    matrix = np.empty((channels, channels + 1))
    matrix[:, :-1] = contrast * (saturation * np.eye(channels) + (1 - saturation) * luma)
    matrix[:, -1] = (1 - contrast) * (luma @ np.array(cv2.mean(image))[:channels])
    return cv2.transform(image, brightness * matrix)


def _shift_hsl(
    image: NDArray[Any], augmentation: Augmentation, draws: Sequence[float]
) -> NDArray[Any]:
    settings = augmentation.settings
    hue = round(either_way(settings.hue_shift, draws[Draw.HUE_SHIFT]))
    lightness = round(either_way(settings.lightness_shift, draws[Draw.LIGHTNESS_SHIFT]))
    saturation = round(either_way(settings.saturation_shift, draws[Draw.SATURATION_SHIFT]))
    if not (hue or lightness or saturation):
        return image
    table = (_LEVELS[:, None] + (hue, lightness, saturation)).clip(0, 255).astype(np.uint8)
    if image.ndim == 2:
        return table[:, 1][image]
    table[:, 0] = (_LEVELS + hue) % 180
    shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HLS), table[None])
    return cv2.cvtColor(shifted, cv2.COLOR_HLS2RGB)

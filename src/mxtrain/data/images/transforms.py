"""Scales, crops and augments one image, held as (height, width) or (height, width, channels)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from mxtrain.data.images.augmentation import Augmentation, Draw, either_way
from mxtrain.data.images.decoding import decode
from mxtrain.model.input import ModelInput

_LUMA = np.array([0.299, 0.587, 0.114])
_LEVELS = np.arange(256)
# A sliver of an image, scaled by its shorter side, would fill the memory.
_MAX_SCALED_PIXELS = 1 << 24


def prepare_image(content: bytes, model_input: ModelInput) -> NDArray[Any]:
    """An image file as validation feeds it: (channels, height, width) uint8. Raises BadSample."""
    out = np.empty(model_input.shape, np.uint8)
    put_planes(fitted(decode(content, model_input.shape[0], model_input.levels), model_input), out)
    return out


def put_planes(image: NDArray[Any], out: NDArray[Any]) -> None:
    if image.ndim == 2:
        out[:] = image
    else:
        cv2.split(image, list(out))


def _scales(height: int, width: int, model_input: ModelInput) -> tuple[float, float]:
    """The factors for an image's height and width, after which it covers the input."""
    down, across = model_input.shape[1] / height, model_input.shape[2] / width
    if model_input.fit == "whole":
        return down, across
    scale = max((model_input.resize or 0) / min(height, width), down, across)
    return scale, scale


def fitted(image: NDArray[Any], model_input: ModelInput) -> NDArray[Any]:
    """The image at the input's size: all of it, or its centre."""
    _, rows, columns = model_input.shape
    height, width = image.shape[:2]
    down, across = _scales(height, width, model_input)
    size = round(width * across), round(height * down)
    if size[0] * size[1] > _MAX_SCALED_PIXELS:
        return _cut(image, _window(height, width, model_input, None, ()), rows, columns)
    if size != (width, height):
        # Bicubic is how the backbones' publishers enlarge. Stored models were cropped bilinearly.
        enlarging = cv2.INTER_CUBIC if model_input.fit == "whole" else cv2.INTER_LINEAR
        method = cv2.INTER_AREA if min(down, across) < 1 else enlarging
        image = cv2.resize(image, size, interpolation=method)
    top, left = (size[1] - rows) // 2, (size[0] - columns) // 2
    return image[top : top + rows, left : left + columns]


class _Window(NamedTuple):
    top: float
    left: float
    height: float
    width: float


class TrainingView:
    """Cuts a window from the image and scales only that, which is less work than `fitted`."""

    def __init__(self, model_input: ModelInput, augmentation: Augmentation | None) -> None:
        self._input, self._augmentation = model_input, augmentation
        _, self._rows, self._columns = model_input.shape
        self._warps = bool(augmentation and (augmentation.settings.warps or augmentation.padding))
        self._recolours = bool(augmentation and augmentation.settings.recolours)

    def spare(self, draws: Sequence[float], height: int, width: int) -> float:
        """How many times more pixels a side of the window has than the input needs."""
        window = _window(height, width, self._input, self._augmentation, draws)
        zoom = self._augmentation.settings.max_scale if self._augmentation else 1
        return min(window.height / self._rows, window.width / self._columns) / zoom

    def render(self, image: NDArray[Any], draws: Sequence[float]) -> NDArray[Any]:
        augmentation = self._augmentation
        window = _window(image.shape[0], image.shape[1], self._input, augmentation, draws)
        if augmentation and self._warps:
            image = _warp(image, window, self._rows, self._columns, augmentation.affine(draws))
        else:
            image = _cut(image, window, self._rows, self._columns)
        if augmentation and augmentation.settings.random_flip and draws[Draw.FLIP] < 0.5:
            image = cv2.flip(image, 1)
        if augmentation and self._recolours:
            image = _shift_hsl(_scale_colours(image, augmentation, draws), augmentation, draws)
        return image


def _window(
    height: int,
    width: int,
    model_input: ModelInput,
    augmentation: Augmentation | None,
    draws: Sequence[float],
) -> _Window:
    _, rows, columns = model_input.shape
    down, across = _scales(height, width, model_input)
    if augmentation and augmentation.settings.random_resized_crop:
        least = augmentation.settings.min_crop_area
        area = height * width * (least + (1 - least) * draws[Draw.AREA])
        ratio = columns / rows * (down / across) * (4 / 3) ** (2 * draws[Draw.RATIO] - 1)
        tall, wide = math.sqrt(area / ratio), math.sqrt(area * ratio)
        fit = min(1, height / tall, width / wide)
        tall, wide = tall * fit, wide * fit
        top, left = (height - tall) * draws[Draw.TOP], (width - wide) * draws[Draw.LEFT]
        return _Window(top, left, tall, wide)
    spare_rows, spare_columns = round(height * down) - rows, round(width * across) - columns
    if augmentation and augmentation.settings.random_crop:
        pad = augmentation.padding
        top = int(draws[Draw.TOP] * (spare_rows + 2 * pad + 1)) - pad
        left = int(draws[Draw.LEFT] * (spare_columns + 2 * pad + 1)) - pad
    else:
        top, left = spare_rows // 2, spare_columns // 2
    return _Window(top / down, left / across, rows / down, columns / across)


def _cut(image: NDArray[Any], window: _Window, rows: int, columns: int) -> NDArray[Any]:
    height, width = max(1, round(window.height)), max(1, round(window.width))
    top = max(0, min(round(window.top), image.shape[0] - height))
    left = max(0, min(round(window.left), image.shape[1] - width))
    part = image[top : top + height, left : left + width]
    if part.shape[:2] == (rows, columns):
        return part
    # Below a factor of 2 bilinear scaling misses no pixel, and it is several times faster.
    method = cv2.INTER_AREA if height >= 2 * rows or width >= 2 * columns else cv2.INTER_LINEAR
    return cv2.resize(part, (columns, rows), interpolation=method)


def _warp(
    image: NDArray[Any], window: _Window, rows: int, columns: int, matrix: tuple[float, ...]
) -> NDArray[Any]:
    top, left, height, width = window
    shrink = min(int(min(height / rows, width / columns) + 1e-9), *image.shape[:2])
    if shrink >= 2:  # warpAffine skips pixels
        image = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        top, left, height, width = (length / shrink for length in window)
    a, b = (entry * width / columns for entry in matrix[:2])
    c, d = (entry * height / rows for entry in matrix[2:])
    x, y = (columns - 1) / 2, (rows - 1) / 2
    to_image = np.array(
        [
            [a, b, left + (width - 1) / 2 - a * x - b * y],
            [c, d, top + (height - 1) / 2 - c * x - d * y],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image, (columns, rows), flags=flags)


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

"""Short vectors that are similar for duplicates of an image, whatever their size or compression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

THUMBNAIL_SIDE = 32
_UNIT = 127
"""The length of each vector. With integers, every host computes exactly the same similarities."""
_FREQUENCIES = 6
_BRIGHTNESS_BINS, _COLOUR_BINS = 6, 5
SIGNATURE = np.dtype(
    [
        # Where the image is light, dark and coloured. It survives shifts of about a tenth.
        ("layout", np.int8, 3 * _FREQUENCIES**2),
        # How much of each colour it has. That survives larger shifts and any rotation.
        ("colours", np.int8, _BRIGHTNESS_BINS * _COLOUR_BINS**2),
    ]
)
_COLOUR_WEIGHT, _COLOUR_SPREAD = 2.5, 0.2


def signatures(images: NDArray[Any]) -> NDArray[Any]:
    """A `SIGNATURE` for each image of an NCHW array. A flat image gets zeros, and matches none."""
    step = max(1, min(images.shape[2:]) // (2 * THUMBNAIL_SIDE))
    pixels = np.nan_to_num(images[:, :3, ::step, ::step].astype(np.float64))
    found = np.zeros(len(images), SIGNATURE)
    found["layout"] = _as_unit(_layout(pixels))
    if pixels.shape[1] == 3:
        found["colours"] = _as_unit(_colours(pixels))
    return found


def unmirrored(layouts: NDArray[Any]) -> NDArray[Any]:
    """The layouts of the images, each mirrored so that its left and top are the lighter sides."""
    waves = layouts.reshape(-1, 3, _FREQUENCIES, _FREQUENCIES)
    is_odd = np.arange(_FREQUENCIES) % 2 == 1
    across, down = (
        np.where((waves[:, :, row, column].sum(axis=1, keepdims=True) < 0) & is_odd, -1, 1)
        for row, column in ((0, 1), (1, 0))
    )
    signs = (down[:, None, :, None] * across[:, None, None, :]).astype(np.int8)
    return (waves * signs).reshape(layouts.shape)


def _layout(pixels: NDArray[Any]) -> NDArray[Any]:
    """The lowest frequencies of the cosine transform, without the mean."""
    frequencies = np.arange(_FREQUENCIES)
    down, across = (
        np.cos(np.pi * frequencies[:, None] * (np.arange(side) + 0.5) / side)
        * np.where(frequencies < side, np.where(frequencies, 1, 0.5**0.5), 0)[:, None]
        for side in pixels.shape[2:]
    )
    waves = down @ (pixels - pixels[:, :, :1, :1]) @ across.T
    waves = waves[:, np.arange(3) % waves.shape[1]]
    grey = waves.mean(axis=1, keepdims=True)
    waves = grey + _COLOUR_WEIGHT * (waves - grey)
    # The lowest frequencies would dominate, and are similar in most photos.
    return (waves * np.hypot(frequencies[:, None], frequencies) ** 0.5).reshape(len(waves), -1)


def _colours(pixels: NDArray[Any]) -> NDArray[Any]:
    """The square root of a colour histogram, after normalizing the exposure."""
    pixels = pixels.reshape(len(pixels), 3, -1)
    pixels = pixels / (np.abs(pixels).mean(axis=(1, 2), keepdims=True) + 1e-30)
    grey, bins = pixels.mean(axis=1), SIGNATURE["colours"].shape[0]
    codes = (grey / 2 * _BRIGHTNESS_BINS).clip(0, _BRIGHTNESS_BINS - 1).astype(np.int64)
    for tint in (pixels[:, 0] - pixels[:, 1], grey - pixels[:, 2]):
        level = (np.tanh(tint / _COLOUR_SPREAD) + 1) / 2 * _COLOUR_BINS
        codes = codes * _COLOUR_BINS + level.clip(0, _COLOUR_BINS - 1).astype(np.int64)
    codes += np.arange(len(codes))[:, None] * bins
    counts = np.bincount(codes.ravel(), minlength=len(codes) * bins).reshape(-1, bins)
    is_grey = np.count_nonzero(counts, axis=1) <= _BRIGHTNESS_BINS  # too little to go by
    return np.sqrt(counts) * ~is_grey[:, None]


def _as_unit(rows: NDArray[Any]) -> NDArray[Any]:
    return np.round(_UNIT * rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30))

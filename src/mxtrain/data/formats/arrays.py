"""Turns arrays in any layout into samples."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.limits import MAX_FEATURES
from mxtrain.data.samples import ABSENT, Labels, LazySamples, Samples, no_samples
from mxtrain.data.text import composed
from mxtrain.job.errors import UserError
from mxtrain.runtime.memory import half_the_memory
from mxtrain.settings.samples import MAX_CHANNELS


def array_samples(
    origin: str, data: Any, labels: Any = None, *, options: ReadOptions | None = None
) -> Samples:
    """Make samples of arrays. Regression labels may have any shape; 0.1.0 flattened them."""
    try:
        data = data if isinstance(data, np.memmap | LazySamples) else np.asarray(data)
        labels = np.full(data.shape[:1], ABSENT) if labels is None else np.asarray(labels)
    except ValueError:
        raise UserError(
            f"{origin} has rows of different lengths. All rows must have the same shape."
        ) from None
    if data.dtype.kind not in "buif" or not 1 <= len(data.shape) <= 4 or 0 in data.shape[1:]:
        raise UserError(
            f"{origin} has type {data.dtype} and shape {data.shape}. Samples must be numbers, "
            "shaped (N, features), (N, H, W), (N, H, W, C) or (N, C, H, W)."
        )
    shaped = None
    if options and options.labels.continuous and labels.ndim > 2 and labels.dtype.kind in "buif":
        shaped = None if options.is_old else beside(data, labels)
        labels = (labels if shaped is None else shaped).reshape(len(labels), -1)
    if labels.ndim not in (1, 2) or len(labels) != data.shape[0] or 0 in labels.shape[1:]:
        raise UserError(
            f"{origin} has {data.shape[0]} samples, but labels of shape {labels.shape}. Each "
            "sample needs one label, or one row of labels."
        )
    return Samples.of(
        _content(origin, data),
        _labels(origin, labels) if shaped is None else Labels(labels, arrays=(shaped,)),
        lambda position: f"{origin}, sample {position}",
        np.arange(len(labels)),
    )


def beside(images: Any, array: Any) -> Any:
    """A mask or a second image, transposed to channels-first if `images` will be."""
    if len(images.shape) != 4 or len(array.shape) != 4 or not _has_channels_last(images.shape):
        return array
    is_transposed = array.shape[1:3] == images.shape[1:3] or _has_channels_last(array.shape)
    return mapped(array, lambda rows: rows.transpose(0, 3, 1, 2)) if is_transposed else array


def are_images(shape: Sequence[int]) -> bool:
    """Whether the channel axis of an array with this shape is unambiguous."""
    return len(shape) == 4 and shape[1] != shape[3] and min(shape[1], shape[3]) <= MAX_CHANNELS


def _has_channels_last(shape: Sequence[int]) -> bool:
    return shape[3] < shape[1] and shape[3] <= MAX_CHANNELS


def mapped(array: Any, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Any:
    """Apply `change`, which alters the shape or type of rows, to an array or `LazySamples`."""
    if not isinstance(array, LazySamples):
        return change(array)
    like = change(np.zeros((1, *array.shape[1:]), array.dtype))
    shape = (array.shape[0], *like.shape[1:])
    return LazySamples(shape, like.dtype, lambda *which: change(array.compute(*which)))


def _content(origin: str, data: NDArray[Any] | LazySamples) -> NDArray[Any] | LazySamples:
    if isinstance(data, LazySamples):
        return mapped(data, lambda rows: _channels_first(origin, rows))
    content = _channels_first(origin, data.view(np.uint8) if data.dtype == bool else data)
    return content if isinstance(content, np.memmap) else np.ascontiguousarray(content)


def _channels_first(origin: str, data: NDArray[Any]) -> NDArray[Any]:
    if data.ndim == 2 and data.shape[1] > MAX_FEATURES:
        raise UserError(
            f"{origin} has {data.shape[1]:,} features; the limit is {MAX_FEATURES:,}. "
            "If they are pixels, save them as (N, H, W, C)."
        )
    if data.ndim in (1, 3):
        return data[:, None]
    if data.ndim == 2:
        return data
    if not are_images(data.shape):
        raise UserError(
            f"{origin} has samples of shape {data.shape[1:]}, so the channel axis is unclear. "
            f"Images need 1 to {MAX_CHANNELS} channels, and a height and width larger than that."
        )
    return data.transpose(0, 3, 1, 2) if _has_channels_last(data.shape) else data


def _labels(origin: str, labels: NDArray[Any]) -> Labels:
    labels = labels if labels.ndim == 2 else labels[:, None]
    if labels.dtype.kind in "buif":
        return Labels(np.asarray(labels, np.float64))
    if labels.dtype.kind == "O" and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)
    if labels.dtype.kind not in "US":
        raise UserError(f"{origin} has labels of type {labels.dtype}. Use numbers or strings.")
    found, codes = np.unique(labels, return_inverse=True)
    names = (n.decode(errors="replace") if isinstance(n, bytes) else n for n in found.tolist())
    return Labels(codes.reshape(labels.shape).astype(np.float64), tuple(map(composed, names)))


def joined(parts: Sequence[Samples]) -> Samples:
    """Concatenate the arrays of several files into one data set."""
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else no_samples()
    arrays: list[Any] = [part.content for part in parts]
    for part, array in zip(parts, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:] or (
            (part.labels.names is None) != (parts[0].labels.names is None)
        ):
            raise UserError(
                f"{part.where(0)} (shape {array.shape[1:]}) differs from {parts[0].where(0)} "
                f"(shape {arrays[0].shape[1:]}) in shape or label type. All files in a channel "
                "must have the same sample shape and label type."
            )
    are_mixed_images = arrays[0].ndim == 4 and len({array.dtype.kind for array in arrays}) > 1
    if are_mixed_images and len({array.max() > 1 for array in arrays}) > 1:
        raise UserError(
            f"{parts[0].where(0)} and the other files in its channel mix pixels from 0 to 255 and "
            "from 0 to 1. Save all images on the same scale."
        )
    if sum(array.nbytes for array in arrays) > half_the_memory():
        raise UserError(
            f"{parts[0].where(0)} and the other files in its channel would need over half of the "
            "memory once concatenated. Save them as one pair of NPY files, which are read from "
            "disk as needed."
        )
    starts = [0, *itertools.accumulate(map(len, arrays))]
    wheres = [part.where for part in parts]
    values = np.full((starts[-1], max(part.labels.values.shape[1] for part in parts)), ABSENT)
    names: list[str] = []
    for part, start in zip(parts, starts, strict=False):
        rows, columns = part.labels.values.shape
        values[start : start + rows, :columns] = part.labels.values + len(names)
        names.extend(part.labels.names or ())

    def where(position: int) -> str:
        file = bisect.bisect_right(starts, position) - 1
        return wheres[file](position - starts[file])

    positions = np.concatenate([p.positions + at for p, at in zip(parts, starts, strict=False)])
    shaped = [array for part in parts for array in part.labels.arrays]
    are_alike = len(shaped) == len(parts) and len({each.shape[1:] for each in shaped}) == 1
    whole = (np.concatenate(shaped),) if are_alike else ()
    labels = Labels(values, tuple(names) or None, arrays=whole)
    return Samples.of(np.concatenate(arrays), labels, where, positions)

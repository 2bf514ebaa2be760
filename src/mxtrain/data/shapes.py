"""Surveys the shapes of samples, and checks that they fit the network's input."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.samples import LazySamples, Samples
from mxtrain.data.skipped import BadSample, refusal
from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput
from mxtrain.settings.data import DataSettings

_PROBED_IMAGES = 256
_CHUNK_VALUES = 1 << 22


class Survey(NamedTuple):
    """What one host's samples of one set look like."""

    where: str
    is_training: bool
    shapes: Sequence[Sequence[int]]
    are_files: bool
    has_8bit_pixels: bool
    """Whether the samples are images with integer pixels from 0 to 255."""


def chunks(array: NDArray[Any]) -> Iterator[slice]:
    """Slices of rows that are small enough to make temporary copies of."""
    rows = max(1, _CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    return (slice(first, first + rows) for first in range(0, len(array), rows))


def as_images(samples: Samples, settings: DataSettings) -> Samples:
    """Reshape rows of pixels, as in a CSV of digits, into images if `image_shape` is set."""
    content, shape = samples.content, settings.image_shape
    if samples.is_exact or not (
        shape and len(samples) and isinstance(content, np.ndarray) and content.ndim == 2
    ):
        return samples
    options = [shape] if len(shape) == 3 else [(1, *shape), (3, *shape)]
    for option in options:
        if math.prod(option) == content.shape[1]:
            return samples.with_content(content.reshape(-1, *option))
    raise UserError(
        f"{_first(samples)} is a row of {content.shape[1]} numbers, which does not match "
        f"image_shape={_text(shape)}. Correct image_shape or leave it out."
    )


def survey(train: Samples, other: Samples, comm: Communicator) -> list[Survey]:
    """The surveys from all hosts, with the training set's first."""
    own = [_survey(samples, samples is train) for samples in (train, other) if len(samples)]
    found = [Survey(*each) for theirs in comm.all_gather(own) for each in theirs]
    return sorted(found, key=lambda each: not each.is_training)


def input_of_model(samples: Samples, card: ModelCard) -> ModelInput:
    """A trained model's input, after checking that these samples fit it."""
    own = _survey(samples, is_training=False)
    dtype = card.input_dtype or ("uint8" if own.has_8bit_pixels else "float32")
    model_input = replace(card.input, shape=card.input_shape or tuple(own.shapes[0]), dtype=dtype)
    _check_shape(own, model_input)
    _check_scale(
        own, own._replace(where="the model's training data", has_8bit_pixels=dtype == "uint8")
    )
    return model_input


def check_fit(surveys: Sequence[Survey], model_input: ModelInput) -> None:
    for each in surveys:
        _check_shape(each, model_input)
        _check_scale(each, surveys[0])


def _survey(samples: Samples, is_training: bool) -> Survey:
    content = samples.content
    if isinstance(content, np.ndarray | LazySamples):
        has_8bit_pixels = len(content.shape) == 4 and _has_8bit_pixels(content)
        shape = (samples.schema.features.width,) if samples.schema else content.shape[1:]
        return Survey(_first(samples), is_training, [shape], False, has_8bit_pixels)
    from mxtrain.data.images.decoding import read_shape

    shapes = set()
    for position in samples.spread(_PROBED_IMAGES).tolist():
        try:
            shapes.add(tuple(read_shape(content.read(position))))
        except BadSample as problem:
            raise refusal(samples.where(position), problem) from None
    return Survey(_first(samples), is_training, sorted(shapes), True, True)


def _has_8bit_pixels(array: NDArray[Any] | LazySamples) -> bool:
    if array.dtype == np.uint8 or isinstance(array, LazySamples):
        return array.dtype == np.uint8
    parts = (array[rows] for rows in chunks(array))
    # Non-finite samples are skipped, so ignore them here.
    return not any((np.isfinite(p) & (p != p.clip(0, 255).round())).any() for p in parts)


def _check_shape(found: Survey, model_input: ModelInput) -> None:
    shape, wanted = tuple(found.shapes[0]), model_input.shape
    if len(shape) == 3 and model_input.is_image:
        fits = {1 if found.are_files else shape[0], wanted[0]} <= {1, 3} or (
            shape[0] == wanted[0] and not found.are_files
        )
    else:
        fits = shape == wanted
    if not fits:
        raise UserError(
            f"{found.where} has the shape {_text(shape)}, but the network's input is "
            f"{_text(wanted)}. Make sure that all data has the same shape, and check image_shape."
        )


def _check_scale(one: Survey, other: Survey) -> None:
    if one.has_8bit_pixels != other.has_8bit_pixels:
        whole, scaled = (one, other) if one.has_8bit_pixels else (other, one)
        raise UserError(
            f"{whole.where} has pixels from 0 to 255, but {scaled.where} is on another scale. Save "
            "all images on the same scale."
        )


def _first(samples: Samples) -> str:
    return samples.where(int(samples.positions[0]))


def _text(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))

"""Resizes and crops named image arrays and their masks, as validation did during training."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mxtrain.data.formats.arrays import are_images, array_samples, beside
from mxtrain.data.loading.companions import Companions
from mxtrain.data.loading.loader import Loader
from mxtrain.data.shapes import input_of_model
from mxtrain.inference.named import input_keys
from mxtrain.inference.signature import Signature
from mxtrain.model.card import ModelCard


def framed(given: Any, card: ModelCard, signature: Signature, labels: Collection[str] = ()) -> Any:
    """Resizes and crops `given` if it maps names to arrays and the model has a fixed image size.

    Anything else is returned unchanged. `labels` are the keys of any arrays that may be masks.
    """
    first = card.input
    keeps_size = first.is_scaled or (signature.is_flat and len(card.inputs) > 1)
    keys = input_keys(card.inputs, given) if isinstance(given, Mapping) else None
    if not (keys and keeps_size and first.is_image and first.is_scalable and first.dtype):
        return given
    (key, *others), names = keys.values(), [each for each in labels if each in given]
    arrays = {name: given[name] for name in (key, *others, *names)}
    counts = {each.shape[:1] if isinstance(each, np.ndarray) else () for each in arrays.values()}
    images = arrays[key]
    if len(counts) > 1 or () in counts or not are_images(images.shape) or not images.size:
        return given
    samples = array_samples("The array", images)
    inputs = {key: samples.content} | {name: beside(images, arrays[name]) for name in others}
    samples = replace(samples, inputs=inputs)
    loader = Loader(samples, input_of_model(samples, card))
    masks = {name: beside(images, arrays[name]) for name in names}
    moved, masks = Companions(samples, masks, loader).take(samples.positions)
    return {**given, key: loader.take(samples.positions), **moved, **masks}

"""The image format that a model expects: channel layout and size."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.skipped import BadSample
from mxtrain.inference.errors import BadInput, TooLarge
from mxtrain.inference.signature import Signature
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput

CHANNELS = (3, 1)
# JPEG's own limit. Each row and column of an image costs memory beyond its pixels.
MAX_SIDE = 65_535


@dataclass(frozen=True)
class ImageForm:
    input: ModelInput
    """The input, channels first. Height and width are 0 if each image keeps its aspect ratio."""
    channels_last: bool = False

    @property
    def has_size(self) -> bool:
        return all(self.input.shape)

    def prepared(
        self, content: bytes, signature: Signature, max_pixels: int | None = None
    ) -> NDArray[Any]:
        """Decodes and resizes an image into one sample. Raises BadSample."""
        from mxtrain.data.images.decoding import read_shape, stated_size
        from mxtrain.data.images.transforms import MAX_SCALED_PIXELS, prepare_image

        if max_pixels:
            height, width, cost = stated_size(content)
            if height * width > (most := max_pixels // cost) or max(height, width) > MAX_SIDE:
                raise TooLarge(
                    f"The image is {width} by {height}; the limit is {most:,} pixels, and "
                    f"{MAX_SIDE:,} on a side."
                )
        spec = self.input
        if not self.has_size:
            _, height, width = read_shape(content)
            scale = spec.resize / min(height, width) if spec.resize else 1
            size = round(height * scale), round(width * scale)
            if scale > 1 and math.prod(size) > MAX_SCALED_PIXELS:
                raise BadSample(f"it is {width} by {height}, which is too narrow to resize")
            spec = replace(spec, shape=(spec.shape[0], *size), resize=None, fit="whole")
            blank = self.laid_out(np.broadcast_to(np.uint8(0), (1, *spec.shape)))
            try:
                signature.shaped(dict.fromkeys(signature.inputs, blank), is_one=False)
            except BadInput:
                raise BadSample(
                    f"the model does not take {size[1]} by {size[0]} pixels, or would need too "
                    "much memory for them. Set image_shape or resize"
                ) from None
        return self.laid_out(prepare_image(content, spec))

    def laid_out(self, planes: NDArray[Any]) -> NDArray[Any]:
        """Converts an image or a batch from channels first to the model's layout."""
        return np.moveaxis(planes, -3, -1) if self.channels_last else planes


def form_of(card: ModelCard, *, is_bare: bool) -> ImageForm | str:
    """The image format of a model with a known input shape, or why it cannot take images."""
    shape = card.input_shape
    is_last = is_bare and len(shape) == 3 and shape[0] not in CHANNELS and shape[2] in CHANNELS
    planes = (shape[2], *shape[:2]) if is_last else shape
    if len(planes) != 3 or planes[0] not in CHANNELS or card.input_dtype not in (None, "uint8"):
        return (
            f"The model takes numbers of shape {shape}, not grey or RGB pixels from 0 to 255. "
            "Pass arrays in the same form as its training data."
        )
    return ImageForm(replace(card.input, shape=planes), is_last)


def required(form: ImageForm | str) -> ImageForm:
    if isinstance(form, str):
        raise BadInput(form)
    return form

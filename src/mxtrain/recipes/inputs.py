"""The network's input: its shape, and how images are scaled to it."""

from mxtrain.model.input import ModelInput
from mxtrain.settings.config import Config
from mxtrain.settings.data import DataSettings
from mxtrain.settings.summary import SMALL_IMAGE_SIDE

PHOTO_SIDE = 224


def network_input(config: Config, settings: DataSettings | None = None) -> ModelInput:
    """The network's input for the job's data, using `settings` or else the job's own."""
    data, settings = config.summary, settings or config.data
    if not data.is_image:
        return ModelInput(min(data.shapes, key=len), data.integers or "float32")
    sizes = {shape[1:] for shape in data.shapes}
    longest = max(max(size) for size in sizes)
    keeps_size = len(sizes) == 1 and (longest <= PHOTO_SIDE or not data.are_files)
    are_photos = not keeps_size and longest > SMALL_IMAGE_SIDE
    channels = 3 if are_photos else max(shape[0] for shape in data.shapes)
    if settings.image_shape:
        shape = (channels, *settings.image_shape)[-3:]
    elif keeps_size and not settings.resize:
        shape = (channels, *next(iter(sizes)))
    else:
        side = PHOTO_SIDE if are_photos else max(min(size) for size in sizes)
        side = min(side, settings.resize or side)
        shape = (channels, side, side)
    resize, dtype = settings.resize, "uint8" if data.has_8bit_pixels else "float32"
    if not resize and settings.image_fit == "whole":
        return ModelInput(shape, dtype, fit="whole", levels=data.levels)
    if not resize and sizes != {shape[1:]}:
        # Photos have a margin to spare; digits and icons do not.
        resize = round(min(shape[1:]) * 8 / 7) if are_photos else min(shape[1:])
    return ModelInput(shape, dtype, resize, levels=data.levels)

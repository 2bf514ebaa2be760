"""Hyperparameters for augmenting images."""

from collections.abc import Iterator
from typing import Literal

from mxtrain.settings.declare import Condition, Group, setting, with_setting
from mxtrain.settings.samples import MAX_INPUT_SIDE

_PLAIN_CROPS = Condition("without random_resized_crop", lambda c: not c.data.random_resized_crop)


class AugmentationSettings(Group):
    augmentation_type: Literal["crop", "crop_color", "crop_color_transform"] | None = setting(
        None,
        "An augmentation preset. `crop` turns on `random_crop` and `random_flip`. `crop_color` "
        "adds `hue_shift=36`, `saturation_shift=50` and `lightness_shift=50`. "
        "`crop_color_transform` also adds `max_rotation=10`, `max_shear=0.1` and "
        "`max_stretch=0.25`. Values that you set override the preset.",
    )
    random_crop: bool = setting(
        False, "Crops at a random position instead of the centre.", "rand_crop", only=_PLAIN_CROPS
    )
    crop_padding: int | None = setting(
        None,
        "Width in pixels of the black border added before `random_crop`. Default: an eighth of "
        "the side if `resize` leaves no margin, otherwise 0.",
        "pad_size",
        "pad",
        ge=0,
        le=MAX_INPUT_SIDE,
        only=_PLAIN_CROPS,
    )
    random_resized_crop: bool = setting(
        False,
        "Crops a random area with an aspect ratio from 3:4 to 4:3, and scales it to the input.",
    )
    min_crop_area: float = setting(
        0.08,
        "Minimum fraction of the image's area that `random_resized_crop` keeps.",
        "min_random_area",
        gt=0,
        le=1,
        only=with_setting("random_resized_crop"),
    )
    random_flip: bool = setting(
        False, "Flips each image horizontally with probability 0.5.", "random_mirror", "rand_mirror"
    )
    brightness: float = setting(
        0.0, "Scales brightness by a random factor within 1 ± this value.", ge=0, le=1
    )
    contrast: float = setting(
        0.0, "Scales contrast by a random factor within 1 ± this value.", ge=0, le=1
    )
    saturation: float = setting(
        0.0, "Scales saturation by a random factor within 1 ± this value.", ge=0, le=1
    )
    hue_shift: int = setting(
        0,
        "Maximum random hue shift, on a scale where 180 is a full circle.",
        "max_random_h",
        "random_h",
        ge=0,
        le=180,
    )
    saturation_shift: int = setting(
        0,
        "Maximum random shift of HSL saturation, on a scale of 0 to 255.",
        "max_random_s",
        "random_s",
        ge=0,
        le=255,
    )
    lightness_shift: int = setting(
        0,
        "Maximum random shift of HSL lightness, on a scale of 0 to 255.",
        "max_random_l",
        "random_l",
        ge=0,
        le=255,
    )
    max_rotation: float = setting(
        0.0,
        "Maximum random rotation, in degrees.",
        "max_random_rotate_angle",
        "max_rotate_angle",
        ge=0,
        le=180,
    )
    max_shear: float = setting(
        0.0, "Maximum random shear ratio.", "max_random_shear_ratio", "max_shear_ratio", ge=0, le=1
    )
    max_stretch: float = setting(
        0.0,
        "Scales the aspect ratio by a random factor within 1 ± this value.",
        "max_random_aspect_ratio",
        "max_aspect_ratio",
        ge=0,
        lt=1,
    )
    min_scale: float = setting(
        1.0, "Minimum random zoom factor.", "min_random_scale", ge=0.1, le=10
    )
    max_scale: float = setting(
        1.0, "Maximum random zoom factor.", "max_random_scale", ge=0.1, le=10
    )

    @property
    def warps(self) -> bool:
        zooms = self.min_scale != 1 or self.max_scale != 1
        return zooms or any((self.max_rotation, self.max_shear, self.max_stretch))

    @property
    def recolours(self) -> bool:
        shifts = self.hue_shift, self.saturation_shift, self.lightness_shift
        return any((self.brightness, self.contrast, self.saturation, *shifts))

    @property
    def moves(self) -> bool:
        return self.random_crop or self.random_resized_crop or self.random_flip or self.warps

    @property
    def augments(self) -> bool:
        return self.moves or self.recolours

    def conflicts(self) -> Iterator[str]:
        if self.min_scale > self.max_scale:
            yield "min_scale is greater than max_scale; lower min_scale or raise max_scale."
        if self.crop_padding and not (self.random_crop or self.augmentation_type):
            yield "crop_padding has no effect without random_crop; set random_crop=true."

import colorsys
import itertools
import types
from concurrent.futures import Future

import numpy as np
import pytest

from mxtrain.data.loading.feed import WaitMeter
from mxtrain.job.errors import UserError
from mxtrain.tasks.registry import parse_hyperparameters
from tests.data.helpers import logged, pixels, smooth
from tests.support.datasets import open_data


def variations(image, count=200, **given):
    """Augmented copies of one image, as (count, height, width, channels)."""
    pair = np.stack([image, image]), [0, 1]
    data = open_data((pair, pair), batch_size=count, recipe="plain", **given)
    if "image_shape" not in given:
        assert (next(data.validation.batches()).inputs["data"][0] == image.transpose(2, 0, 1)).all()
    return next(data.feed.batches(0, 1)).inputs["data"].transpose(0, 2, 3, 1).astype(float)


def flat(colour):
    return np.full((6, 6, 3), colour, np.uint8)


def test_there_is_none_by_default():
    assert (variations(pixels(0)) == pixels(0)).all()


def test_small_images_are_shifted_in_black_padding_and_flipped():
    padded = np.pad(pixels(0), ((1, 1), (1, 1), (0, 0)))
    possible = {
        padded[top : top + 12, left : left + 12][:, ::direction].tobytes()
        for top, left, direction in itertools.product(range(3), range(3), (1, -1))
    }
    found = variations(pixels(0), augmentation_type="crop", crop_padding=1)
    assert {image.astype(np.uint8).tobytes() for image in found} == possible


def test_a_crop_with_a_margin_stays_inside_the_image():
    image = pixels(0, 10, 11)
    possible = {image[t : t + 8, x : x + 8].tobytes() for t in range(3) for x in range(4)}
    found = variations(image, image_shape=(8,), resize=10, random_crop=True)
    assert {crop.astype(np.uint8).tobytes() for crop in found} == possible


def test_resized_crops_have_the_stated_areas_and_ratios():
    found = variations(
        smooth(128, 128), image_shape=(32,), random_resized_crop=True, min_crop_area=0.25
    )
    wide = (found[:, 0, -1, 0] - found[:, 0, 0, 0]) / 255 * 32 / 31
    tall = (found[:, -1, 0, 1] - found[:, 0, 0, 1]) / 255 * 32 / 31
    assert ((wide * tall).min(), (wide * tall).max()) == pytest.approx((0.25, 0.97), abs=0.05)
    assert ((wide / tall).min(), (wide / tall).max()) == pytest.approx((3 / 4, 4 / 3), abs=0.04)


@pytest.mark.parametrize(
    ("given", "measure", "limits"),
    [
        ({"max_rotation": 30}, lambda m: np.degrees(np.arctan2(m[1, 0], m[0, 0])), (-30, 30)),
        ({"max_shear": 0.3}, lambda m: m[0, 1], (-0.3, 0.3)),
        ({"max_stretch": 0.25}, lambda m: m[1, 1] / m[0, 0], (0.75, 1.25)),
        ({"min_scale": 0.8, "max_scale": 1.5}, lambda m: 1 / m[0, 0], (0.8, 1.5)),
    ],
)
def test_affine_changes_span_their_range_around_the_centre(given, measure, limits):
    found = variations(smooth(65, 65), **given)[..., :2] * 64 / 255
    across, down = found[:, 32, 44] - found[:, 32, 20], found[:, 44, 32] - found[:, 20, 32]
    values = [measure(matrix) for matrix in np.stack([across, down], axis=-1) / 24]
    assert (min(values), max(values)) == pytest.approx(limits, abs=0.06 * (limits[1] - limits[0]))
    assert found[:, 32, 32] == pytest.approx(32, abs=0.3)


def test_brightness_contrast_and_saturation_scale_what_they_name():
    factors = variations(flat(100), brightness=0.4)[:, 0, 0, 0] / 100
    assert (factors.min(), factors.max()) == pytest.approx((0.6, 1.4), abs=0.03)

    halves = np.concatenate([flat(80), flat(120)])[..., :1]
    found = variations(halves, contrast=0.5)
    assert found.mean(axis=(1, 2, 3)) == pytest.approx(100, abs=0.6)
    gaps = found[:, -1, 0, 0] - found[:, 0, 0, 0]
    assert (gaps.min(), gaps.max()) == pytest.approx((20, 60), abs=2)

    found = variations(flat((150, 100, 80)), saturation=0.5)[:, 0, 0]
    assert found @ (0.299, 0.587, 0.114) == pytest.approx(112.67, abs=0.6)
    gaps = found[:, 0] - found[:, 2]
    assert (gaps.min(), gaps.max()) == pytest.approx((35, 105), abs=3)


def test_the_colour_preset_shifts_hsl_as_aws_does():
    found = variations(flat((60, 180, 180)), augmentation_type="crop_color", random_crop=False)
    hls = np.array([colorsys.rgb_to_hls(*colour / 255) for colour in found[:, 0, 0]])
    shifts = (hls - colorsys.rgb_to_hls(60 / 255, 180 / 255, 180 / 255)) * (180, 255, 255)
    assert shifts.min(axis=0) == pytest.approx((-36, -50, -50), abs=4)
    assert shifts.max(axis=0) == pytest.approx((36, 50, 50), abs=4)


def test_augmentation_that_cannot_apply_is_refused():
    with pytest.raises(UserError, match="rows of features"):
        open_data(((np.eye(4), range(4)), None), random_flip=True)
    with pytest.raises(UserError, match="Colour augmentation needs"):
        variations(pixels(0) / 255, brightness=0.1)


def test_spellings_of_mxnets_scripts_are_understood():
    found = parse_hyperparameters({"random-mirror": "1", "max_random_h": "9", "image_size": "32"})
    found = types.SimpleNamespace(**found.values)
    assert (found.random_flip, found.hue_shift, found.image_shape) == (True, 9, (32, 32))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"image_shape": "224,224,3"}, "should start with 1 to 4 channels"),
        ({"image_shape": "1,3,8,8"}, "should be channels,height,width"),
        ({"image_shape": "99999"}, "limit of 4096"),
        ({"image_shape": "64", "resize": "32"}, "resize=32 is smaller"),
        ({"min_scale": "2"}, "min_scale is greater"),
        ({"crop_padding": "4"}, "without random_crop"),
    ],
)
def test_impossible_hyperparameters_are_named(given, message):
    with pytest.raises(UserError, match=message):
        parse_hyperparameters(given)


@pytest.mark.parametrize(("waited", "warnings"), [(0.1, 0), (0.5, 1)])
def test_the_log_warns_once_when_training_waits_for_data(waited, warnings):
    times = (second + part for second in itertools.count() for part in (0, waited))
    meter, done = WaitMeter(2, clock=lambda: next(times)), Future()
    done.set_result(None)
    with logged() as lines:
        for _ in range(100):
            meter.wait([done])
    assert [line[:27] for line in lines] == ["Training waits for data 50%"] * warnings

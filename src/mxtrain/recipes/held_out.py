"""Chooses how to evaluate the model when a job has no validation data."""

import math

from mxtrain.recipes.auto import spells_out_recipe
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config
from mxtrain.settings.samples import FOLDS

LEAST_TO_SPLIT = 10_000
"""A smaller table needs all its rows for training. scikit-learn's boosting uses the same limit."""
_LEAST_PHOTOS_TO_SPLIT = 50
_MOST_HELD_OUT = 5000
_ENOUGH_IN_FOLDS = 1000
_MOST_PIXELS_FOR_FOLDS = 8_000_000
"""The pixels in 10,000 MNIST digits. Above that, unrequested cross-validation takes too long."""
_DATED_FOLDS = ((LEAST_TO_SPLIT, FOLDS), (200_000, 3), (math.inf, 1))


def held_out_defaults(config: Config) -> Config:
    data = config.facts.data
    if not data or data.came_with_validation:
        return config
    if not (config.facts.is_old and config.data.validation_split):
        reason = (
            "The table has dates, so the latest rows are held out. If time does not matter, set "
            "split_by=random."
            if data.is_dated
            else "Rows with the same id stay together, so the score is for new ids."
        )
        config = config.with_choice(reason, split_by=data.split_by)
    wants_no_choices = config.run.recipe == "plain" and config.sources["recipe"] == "user"
    if wants_no_choices or config.data.validation_split or config.data.validation_folds:
        return config
    is_dated = data.is_dated and config.data.split_by != "random"
    is_large = data.samples >= (_LEAST_PHOTOS_TO_SPLIT if data.has_photos else LEAST_TO_SPLIT)
    may_split = config.run.recipe == "auto" or not spells_out_recipe(config)
    needs_validation = config.run.keeps_best or config.run.early_stopping
    if may_split and (needs_validation or (is_large and not is_dated)):
        share = min(0.1, _MOST_HELD_OUT / data.samples)
        config = config.with_choice(
            "The job has no validation data.", validation_split=float(f"{share:.2g}")
        )
    # The latest rows matter most, so a dated table of any size keeps them for training.
    if config.data.validation_split or not (
        _is_quick(config) or (may_split and (is_dated or not is_large))
    ):
        return config
    folds = min(math.ceil(FOLDS * _ENOUGH_IN_FOLDS / data.samples), FOLDS)
    if is_dated:
        folds = next(count for most, count in _DATED_FOLDS if data.samples < most)
    reason = "Cross-validation estimates the model's score, so it can still train on every sample."
    return config.with_choice(reason, validation_folds=folds)


def _is_quick(config: Config) -> bool:
    data = config.summary
    pixels = data.samples * math.prod(network_input(config).shape) * data.is_image
    return data.samples < LEAST_TO_SPLIT and pixels <= _MOST_PIXELS_FOR_FOLDS

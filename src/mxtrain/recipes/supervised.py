"""The order of the rules for the tasks that train a network on labels."""

import functools

from mxtrain.recipes import defaults, photos
from mxtrain.recipes.auto import with_recipe
from mxtrain.recipes.held_out import held_out_defaults
from mxtrain.recipes.tables import table_defaults
from mxtrain.settings.resolve import Rule


def supervised_rules(*, classes: bool = False) -> tuple[Rule, ...]:
    recipe = with_recipe(
        photos.starting_weights,
        defaults.published_network,
        photos.framing,
        held_out_defaults,
        photos.photo_recipe,
        functools.partial(table_defaults, classes=classes),
    )
    return defaults.initial_model_defaults, recipe, defaults.default_network

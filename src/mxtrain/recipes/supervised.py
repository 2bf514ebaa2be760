"""The order of the rules for the tasks that train a network on labels."""

import functools

from mxtrain.recipes.auto import choose_recipe
from mxtrain.recipes.defaults import default_network, initial_model_defaults
from mxtrain.recipes.photos import photo_recipe
from mxtrain.recipes.tables import table_defaults
from mxtrain.settings.resolve import Rule


def supervised_rules(*, classes: bool = False) -> tuple[Rule, ...]:
    for_tables = functools.partial(table_defaults, classes=classes)
    return initial_model_defaults, choose_recipe, photo_recipe, for_tables, default_network

"""Decides between the automatic recipe and the plain defaults."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mxtrain.recipes.aws import AWS_SOURCE
from mxtrain.recipes.defaults import remaining_defaults
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config, ResumedRecipe
from mxtrain.settings.data import DataSettings
from mxtrain.settings.network import TRANSFORMER_MODELS
from mxtrain.settings.resolve import Rule, apply_rules

_NETWORK = ("network", "num_layers", "encoder_units", "use_pretrained_model")
_TRAINING = ("optimizer", "momentum", "learning_rate")
_OPEN_IN_OLD_JOBS = ("validation_folds", "split_by", "head_epochs")
"""The first two only affect evaluation. `head_epochs` lets the session detect a different job."""


def with_recipe(*rules: Rule) -> Rule:
    """A rule that sets `recipe` and then applies `rules`, most of which act only under `auto`."""
    return functools.partial(_with_recipe, rules)


def _with_recipe(rules: Sequence[Rule], config: Config) -> Config:
    if not config.facts.data:
        return apply_rules(rules, config)
    if resumed := _resumed_recipe(config):
        return _resumed(rules, config, resumed)
    if own := _own_recipe(rules, config):
        return apply_rules(rules, config.with_choice(f"The job {own}.", recipe="plain"))
    reason = "Settings that you left unset are chosen from the data."
    return apply_rules(rules, config.with_choice(reason, recipe="auto"))


def _resumed(rules: Sequence[Rule], config: Config, resumed: ResumedRecipe) -> Config:
    began = "Kept from the checkpoint that the job resumes from."
    config = config.with_choice(began, recipe=resumed.recipe)
    for name, value in resumed.choices.items():
        if not (name == "global_batch_size" and config.data.batch_size):
            config = config.with_choice(resumed.reasons.get(name, began), **{name: value})
    if not resumed.is_old:
        return apply_rules(rules, config)
    # The current rules choose more settings than those of release 0.1.0 did.
    return apply_rules(rules, replace(config, open_choices=_OPEN_IN_OLD_JOBS))


def _resumed_recipe(config: Config) -> ResumedRecipe | None:
    """The checkpoint's recipe, or None if it belongs to another job. The session rejects those."""
    resumed, facts = config.facts.resumed, config.facts
    if not resumed or resumed.kind_of_job not in (None, kind_of_job(config)):
        return None
    lacked_weights = resumed.is_old and resumed.choices.get("use_pretrained_model") is False
    if config.run.recipe not in (None, resumed.recipe) and not lacked_weights:
        return None
    if resumed.choices.get("use_pretrained_model") and "use_pretrained_model" in config.sources:
        return resumed if config.network.use_pretrained_model else None
    if chosen := resumed.choices.get("network"):
        is_other = config.network.network_name not in (None, chosen)
        if is_other or facts.has_graph or facts.has_own_loss:
            return None
    chose_start = chosen or "use_pretrained_model" in resumed.choices
    return None if chose_start and facts.fine_tuning else resumed


def _own_recipe(rules: Sequence[Rule], config: Config) -> str | None:
    facts = config.facts
    if AWS_SOURCE in config.sources.values():
        return "was written for AWS's built-in algorithm"
    if config.get("preset") == "paper":
        return "uses preset=paper"
    if spells_out_recipe(config) and not _only_repeats_auto(rules, config):
        return "sets its network, optimizer and learning rate"
    if facts.has_graph or facts.initial_card:
        return "supplies its own network"
    return "supplies its own loss" if facts.has_own_loss else None


def spells_out_recipe(config: Config) -> bool:
    """Whether the job fully specifies its training, which the recipe must then leave alone."""
    given, facts = {name for name, by in config.sources.items() if by == "user"}, config.facts
    if AWS_SOURCE in config.sources.values():
        return True
    names = given.intersection(_NETWORK)
    if config.network.network_name in TRANSFORMER_MODELS:  # its name implies pretrained weights
        names -= {"network"}
    has_network = bool(names) or facts.has_graph or facts.fine_tuning
    return has_network and "learning_rate" in given and not given.isdisjoint(_TRAINING[:2])


def _only_repeats_auto(rules: Sequence[Rule], config: Config) -> bool:
    names = [name for name in (*_NETWORK, *_TRAINING) if config.sources.get(name) == "user"]
    auto = config.without(names).with_values("recipe", {"recipe": "auto"})
    auto = apply_rules([*rules, remaining_defaults], auto)
    has_chosen = not auto.reasons.keys().isdisjoint(_NETWORK)
    return has_chosen and all(auto.get(name) == config.get(name) for name in names)


def kind_of_job(config: Config) -> list[Any]:
    """The algorithm and the input's shape. A checkpoint's choices apply only if these match."""
    return [config.algorithm, *network_input(config, DataSettings()).shape]

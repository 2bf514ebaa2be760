"""Decides between the automatic recipe and the plain defaults."""

from dataclasses import replace
from typing import Any

from mxtrain.recipes.aws import AWS_SOURCE
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config, ResumedRecipe
from mxtrain.settings.data import DataSettings

# Setting any of these turns the automatic recipe off.
_OWN_RECIPE = (
    *("network", "num_layers", "hidden_units", "use_pretrained_model", "load_epoch"),
    *("optimizer", "momentum", "learning_rate", "lr_mult", "warmup_lr", "target_lr"),
    *("preset", "encoder_units", "layerwise_steps", "refine_learning_rate"),
)


def choose_recipe(config: Config) -> Config:
    """Set `recipe`. The rules after this one make their choices only if it is `auto`."""
    if not config.facts.data:
        return config
    resumed = _resumed_recipe(config)
    lacked_weights = resumed and resumed.choices.get("use_pretrained_model") is False
    if config.facts.weights_unavailable or lacked_weights:
        sources = {name: source for name, source in config.sources.items() if name != "recipe"}
        return replace(config, sources=sources).with_choice(
            "The starting weights of `auto` could not be had when the job began.",
            recipe="plain",
            use_pretrained_model=False,
        )
    if resumed and config.run.recipe in (None, resumed.recipe):
        config = config.with_choice("The checkpoint began with it.", recipe=resumed.recipe)
        for name, value in resumed.choices.items():
            reason = resumed.reasons.get(name, "The checkpoint began with it.")
            if not (name == "global_batch_size" and config.data.batch_size):
                config = config.with_choice(reason, **{name: value})
        return config
    if own := _own_recipe(config):
        return config.with_choice(f"The job {own}.", recipe="plain")
    reason = "The job names no network, starting weights, optimizer or learning rate."
    return config.with_choice(reason, recipe="auto")


def _resumed_recipe(config: Config) -> ResumedRecipe | None:
    """None for a checkpoint that is plainly another job's, which the session goes on to refuse."""
    resumed, facts = config.facts.resumed, config.facts
    if not resumed or resumed.kind_of_job not in (None, kind_of_job(config)):
        return None
    if chosen := resumed.choices.get("network"):
        is_other = config.network.network_name not in (None, chosen)
        if is_other or facts.has_graph or facts.has_own_loss:
            return None
    chose_start = chosen or "use_pretrained_model" in resumed.choices
    return None if chose_start and facts.fine_tuning else resumed


def _own_recipe(config: Config) -> str | None:
    if AWS_SOURCE in config.sources.values():
        return "was written for AWS's built-in algorithm"
    if config.facts.has_graph or config.facts.fine_tuning:
        return "has a network or starting weights of its own"
    if config.facts.has_own_loss:
        return "has a loss of its own"
    named = [name for name in _OWN_RECIPE if config.sources.get(name) == "user"]
    return f"sets {', '.join(named)}" if named else None


def kind_of_job(config: Config) -> list[Any]:
    """The algorithm and the input's shape. A checkpoint's choices only suit a job with the same."""
    return [config.algorithm, *network_input(config, DataSettings()).shape]


def with_validation_split(config: Config) -> Config:
    share = min(0.1, 5000 / config.summary.samples)  # that many measure a model well enough
    return config.with_choice(
        "The job has no validation data.", validation_split=float(f"{share:.2g}")
    )

"""Resolves the user's settings and the facts about a job into a `Config`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mxtrain.settings.config import SHARED_GROUPS, Config, Facts
from mxtrain.settings.declare import Declaration, Group

Rule = Callable[[Config], Config]
"""Fills in defaults, from the values so far and from `Config.facts`."""


@dataclass(frozen=True)
class UserSettings:
    """The user's validated values under their declared names, and the task's settings and rules."""

    algorithm: str
    values: Mapping[str, Any]
    task_group: type[Group]
    rules: Sequence[Rule]
    implied_by_symbol: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Settings implied by the user's symbol or loss."""


def resolve(given: UserSettings, facts: Facts) -> Config:
    """Apply the user's values, and then each rule in turn. This is a pure function.

    A rule that needs the data does nothing without it, so the configuration used to read the data
    is a subset of the final one.
    """
    groups: dict[str, Any] = {key: group() for key, group in SHARED_GROUPS.items()}
    config = Config(given.algorithm, **groups, task=given.task_group(), sources={}, facts=facts)
    config = config.with_values("user", given.values).with_defaults(
        "initial model", given.implied_by_symbol
    )
    return apply_rules(given.rules, config)


def apply_rules(rules: Sequence[Rule], config: Config) -> Config:
    for rule in rules:
        config = rule(config)
    return config


def without_effect(given: UserSettings, config: Config) -> Iterator[str]:
    """Yield a warning for each hyperparameter that the user turned on but this job does not use."""
    for group in config.groups.values():
        for name, field in type(group).model_fields.items():
            only = Declaration.of(field).only
            if only and given.values.get(name) and not only.holds(config):
                value = config.get(only.depends_on) if only.depends_on else None
                where = f"with {only.depends_on}={value}" if value else "on this job"
                yield f"{name} has no effect {where}: it applies only {only.text}."

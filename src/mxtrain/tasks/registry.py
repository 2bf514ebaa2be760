"""The tasks by name, and the hyperparameters and metrics of all of them."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.metrics import OBJECTIVE, SPEED_REGEXES
from mxtrain.recipes.defaults import augmentation_preset, remaining_defaults
from mxtrain.settings.config import SHARED_GROUPS, Facts
from mxtrain.settings.declare import Group, setting
from mxtrain.settings.parse import Schema
from mxtrain.settings.resolve import UserSettings, resolve
from mxtrain.tasks.task import Task

TASKS: dict[str, Task] = {
    name: importlib.import_module(f"mxtrain.tasks.{name}").TASK
    for name in ("classify", "regress", "custom", "dec")
}


class AlgorithmSettings(Group):
    algorithm: Literal[tuple(TASKS)] = setting(  # type: ignore[valid-type]
        next(iter(TASKS)),
        "The task: classification, regression, training with your own loss (`custom`), or deep "
        "embedded clustering (`dec`). If the symbol has a loss head, or you pass a loss to "
        "`mxtrain.fit`, the default is inferred from it.",
    )


GROUPS: dict[str, type[Group]] = {
    "Algorithm": AlgorithmSettings,
    **{key.capitalize(): group for key, group in SHARED_GROUPS.items()},
    **{task.title: task.settings for task in TASKS.values() if task.settings.model_fields},
}
SCHEMA = Schema(GROUPS.values())
TASK_FILES = {name: title for task in TASKS.values() for name, title in task.files.items()}


def task_of(raw: Mapping[str, Any]) -> Task:
    """The task that these hyperparameters select, even if others among them are invalid."""
    own = {key: value for key, value in raw.items() if SCHEMA.name_of(key) == "algorithm"}
    return TASKS[SCHEMA.parse(own)[0].get("algorithm") or AlgorithmSettings().algorithm]


def of_other_tasks(task: Task) -> set[str]:
    """The hyperparameters that only other tasks accept."""
    names = {name for other in TASKS.values() for name in other.settings.model_fields}
    return names - task.settings.model_fields.keys()


def parse_hyperparameters(raw: Mapping[str, Any]) -> UserSettings:
    """Parse and validate hyperparameters. Raises one error that lists every mistake."""
    values, mistakes = SCHEMA.parse(raw)
    task = task_of(raw)
    mistakes += _remove_foreign(task, values)
    rules = (*task.rules, augmentation_preset, remaining_defaults)
    given = UserSettings(task.name, values, task.settings, rules)
    for group in resolve(given, Facts()).groups.values():
        mistakes += group.conflicts()
    if mistakes:
        count = f"{len(mistakes)} hyperparameter mistake{'s' * (len(mistakes) > 1)}:"
        raise UserError("\n- ".join([count, *mistakes]))
    return given


def metric_definitions() -> list[dict[str, str]]:
    """The metric regexes, in the form of an Estimator's or a tuner's `metric_definitions`."""
    regexes = [metric.regexes() for task in TASKS.values() for metric in task.metrics]
    merged = {
        name: regex
        for each in (*regexes, OBJECTIVE.regexes(), SPEED_REGEXES)
        for name, regex in each.items()
    }
    return [{"Name": name, "Regex": regex} for name, regex in merged.items()]


def _remove_foreign(task: Task, values: dict[str, Any]) -> Iterator[str]:
    """Remove the settings of other tasks, and report those that are turned on."""
    if refused := [name for name in task.refuses if values.pop(name, None)]:
        yield f"algorithm={task.name} does not take {some_of(refused)}; remove it. {task.remedy}"
    for other in TASKS.values():
        foreign = sorted(other.settings.model_fields.keys() - task.settings.model_fields.keys())
        if strays := [name for name in foreign if values.pop(name, None)]:
            yield (
                f"Only {other.title.lower()} takes {some_of(strays)}; set algorithm={other.name}, "
                "or remove it."
            )

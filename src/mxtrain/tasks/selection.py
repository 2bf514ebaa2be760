"""Finds the metric that `selection_metric` names."""

import re
from collections.abc import Collection

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.metrics import Metric
from mxtrain.settings.run import RunSettings
from mxtrain.tasks.task import Task


def chosen_metric(task: Task, settings: RunSettings, own: Collection[str] = ()) -> Metric | None:
    """The selected metric, or None for the task's default. `own` names the user's metrics."""
    name, direction = settings.selection_metric, settings.selection_direction
    if name is None:
        return None
    offered = [metric for metric in task.metrics if "Validation" in metric.splits]
    known = next((m for m in offered if re.fullmatch(m.name + m.suffix, name)), None)
    if name in own and direction:
        return Metric(name, name, direction == "maximize")
    if name in own and not known:
        raise UserError(
            f"selection_metric={name} is a custom metric, so its direction is unknown. Set "
            "selection_direction to maximize or minimize."
        )
    if not known:
        raise UserError(
            f"selection_metric={excerpt(name)} is not a metric of algorithm={task.name}. Choose "
            f"one of {', '.join([*(metric.name for metric in offered), *own])}."
        )
    if direction and (direction == "maximize") != known.higher_is_better:
        raise UserError(
            f"selection_direction={direction} would keep the epoch with the worst {name}. Remove "
            "selection_direction."
        )
    return Metric(name, known.title, known.higher_is_better)

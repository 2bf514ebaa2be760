"""Infers settings from a user's symbol or loss."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.formats.program import in_order
from mxtrain.job.errors import UserError
from mxtrain.job.files import visible_files
from mxtrain.networks import heads
from mxtrain.networks.loss_functions import of_functions
from mxtrain.networks.losses import OwnLoss
from mxtrain.networks.network import Network
from mxtrain.networks.symbols import read_symbol
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.resolve import UserSettings, resolve
from mxtrain.tasks.registry import TASKS, parse_hyperparameters
from mxtrain.tasks.supervised.own_network import label_keys, own_symbol, saved_inputs
from mxtrain.training.context import JobContext


def with_implied(given: UserSettings, job: JobContext) -> UserSettings:
    """Infer `algorithm` and `multi_label`, unless the user set them."""
    if not TASKS[given.algorithm].learns:
        if job.options.loss is not None:
            raise UserError(f"algorithm={given.algorithm} does not take a loss; remove it.")
        return given
    config, function = resolve(given, Facts()), job.options.loss
    name, symbol, *_ = own_symbol(config.network, job) or _saved_symbol(config, job)
    choice, keys = config.network.network_output, label_keys(job)
    if symbol is not None:
        symbol, own = heads.split_loss(name, symbol, function, choice, keys)
    else:
        own = None if function is None else of_functions(function, labels=keys)
    if not own:
        return given
    labels = _labels(job)
    learns = "outputs" if max(len(own.links), len(keys)) > 1 else _what_is_learnt(own, labels)
    implied: dict[str, Any] = {}
    if "algorithm" not in given.values:
        implied["algorithm"] = next(name for name, task in TASKS.items() if task.learns == learns)
    checked = parse_hyperparameters({**given.values, **implied})
    widths = [0 if symbol is None else Network.of(name, symbol).stated_width]
    widths += [] if labels is None else [math.prod(labels.shape[1:])]
    if TASKS[checked.algorithm].learns == "classes" and own.kind.binary and max(widths) > 1:
        implied["multi_label"] = True
    values = {key: value for key, value in checked.values.items() if key in given.values}
    return replace(checked, values=values, implied_by_symbol=implied)


def _saved_symbol(config: Config, job: JobContext) -> tuple[str, Any]:
    """The `model` channel's symbol, if it has a Module loss head or several outputs."""
    channel = None if config.network.network_name else job.channels.get("model")
    files = visible_files(channel.path) if channel else []
    found = [file for file in files if file.name.lower().endswith("-symbol.json")]
    symbol = read_symbol(found[0]) if len(found) == 1 else None
    if symbol is None or not heads.needs_splitting(symbol, job.options.loss, label_keys(job)):
        return "", None
    return found[0].name, saved_inputs(found[0].name, symbol, job)[0]


def _labels(job: JobContext) -> NDArray[Any] | None:
    """The in-memory labels, if any. A channel's labels are read only once the task is known."""
    given = job.options.arrays[0][1] if job.options.arrays else None
    if len(label_keys(job)) != 1:
        return None
    try:
        labels = np.asarray(in_order(given)[0])
    except ValueError:  # the data reader reports this later
        return None
    return labels if labels.ndim else None


def _what_is_learnt(own: OwnLoss, labels: NDArray[Any] | None) -> str:
    kind = own.kind
    if labels is not None and labels.dtype.kind not in "buif":
        return "classes"
    if labels is None or kind.labels is None:
        return kind.labels or "outputs"
    if labels.ndim > 2:
        return "outputs"
    if kind.labels == "quantities":
        return "quantities"
    is_one = math.prod(labels.shape[1:]) == 1
    if kind.by_index:
        return "classes" if is_one else "outputs"
    if np.isin(labels, (0, 1)).all() or (is_one and (labels % 1 == 0).all()):
        return "classes"
    return "outputs"  # soft labels

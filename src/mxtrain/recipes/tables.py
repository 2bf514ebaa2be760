"""The recipe for tables, after RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024)."""

import math

from mxtrain.recipes.held_out import LEAST_TO_SPLIT
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config

NETWORK = "table_mlp"
_MOST_EMBEDDED = 128
_LEAST_EPOCHS, _MOST_EPOCHS, _USUAL_EPOCHS = 5, 128, 30
_LEAST_STEPS, _MOST_STEPS = 2500, 4000
_SMALL_CLASSIFIER_EPOCHS, _SMALL_CLASSIFIER_DROPOUT = 40, 0.25
"""Trained like a regression, a classifier overfits the noisy labels of a small table."""
_LR, _WEIGHT_DECAY = 0.01, 0.3
_STEPS_OF_A_SMALL_EPOCH = 20
_MOST_MEMBERS, _ENSEMBLE_WORK = 4, 600_000_000
"""A budget in samples times layer inputs: about half a minute on one core."""
_WITH_THE_NETWORK = "Defaults for table_mlp."


def table_defaults(config: Config, *, classes: bool) -> Config:
    """Choose `table_mlp` for a table, and fill in its defaults, also if the user selected it."""
    data = config.facts.data
    if not data or config.facts.has_graph:
        return config
    is_table = "table" in data.formats and not data.is_image
    if config.run.recipe == "auto" and is_table and not config.network.network_name:
        config = config.with_choice("The data is a table.", network=NETWORK)
    if config.network.network_name != NETWORK:
        return config
    width = network_input(config).shape[0]
    numeric = width if data.numeric_inputs is None else data.numeric_inputs
    overfits = classes and data.samples < LEAST_TO_SPLIT
    config = config.with_choice(
        _WITH_THE_NETWORK,
        normalization=None if config.network.rgb_mean or config.network.rgb_std else "robust",
        embedded_features=numeric if numeric <= _MOST_EMBEDDED else 0,
        hidden_units=(128, 128, 128),
        dropout=_SMALL_CLASSIFIER_DROPOUT if overfits else 0.1,
        optimizer=None if "momentum" in config.sources else "adamw",
    )
    return _for_the_size(config, _SMALL_CLASSIFIER_EPOCHS if overfits else _MOST_EPOCHS)


def _for_the_size(config: Config, most_epochs: int) -> Config:
    rows = max(1, config.summary.samples)
    reason = f"Chosen for a table of {rows:,} rows."
    if not config.data.batch_size:
        batch = min(max(rows / 16, 32), max(rows / 256, 256), 1024)
        config = config.with_choice(reason, global_batch_size=2 ** round(math.log2(batch)))
    per_epoch = math.ceil(rows / config.data.global_batch(config.facts.hosts))
    steps = min(max(_USUAL_EPOCHS * per_epoch, _LEAST_STEPS), _MOST_STEPS)
    epochs = min(max(math.ceil(steps / per_epoch), _LEAST_EPOCHS), most_epochs)
    config = config.with_choice(reason, epochs=epochs)
    inputs = network_input(config).shape[0] + 3 * config.network.embedded_features
    work = rows * epochs * (inputs + sum(config.network.hidden_units[:-1]))
    members = min(max(_ENSEMBLE_WORK // work, 1), _MOST_MEMBERS)
    config = config.with_choice(reason, ensemble_size=members)
    if config.schedule.warmup_mode == "linear":
        config = config.with_choice(reason, warmup_epochs=config.run.epochs / 10)
    if config.optimizer.optimizer != "adamw":
        return config
    config = config.with_choice(_WITH_THE_NETWORK, learning_rate=_LR, beta_2=0.95)
    # Keep the decay per epoch from growing with more steps or a higher learning rate.
    decay = _WEIGHT_DECAY * min(1, _STEPS_OF_A_SMALL_EPOCH / per_epoch)
    decay *= _LR / max(_LR, config.optimizer.learning_rate or 0)
    return config.with_choice(reason, weight_decay=float(f"{decay:.2g}"))

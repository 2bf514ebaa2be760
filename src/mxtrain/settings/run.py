"""Hyperparameters of the run as a whole: its length, logs and checkpoints."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import field_validator

from mxtrain.settings.declare import Condition, Group, setting, with_setting

_EARLY_STOPPING, _MONITORING = with_setting("early_stopping"), with_setting("monitor_interval")
_VALIDATING = Condition(
    "with validation data or validation_split",
    lambda config: config.facts.data.came_with_validation or config.data.validation_split,
)


class RunSettings(Group):
    recipe: Literal["auto", "plain"] | None = setting(
        None,
        "`auto` chooses what is not set from the data, and logs why; `plain` takes the defaults "
        "listed here. Default: `auto`, unless the job brings a network of its own, or names "
        "all of a network, an optimizer and a learning rate.",
    )
    epochs: int = setting(10, "Passes over the training data.", "num_epochs", "num_epoch", gt=0)

    early_stopping: bool = setting(False, "Stops when `selection_metric` no longer improves.")
    early_stopping_min_epochs: int = setting(
        10, "Epochs to run before stopping early.", gt=0, only=_EARLY_STOPPING
    )
    early_stopping_patience: int = setting(
        5, "Epochs without improvement to allow.", gt=0, only=_EARLY_STOPPING
    )
    early_stopping_tolerance: float = setting(
        0.0, "The relative gain that an improvement must exceed.", ge=0, le=1, only=_EARLY_STOPPING
    )
    keep_best: bool | None = setting(
        None,
        "Exports the epoch with the best `selection_metric`, not the last. "
        "Default: on with `early_stopping` or `selection_metric`.",
        only=_VALIDATING,
    )
    selection_metric: str | None = setting(
        None,
        "The validation metric that tells the best epoch: one of the task's, or one given to "
        "`mxtrain.fit`. Default: accuracy, or rmse for regression.",
        only=_VALIDATING,
    )
    selection_direction: Literal["maximize", "minimize"] | None = setting(
        None,
        "Which way a metric of your own improves.",
        only=with_setting("selection_metric"),
    )

    checkpoint_dir: str | None = setting(
        None, "The job's `checkpoint_local_path`, if it is not /opt/ml/checkpoints."
    )
    checkpoint_seconds: float = setting(
        300.0, "A checkpoint is written at least this often.", "checkpoint_interval", gt=0
    )
    checkpoint_epochs: int = setting(
        1, "A checkpoint is also written after every so many epochs; 0 is never.", ge=0
    )
    checkpoint_keep: int = setting(3, "How many checkpoints are kept.", ge=2)
    checkpoint_frequency: int | None = setting(
        None,
        "Also exports the weights after every so many epochs, as model-NNNN.params.",
        "save_frequency",
        "save_period",
        gt=0,
    )

    export_onnx: bool = setting(False, "Also exports model.onnx, checked against onnxruntime.")
    report: bool = setting(True, "Writes output/data/report.html.")

    log_interval: int = setting(50, "Steps between speed lines; 0 is never.", "disp_batches", ge=0)
    log_file: bool = setting(False, "Also writes each host's log to output/data/HOST.log.")
    monitor_interval: int = setting(
        0, "Steps between statistics of weights and gradients; 0 is never.", "monitor", ge=0
    )
    monitor_pattern: str = setting(
        ".*", "A regular expression for the names to monitor.", only=_MONITORING
    )
    monitor_statistic: Literal["mean_abs", "max_abs", "rms", "mean", "std"] = setting(
        "mean_abs", "The statistic that the monitor logs.", only=_MONITORING
    )
    monitor_activations: bool = setting(
        False, "Debug mode: also monitors each layer's output.", "monitor_debug", only=_MONITORING
    )

    @field_validator("selection_metric")
    @classmethod
    def _without_split(cls, name: str | None) -> str | None:
        """People know it as a tuner's validation:auc, or as validation_auc from metrics.json."""
        return name and re.sub(r"^[Vv]alidation[-_:]", "", name)

    def conflicts(self) -> Iterator[str]:
        try:
            re.compile(self.monitor_pattern)
        except (re.error, RecursionError, OverflowError) as error:
            yield f"monitor_pattern is not a regular expression ({error}); try .*weight"

    @property
    def keeps_best(self) -> bool:
        by_default = self.early_stopping or self.selection_metric is not None
        return by_default if self.keep_best is None else self.keep_best

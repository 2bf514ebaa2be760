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
        "`auto` looks at the data, chooses the settings that you leave unset and logs its "
        "reasons. `plain` uses the defaults listed here. Default: `auto`, unless the job supplies "
        "its own network or loss, starts from an mxtrain model, was written for AWS's built-in "
        "algorithm, or sets a network, an optimizer and a learning rate.",
    )
    epochs: int = setting(
        10, "Number of passes over the training data.", "num_epochs", "num_epoch", gt=0
    )

    early_stopping: bool = setting(
        False,
        "Stops training when `selection_metric` no longer improves. Needs validation data or a "
        "validation split.",
    )
    early_stopping_min_epochs: int = setting(
        10, "Minimum number of epochs before training can stop early.", gt=0, only=_EARLY_STOPPING
    )
    early_stopping_patience: int = setting(
        5,
        "Training stops after this many consecutive epochs without improvement.",
        gt=0,
        only=_EARLY_STOPPING,
    )
    early_stopping_tolerance: float = setting(
        0.0,
        "An epoch counts as an improvement only if it beats the best score by more than this "
        "fraction.",
        ge=0,
        le=1,
        only=_EARLY_STOPPING,
    )
    keep_best: bool | None = setting(
        None,
        "Exports the epoch with the best `selection_metric` instead of the last one. Default: on "
        "if `early_stopping` or `selection_metric` is set.",
        only=_VALIDATING,
    )
    selection_metric: str | None = setting(
        None,
        "The validation metric that `keep_best` and `early_stopping` use: one of the task's "
        "metrics, or one passed to `mxtrain.fit`. It is also logged as `Validation-objective`, "
        "for tuners. Default: `accuracy`, `rmse` for regression, or `loss` for `algorithm=custom`.",
        only=_VALIDATING,
    )
    selection_direction: Literal["maximize", "minimize"] | None = setting(
        None,
        "Whether to maximize or minimize `selection_metric`. Required for a metric that you pass "
        "to `mxtrain.fit`.",
        only=with_setting("selection_metric"),
    )

    checkpoint_dir: str | None = setting(
        None,
        "The checkpoint folder. Set it to the job's `checkpoint_local_path` if that is not "
        "`/opt/ml/checkpoints`. A local job always uses its `--output` folder.",
    )
    checkpoint_seconds: float = setting(
        300.0, "Maximum number of seconds between checkpoints.", "checkpoint_interval", gt=0
    )
    checkpoint_epochs: int = setting(
        1,
        "Also writes a checkpoint every this many epochs; 0 turns that off. After 50 epochs, one "
        "is skipped if the last is more recent than 10 ms times the number of epochs so far.",
        ge=0,
    )
    checkpoint_keep: int = setting(
        3,
        "Number of recent checkpoints to keep. The newest one that has reached S3 is kept too.",
        ge=2,
    )
    checkpoint_frequency: int | None = setting(
        None,
        "Also exports the weights every this many epochs, as `model-NNNN.params`.",
        "save_frequency",
        "save_period",
        gt=0,
    )

    export_onnx: bool = setting(
        False, "Also exports `model.onnx`, and checks it with ONNX Runtime."
    )
    report: bool = setting(
        True, "Writes `output/data/report.html`, which can include images from your data."
    )

    log_interval: int = setting(
        50,
        "Number of steps between the log's speed lines; 0 turns them off. Unless you set it, a "
        "stage of more than 10 epochs logs its first two epochs, its last, and otherwise one epoch "
        "and one speed line every 10 s. A tuning job's trial logs every epoch.",
        "disp_batches",
        ge=0,
    )
    log_file: bool = setting(False, "Also writes each host's log to `output/data/HOST.log`.")
    monitor_interval: int = setting(
        0,
        "Every this many steps, the first host logs `Monitor[STEP] NAME=VALUE` for each weight "
        "and gradient; 0 turns that off. Monitoring does not change the result of training.",
        "monitor",
        ge=0,
    )
    monitor_pattern: str = setting(
        ".*",
        "A regular expression that selects the names to monitor. Gradients are named `NAME_grad`.",
        only=_MONITORING,
    )
    monitor_statistic: Literal["mean_abs", "max_abs", "rms", "mean", "std"] = setting(
        "mean_abs", "The statistic that the monitor logs.", only=_MONITORING
    )
    monitor_activations: bool = setting(
        False,
        "Also monitors each layer's output as `NAME_output`, in a separate pass over up to 16 "
        "samples of the batch.",
        "monitor_debug",
        only=_MONITORING,
    )

    @field_validator("selection_metric")
    @classmethod
    def _without_split(cls, name: str | None) -> str | None:
        """Accept a tuner's spelling, validation:auc, and validation_auc from metrics.json."""
        return name and re.sub(r"^[Vv]alidation[-_:]", "", name)

    def conflicts(self) -> Iterator[str]:
        try:
            re.compile(self.monitor_pattern)
        except (re.error, RecursionError, OverflowError) as error:
            yield (f"monitor_pattern is not a valid regular expression ({error}); try .*weight")

    @property
    def keeps_best(self) -> bool:
        by_default = self.early_stopping or self.selection_metric is not None
        return by_default if self.keep_best is None else self.keep_best

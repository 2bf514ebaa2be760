"""The defaults of AWS's built-in Image Classification, for jobs that were written for it."""

from typing import Any, Final

from mxtrain.settings.config import Config

AWS_SOURCE: Final = "AWS's defaults"


def aws_defaults(config: Config) -> Config:
    given = config.sources.keys()
    # AWS requires both counts and has no `network`; we need neither count.
    if not {"num_classes", "num_training_samples"} <= given or "network" in given:
        return config
    if config.run.recipe == "auto":  # AWS has no `recipe`, so this is not one of its jobs
        return config
    defaults: dict[str, Any] = {
        **{"epochs": 30, "learning_rate": 0.1, "image_shape": (3, 224, 224), "num_layers": 152},
        "keep_best": "checkpoint_frequency" not in given,
        "batch_size": None if "global_batch_size" in given else 32,
        "head_lr_mult": 1.0,  # AWS's 0.1 applies to every layer, and ten times that diverges
    }
    if not {"lr_scheduler_step", "lr_factor_epoch", "poly_power"} & given:
        defaults["lr_schedule"] = "constant"
    if config.optimizer.optimizer in ("adam", "rmsprop"):  # AWS ignores it with these two
        config = config.with_values(AWS_SOURCE, {"weight_decay": 0.0})
    return config.with_defaults(AWS_SOURCE, defaults)

"""Hyperparameters of the update rule."""

from typing import Literal

from pydantic import NonNegativeFloat

from mxtrain.settings.declare import Condition, Group, setting, with_setting, with_value

OptimizerName = Literal[
    "sgd",
    "nag",
    "adam",
    "adamw",
    "rmsprop",
    "adadelta",
    "adagrad",
    "adamax",
    "dcasgd",
    "ftml",
    "ftrl",
    "lamb",
    "lars",
    "nadam",
    "sgld",
    "signum",
]

_BETAS = {"beta_1": "beta1", "beta_2": "beta2"}
OPTIMIZER_OPTIONS: dict[str, dict[str, str]] = {
    **{name: {"momentum": "momentum"} for name in ("sgd", "nag", "lars", "signum")},
    **{name: {**_BETAS, "eps": "epsilon"} for name in ("adam", "adamw", "nadam", "ftml", "lamb")},
    "adamax": _BETAS,
    "adagrad": {"eps": "eps"},
    "rmsprop": {"gamma": "gamma1", "eps": "epsilon"},
    "adadelta": {"gamma": "rho", "eps": "epsilon"},
}
"""For each optimizer, the hyperparameters that it takes, with MXNet's name for each."""

_HAS_LR = Condition(
    "with an optimizer other than adadelta",
    lambda config: config.optimizer.optimizer != "adadelta",
    "optimizer",
)
_NOT_OVERRULED_BY_AWS = Condition(
    "outside jobs for AWS's built-in algorithm that use adam or rmsprop",
    lambda config: config.sources["weight_decay"] == "user",
)
_DECAYING = with_setting("weight_decay")


def _taken(name: str) -> Condition:
    takers = (each for each, options in OPTIMIZER_OPTIONS.items() if name in options)
    return with_value("optimizer", *takers)


class OptimizerSettings(Group):
    optimizer: OptimizerName = setting(
        "sgd",
        "The update rule. Regression takes adam, unless `momentum` is set.",
        "optimiser",
        "opt",
    )
    learning_rate: float | None = setting(
        None,
        "The rate before any schedule. Default: 0.05 for sgd, nag and dcasgd (0.005 when "
        "fine-tuning), 0.1 for ftrl, 1 for lars, 0.01 for adagrad, else 0.001.",
        "lr",
        "base_lr",
        ge=0,
        only=_HAS_LR,
    )
    momentum: float = setting(
        0.9,
        "The share of the last update that carries over.",
        "mom",
        ge=0,
        le=1,
        only=_taken("momentum"),
    )
    weight_decay: float = setting(
        0.0001, "L2 penalty; decoupled for adamw.", "wd", ge=0, only=_NOT_OVERRULED_BY_AWS
    )
    clip_gradient: float | None = setting(
        None, "Clips each element of the mean gradient to this size.", "clip_grad", gt=0
    )
    beta_1: float | None = setting(
        None,
        "Decay of the first moment. Default: MXNet's, 0.9 for adam.",
        "beta1",
        ge=0,
        le=1,
        only=_taken("beta_1"),
    )
    beta_2: float | None = setting(
        None,
        "Decay of the second moment. Default: MXNet's, 0.999 for adam.",
        "beta2",
        ge=0,
        le=1,
        only=_taken("beta_2"),
    )
    eps: float | None = setting(
        None,
        "Guards the division. Default: MXNet's, 1e-8 for adam.",
        "epsilon",
        ge=0,
        only=_taken("eps"),
    )
    gamma: float = setting(0.9, "Decay of squared gradients.", ge=0, le=1, only=_taken("gamma"))

    gamma_wd_mult: float = setting(
        1.0, "Weight decay multiplier of `*_gamma`.", ge=0, only=_DECAYING
    )
    beta_wd_mult: float = setting(0.0, "Weight decay multiplier of `*_beta`.", ge=0, only=_DECAYING)
    bias_wd_mult: float = setting(0.0, "Weight decay multiplier of `*_bias`.", ge=0, only=_DECAYING)
    lr_mult: dict[str, NonNegativeFloat] = setting(
        {},
        "Rate multipliers by name pattern, such as `stage1_*=0.1,*_bias=2`. The last match "
        "counts, and 0 freezes.",
        "lr_mults",
    )

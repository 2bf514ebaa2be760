"""Hyperparameters for the optimizer."""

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
_NOT_OVERRIDDEN_BY_AWS = Condition(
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
        "The optimizer. Regression and `algorithm=custom` default to `adam` unless `momentum` is "
        "set, because SGD at its usual learning rate diverges on a squared error.",
        "optimiser",
        "opt",
    )
    learning_rate: float | None = setting(
        None,
        "The base learning rate, before warm-up and the schedule. Default: 0.05 for `sgd`, `nag` "
        "and `dcasgd` (0.005 when fine-tuning), 0.1 for `ftrl`, 1 for `lars`, 0.01 for `adagrad` "
        "and 0.001 for the others. With `recipe=plain` and no `optimizer`, fine-tuning for "
        "`regress` or `custom` uses 0.0002.",
        "lr",
        "base_lr",
        ge=0,
        only=_HAS_LR,
    )
    momentum: float = setting(
        0.9,
        "Fraction of the previous update that carries over. Setting it makes `sgd` the default "
        "optimizer for a supervised job.",
        "mom",
        ge=0,
        le=1,
        only=_taken("momentum"),
    )
    weight_decay: float = setting(
        0.0001,
        "L2 penalty on `*_weight` and `*_gamma` parameters, as in MXNet's Module; a symbol's "
        "`wd_mult` attributes override that choice. For `adamw` it is decoupled: each step "
        "multiplies the weights by 1 - learning rate * `weight_decay`.",
        "wd",
        ge=0,
        only=_NOT_OVERRIDDEN_BY_AWS,
    )
    clip_gradient: float | None = setting(
        None, "Clips each element of the batch's mean gradient to ± this value.", "clip_grad", gt=0
    )
    beta_1: float | None = setting(
        None,
        "Decay rate of the first moment estimate. Default: MXNet's, which is 0.9 for `adam`.",
        "beta1",
        ge=0,
        le=1,
        only=_taken("beta_1"),
    )
    beta_2: float | None = setting(
        None,
        "Decay rate of the second moment estimate. Default: MXNet's, which is 0.999 for `adam`.",
        "beta2",
        ge=0,
        le=1,
        only=_taken("beta_2"),
    )
    eps: float | None = setting(
        None,
        "Small constant that prevents division by zero. Default: MXNet's, which is 1e-8 for "
        "`adam`.",
        "epsilon",
        ge=0,
        only=_taken("eps"),
    )
    gamma: float = setting(
        0.9,
        "Decay rate of the moving average of squared gradients.",
        ge=0,
        le=1,
        only=_taken("gamma"),
    )

    gamma_wd_mult: float = setting(
        1.0,
        "Weight decay multiplier for `*_gamma` parameters. If set, it overrides a symbol's "
        "`wd_mult`.",
        ge=0,
        only=_DECAYING,
    )
    beta_wd_mult: float = setting(
        0.0,
        "Weight decay multiplier for `*_beta` parameters. If set, it overrides a symbol's "
        "`wd_mult`.",
        ge=0,
        only=_DECAYING,
    )
    bias_wd_mult: float = setting(
        0.0,
        "Weight decay multiplier for `*_bias` parameters. If set, it overrides a symbol's "
        "`wd_mult`.",
        ge=0,
        only=_DECAYING,
    )
    lr_mult: dict[str, NonNegativeFloat] = setting(
        {},
        "Learning rate multipliers by parameter name pattern, such as `stage1_*=0.1,*_bias=2`. "
        "The last matching pattern wins and replaces every other multiplier. 0 freezes the "
        "parameter.",
        "lr_mults",
    )

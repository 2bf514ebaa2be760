"""From hyperparameters to an update rule."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from mxtrain.engines.protocol import Multipliers, UpdateRule
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.settings.optimizer import OPTIMIZER_OPTIONS, OptimizerSettings

# AWS's ranges include these ends, at which the updates divide by 0.
_NEAREST = {
    **{(name, 1.0): 1 - 2**-20 for name in ("beta1", "beta2")},
    **{(name, 0.0): 1e-16 for name in ("epsilon", "eps")},
}


def update_rule(
    settings: OptimizerSettings,
    lr_mults: Mapping[str, float],
    wd_mults: Mapping[str, float],
) -> UpdateRule:
    """Build the rule. `lr_mults` names every weight; `wd_mults` only those that state one."""
    for pattern in settings.lr_mult:
        if not any(fnmatchcase(name, pattern) for name in lr_mults):
            raise UserError(
                f"lr_mult: the pattern {excerpt(pattern)} matches no weight. Use * as a wildcard; "
                f"the names are {some_of(list(lr_mults))}."
            )
    trainable = {}
    for name, lr in lr_mults.items():
        matches = [mult for pattern, mult in settings.lr_mult.items() if fnmatchcase(name, pattern)]
        if lr := matches[-1] if matches else lr:
            trainable[name] = Multipliers(lr, _decay_mult(settings, name, wd_mults.get(name)))
    if not trainable:
        raise UserError("Every weight is frozen. Give at least one an lr_mult above 0.")
    return UpdateRule(
        settings.optimizer,
        _options(settings),
        settings.weight_decay,
        settings.clip_gradient,
        trainable,
    )


def _options(settings: OptimizerSettings) -> dict[str, float]:
    taken = OPTIMIZER_OPTIONS.get(settings.optimizer, {})
    values = {theirs: getattr(settings, ours) for ours, theirs in taken.items()}
    return {
        name: _NEAREST.get((name, value), value)
        for name, value in values.items()
        if value is not None
    }


def _decay_mult(settings: OptimizerSettings, name: str, from_symbol: float | None) -> float:
    """A weight's decay multiplier: the hyperparameter's, else the symbol's, else Module's."""
    kind = name.rpartition("_")[2]
    setting = f"{kind}_wd_mult" if kind in ("gamma", "beta", "bias") else None
    if from_symbol is not None and not (setting and settings.is_set(setting)):
        return from_symbol
    return getattr(settings, setting) if setting else float(kind == "weight")

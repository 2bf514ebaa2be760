"""The hyperparameters of classification."""

import re
from collections.abc import Iterator
from typing import ClassVar

from pydantic import NonNegativeFloat

from mxtrain.settings.config import Config
from mxtrain.settings.declare import Condition, Group, setting

_USUAL_TOP_K = 5
_ONE_LABEL = Condition("without multi_label", lambda config: not config.get("multi_label"))


class ClassifySettings(Group):
    head_penalty: ClassVar[float] = 30
    """For the recipe: 1 / C of the logistic regression equivalent to a head on frozen features."""
    crops_keep_labels: ClassVar[bool] = True

    multi_label: bool = setting(
        False,
        "Lets a sample belong to any number of classes. Each class gets a sigmoid, and their "
        "losses are summed. Accuracy is then the fraction of all yes-or-no decisions that are "
        "correct, at a threshold of 0.5.",
    )
    label_smoothing: float = setting(
        0.0,
        "Fraction of each label's probability that is spread evenly over all classes.",
        ge=0,
        lt=1,
    )
    mixup_alpha: float = setting(
        0.0,
        "Mixup: blends pairs of samples and their labels with a weight drawn from Beta(alpha, "
        "alpha); 0 turns it off. Samples are paired within a device, so the pairs depend on the "
        "number of devices.",
        ge=0,
    )
    class_weights: tuple[NonNegativeFloat, ...] | None = setting(
        None, "A loss weight for each class, in class order."
    )
    use_weighted_loss: bool = setting(
        False,
        "Weights each class by total samples / (classes * samples in the class), so that rare "
        "classes count more. With `multi_label`, it weights each class's positives by negatives / "
        "positives.",
    )
    top_k: int | None = setting(
        None,
        "Also reports top-k accuracy, as `top_k_accuracy_K`, if k is 2 or more.",
        ge=0,
        only=_ONE_LABEL,
    )

    def conflicts(self) -> Iterator[str]:
        if self.class_weights and self.use_weighted_loss:
            yield "class_weights and use_weighted_loss are both set; keep one."


def selected_top_k(config: Config) -> Config:
    """Reconcile `top_k` with the k in `selection_metric`, since either may specify it."""
    named = re.fullmatch(r"top_k_accuracy(?:_(\d{1,6}))?", config.run.selection_metric or "")
    if not named:
        return config
    config = config.with_defaults("default", {"top_k": int(named[1] or _USUAL_TOP_K)})
    name = f"top_k_accuracy_{named[1] or config.task.top_k}"
    return config.with_values("user", {"selection_metric": name})

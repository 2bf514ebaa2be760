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
    """For the recipe: 1 / C of the logistic regression that a head on features amounts to."""
    crops_keep_labels: ClassVar[bool] = True

    multi_label: bool = setting(False, "A sample may belong to any number of classes.")
    label_smoothing: float = setting(
        0.0, "The share of each label that is spread over all classes.", ge=0, lt=1
    )
    mixup_alpha: float = setting(
        0.0, "Blends pairs of samples by a Beta(alpha, alpha) share; 0 is off.", ge=0
    )
    class_weights: tuple[NonNegativeFloat, ...] | None = setting(
        None, "A loss weight for each class, in class order."
    )
    use_weighted_loss: bool = setting(False, "Weights each class by how rare it is.")
    top_k: int | None = setting(None, "Also reports top-k accuracy.", ge=0, only=_ONE_LABEL)

    def conflicts(self) -> Iterator[str]:
        if self.class_weights and self.use_weighted_loss:
            yield "class_weights and use_weighted_loss are both set; keep one."


def selected_top_k(config: Config) -> Config:
    """The metric's name holds k, which a user may give in either place."""
    named = re.fullmatch(r"top_k_accuracy(?:_(\d{1,6}))?", config.run.selection_metric or "")
    if not named:
        return config
    config = config.with_defaults("default", {"top_k": int(named[1] or _USUAL_TOP_K)})
    name = f"top_k_accuracy_{named[1] or config.task.top_k}"
    return config.with_values("user", {"selection_metric": name})

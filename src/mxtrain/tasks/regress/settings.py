"""The hyperparameters of regression."""

from typing import ClassVar, Literal

from mxtrain.settings.declare import Group, setting, with_value


class RegressSettings(Group):
    head_penalty: ClassVar[float] = 300
    """For the recipe: alpha of the ridge regression equivalent to a head on frozen features."""
    crops_keep_labels: ClassVar[bool] = False
    """Cropping could change a target such as a size, a position or a count."""

    loss: Literal["squared", "absolute", "huber"] = setting(
        "squared",
        "The training loss. `squared` learns the mean, `absolute` learns the median, and `huber` "
        "learns the mean with less weight on outliers. They match Gluon's L2Loss, L1Loss and "
        "HuberLoss.",
    )
    huber_delta: float = setting(
        1.0,
        "The error above which the Huber loss is linear instead of quadratic. It is in scaled "
        "units, which are standard deviations of the target by default.",
        gt=0,
        only=with_value("loss", "huber"),
    )
    target_scaling: Literal["standard", "none"] | None = setting(
        None,
        "`standard` scales each target to mean 0 and standard deviation 1 for training; the model "
        "still predicts in the original units. `none` trains on the raw targets. Default: "
        "`standard`, but `none` for a Gluon block, a custom loss or a model that ends in one of "
        "MXNet's regression outputs. A target that the starting model already knows keeps its "
        "scaling, unless its scale has changed fivefold.",
    )

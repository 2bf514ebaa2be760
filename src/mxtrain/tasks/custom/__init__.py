"""`algorithm=custom`: trains with the user's loss, and does not interpret the labels."""

from typing import ClassVar

from mxtrain.job.metrics import LOSS
from mxtrain.recipes.defaults import default_optimizer
from mxtrain.recipes.supervised import supervised_rules
from mxtrain.settings.declare import Group
from mxtrain.tasks.task import Task, lazily


class CustomSettings(Group):
    """The custom task has no hyperparameters, only the constants that the recipe needs."""

    head_penalty: ClassVar[float] = 30
    crops_keep_labels: ClassVar[bool] = False


TASK = Task(
    name="custom",
    title="A loss of your own",
    settings=CustomSettings,
    rules=(*supervised_rules(), default_optimizer),
    metrics=(LOSS,),
    target_encoder=lazily(f"{__name__}.targets:labels_to_show"),
    planner=lazily(f"{__name__}.plan:CustomPlanner"),
    decoder=None,
    refuses=("multi_label", "num_classes"),
    remedy="Your loss receives the labels unchanged.",
    headline=(LOSS.name,),
    learns="outputs",
)

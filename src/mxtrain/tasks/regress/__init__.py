"""`algorithm=regress`: one stage that trains a network to predict one or more quantities."""

from mxtrain.job.metrics import LOSS, Metric
from mxtrain.recipes.defaults import default_optimizer
from mxtrain.recipes.supervised import supervised_rules
from mxtrain.tasks.regress import settings
from mxtrain.tasks.task import Task, lazily

RMSE = Metric("rmse", "RMSE", higher_is_better=False)
MAE = Metric("mae", "MAE", higher_is_better=False)
R2 = Metric("r2", "R²", higher_is_better=True)

TASK = Task(
    name="regress",
    title="Regression",
    settings=settings.RegressSettings,
    rules=(*supervised_rules(), default_optimizer),
    metrics=(RMSE, MAE, R2, LOSS),
    target_encoder=lazily(f"{__name__}.targets:quantities_to_learn"),
    planner=lazily(f"{__name__}.plan:RegressPlanner"),
    decoder=lazily(f"{__name__}.decoder:QuantityDecoder"),
    refuses=("multi_label", "num_classes"),
    remedy="Regression has one output per target. For a table, list the targets in label_column.",
    headline=(RMSE.name, MAE.name, R2.name),
    demo_settings={"network": "cnn", "epochs": "5"},
    learns="quantities",
    output_kinds=("values",),
    name_outputs=lazily(f"{__name__}.decoder:numbered_targets"),
)

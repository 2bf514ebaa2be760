"""`algorithm=classify`: one stage that trains a network on labelled samples."""

from mxtrain.job.metrics import HELD_OUT, LOSS, Metric
from mxtrain.recipes.aws import aws_defaults
from mxtrain.recipes.supervised import supervised_rules
from mxtrain.tasks.classify import settings
from mxtrain.tasks.task import Task, lazily

ACCURACY = Metric("accuracy", "Accuracy", higher_is_better=True)
TOP_K = Metric("top_k_accuracy", "Top-k accuracy", higher_is_better=True, suffix=r"_\d+")
BY_COUNTS = (
    Metric("balanced_accuracy", "Balanced accuracy", True, HELD_OUT),
    Metric("macro_f1", "Macro F1", True, HELD_OUT),
)
BY_RANKS = (
    Metric("auc", "AUC", True, HELD_OUT),
    Metric("mean_average_precision", "Mean average precision", True, HELD_OUT),
)


TASK = Task(
    name="classify",
    title="Classification",
    settings=settings.ClassifySettings,
    rules=(aws_defaults, settings.selected_top_k, *supervised_rules(classes=True)),
    metrics=(ACCURACY, LOSS, TOP_K, *BY_COUNTS, *BY_RANKS),
    target_encoder=lazily("mxtrain.tasks.classes:classes_to_learn"),
    planner=lazily(f"{__name__}.plan:ClassifyPlanner"),
    decoder=lazily(f"{__name__}.decoder:ClassDecoder"),
    headline=(ACCURACY.name,),
    demo_settings={"network": "cnn", "epochs": "5"},
    learns="classes",
    output_kinds=("softmax", "sigmoid", "scores"),
    name_outputs=lazily(f"{__name__}.decoder:guessed_classes"),
)

"""`algorithm=dec`: deep embedded clustering (Xie, Girshick and Farhadi, 2016)."""

from mxtrain.job.metrics import LOSS, Metric
from mxtrain.recipes import clustering
from mxtrain.recipes.auto import with_recipe
from mxtrain.tasks.dec import settings
from mxtrain.tasks.task import Task, lazily

TASK = Task(
    name="dec",
    title="Clustering",
    settings=settings.DecSettings,
    rules=(
        with_recipe(
            clustering.automatic_features,
            clustering.preset,
            clustering.image_defaults,
            clustering.step_counts,
        ),
    ),
    metrics=(
        LOSS,
        Metric("accuracy", "Accuracy", higher_is_better=True, splits=("Train",)),
        Metric("nmi", "NMI", higher_is_better=True, splits=("Train",)),
        Metric("ari", "ARI", higher_is_better=True, splits=("Train",)),
        Metric("changed", "Share that changed cluster", higher_is_better=False, splits=("Train",)),
    ),
    target_encoder=lazily("mxtrain.tasks.classes:classes_to_score_by"),
    planner=lazily(f"{__name__}.plan:DecPlanner"),
    decoder=lazily(f"{__name__}.decoder:ClusterDecoder"),
    refuses=(
        *("epochs", "network", "num_layers", "hidden_units", "early_stopping", "keep_best"),
        *("multi_label", "use_pretrained_model", "load_epoch", "freeze_backbone"),
        *("checkpoint_frequency", "selection_metric", "selection_direction", "validation_folds"),
    ),
    remedy="Set the network's size with encoder_units, the length of training with "
    "autoencoder_steps and refine_steps, and a pretrained network with features.",
    headline=("accuracy",),
    files={"clusters.csv": "Samples", "validation-clusters.csv": ""},
    demo_settings={"num_clusters": "10"},
)

"""A classifier's part of the training plan."""

import functools
from typing import Any

from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import Batch
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.metrics import Metrics
from mxtrain.settings.config import Config
from mxtrain.tasks.classes import classes_to_learn
from mxtrain.tasks.classify import ACCURACY, mistakes
from mxtrain.tasks.classify.loss import ClassificationLoss
from mxtrain.tasks.classify.metrics import decisions
from mxtrain.tasks.supervised.error_analysis import ErrorAnalysis
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.plan import SupervisedPlanner
from mxtrain.training.context import JobContext
from mxtrain.training.plan import MainMetric, Outputs

_OF_THE_BUILT_IN_LOSS = ("label_smoothing", "mixup_alpha", "class_weights", "use_weighted_loss")


def _correct_predictions(batch: Batch, outputs: Outputs) -> NDArray[Any]:
    labels = batch.targets["label"]
    return (decisions(outputs[0], labels.ndim == 2) == labels).reshape(len(labels), -1).mean(axis=1)


class ClassifyPlanner(SupervisedPlanner):
    selection_metric, learns_classes = ACCURACY, True
    main_metric = MainMetric(ACCURACY.name, "share", _correct_predictions)

    def __init__(self, config: Config, job: JobContext) -> None:
        super().__init__(config, job)
        self.target_encoder = classes_to_learn(config)
        saved = self._initial.saved
        self.target_encoder.keeps_indices = bool(
            self._initial.network and not (saved and saved.card)
        )
        own, unfit = self._initial.own_loss, list(filter(config.get, _OF_THE_BUILT_IN_LOSS))
        if own and unfit:
            raise UserError(
                f"{own.name} replaces the built-in loss, so {some_of(unfit)} cannot be used. "
                "Remove the setting, and implement it in your loss instead."
            )

    def error_rate(self, entry: Metrics) -> float:
        classes = self.target_encoder
        # With several labels, accuracy is over all yes-or-no decisions.
        return (1 - entry["validation_accuracy"]) * (
            len(classes.names) if classes.multi_label else 1
        )

    def output_spec(self, config: Config, data: Dataset) -> OutputSpec:
        classes, metrics = self.target_encoder, self._job.options.metrics
        return OutputSpec(
            classes.names,
            "classes",
            ClassificationLoss(config.task, config.data.seed, classes, metrics),
            ErrorAnalysis(
                "per-class metrics",
                functools.partial(mistakes.examine, classes.names),
                functools.partial(mistakes.sections, classes.names),
            ),
            card={"classes": classes.names, "multi_label": classes.multi_label},
            identity={"multi_label": classes.multi_label},
            numbered=classes.numbered,
            label_width=len(classes.names) if classes.multi_label else None,
            are_classes=True,
        )

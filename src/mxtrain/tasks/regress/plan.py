"""A regression's part of the training plan."""

import functools
import math

from mxtrain.data.dataset import Dataset
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metrics
from mxtrain.model.input import Normalization
from mxtrain.networks.symbols import output_kind
from mxtrain.settings.config import Config
from mxtrain.tasks.regress import RMSE, report
from mxtrain.tasks.regress.loss import RegressionLoss
from mxtrain.tasks.regress.targets import numbered_names, quantities_to_learn
from mxtrain.tasks.supervised.error_analysis import ErrorAnalysis
from mxtrain.tasks.supervised.outputs import OutputSpec
from mxtrain.tasks.supervised.plan import SupervisedPlanner
from mxtrain.training.context import JobContext
from mxtrain.training.plan import MainMetric

_LIKE_UNITS = 5


class RegressPlanner(SupervisedPlanner):
    selection_metric = RMSE
    main_metric = MainMetric(
        RMSE.name, "root", lambda batch, outputs: (outputs[0] - batch.targets["label"]) ** 2
    )

    def __init__(self, config: Config, job: JobContext) -> None:
        super().__init__(config, job)
        self.target_encoder = quantities_to_learn(config)

    def error_rate(self, entry: Metrics) -> float:
        return 1 - entry["validation_r2"]

    def output_spec(self, config: Config, data: Dataset) -> OutputSpec:
        moments, width = self.target_encoder.moments, self.target_encoder.width
        assert moments
        names = data.target_names
        if len(set(names)) != width:
            names = numbered_names(width, names[0] if len(set(names)) == 1 else "target")
        scaling = self._scaling(config, moments, names)
        loss = RegressionLoss(config.task, moments, scaling, self._job.options.metrics)
        return OutputSpec(
            names,
            "targets" if width > 1 else "target",
            loss,
            ErrorAnalysis(
                "predicted and actual values",
                functools.partial(report.examine, moments.std),
                functools.partial(report.sections, names),
            ),
            card={"targets": names, "target_scaling": scaling},
            identity={
                "target scaling": "standard"
                if set(scaling.std) != {1} or any(scaling.mean)
                else "none"
            },
            constants=loss.constants,
            label_width=width,
        )

    def _scaling(
        self, config: Config, moments: Normalization, names: tuple[str, ...]
    ) -> Normalization:
        saved, chosen = self._initial.saved, config.task.target_scaling
        if chosen == "standard" and (own := self._initial.own_loss):
            raise UserError(
                f"{own.name} receives the targets unscaled. Remove target_scaling, or set `loss` "
                "to a built-in loss."
            )
        card = saved.card if saved else None
        # If the user's last layer already predicts in the original units, keep it that way.
        is_theirs = self._initial.gives_own_units or (
            saved
            and not card
            and saved.symbol is not None
            and output_kind(saved.symbol) == "values"
        )
        if chosen == "none" or (is_theirs and not chosen):
            return Normalization((0.0,) * len(names), (1.0,) * len(names))
        mean, std = list(moments.mean), [each or 1.0 for each in moments.std]
        if card and card.target_scaling and not chosen:
            before = zip(
                card.targets, card.target_scaling.mean, card.target_scaling.std, strict=True
            )
            # Keep the scaling of a target that the model knows, unless its units have changed.
            for name, old_mean, old_std in (each for each in before if each[0] in names):
                at = names.index(name)
                spread = math.hypot(std[at], mean[at] - old_mean)
                if 1 / _LIKE_UNITS < spread / old_std < _LIKE_UNITS:
                    mean[at], std[at] = old_mean, old_std
        return Normalization(tuple(mean), tuple(std))

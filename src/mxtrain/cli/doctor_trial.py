"""One row of `mxtrain doctor --train`: python -m mxtrain.cli.doctor_trial FOLDER HYPERPARAMETERS.

The first trial in a folder leaves its result there, and the later ones are compared with it.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.api import fit
from mxtrain.training.callbacks import Callback, Progress

_BATCH, _BATCHES, _CLASSES, _SHAPE = 64, 256, 10, (3, 16, 16)
# Rounding errors grow from step to step, so weights are compared early.
_COMPARED_STEPS, _LEAST_STEPS, _TIMED_SECONDS = 3, 30, 2.0
_RECIPE = {
    **{"global_batch_size": _BATCH, "epochs": 1000, "checkpoint_epochs": 0, "report": False},
    "recipe": "plain",
    **{"learning_rate": 0.002, "lr_schedule": "constant", "dropout": 0, "torch_compile": False},
}


class _Probe(Callback):
    """Records how the first steps change the weights, and then times the rest."""

    def on_step_start(self, progress: Progress) -> None:
        if progress.step == 0:
            self._initial = _trained_values(progress)

    def on_step_end(self, progress: Progress) -> None:
        if progress.step == _COMPARED_STEPS:
            self.change = _trained_values(progress) - self._initial
            self._start = time.perf_counter()
        elif progress.step >= _LEAST_STEPS and time.perf_counter() > self._start + _TIMED_SECONDS:
            progress.weights()  # waits for the device
            images = (progress.step - _COMPARED_STEPS) * _BATCH
            self.speed = images / (time.perf_counter() - self._start)
            progress.stop()


def _trained_values(progress: Progress) -> NDArray[Any]:
    weights = sorted(progress.weights().items())
    return np.concatenate([array.ravel() for name, array in weights if "moving" not in name])


def _images(count: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    patterns = np.random.default_rng(0).uniform(60, 200, (_CLASSES, *_SHAPE))
    labels = np.arange(count) % _CLASSES
    noise = np.random.default_rng(seed).normal(0, 30, (count, *_SHAPE))
    return (patterns[labels] + noise).clip(0, 255).astype(np.uint8), labels


def main(folder: str, hyperparameters: str) -> None:
    probe = _Probe()
    result = fit(
        "cnn",
        _images(_BATCH * _BATCHES, 1),
        _images(200, 2),
        output=tempfile.mkdtemp(dir=folder),
        callbacks=[probe],
        **_RECIPE | json.loads(hyperparameters),
    )
    if not (file := Path(folder, "reference.npy")).exists():
        np.save(file, probe.change)
    reference = np.load(file)
    distance = float(np.linalg.norm(probe.change - reference) / np.linalg.norm(reference))
    accuracy = result.final["validation_accuracy"]
    print(json.dumps({"error": distance, "accuracy": accuracy, "speed": probe.speed}))


if __name__ == "__main__":
    main(*sys.argv[1:])

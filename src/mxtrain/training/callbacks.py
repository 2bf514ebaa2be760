"""Users' hooks into the loop."""

from collections.abc import Callable
from dataclasses import dataclass

from mxtrain.engines.protocol import Arrays
from mxtrain.job.metrics import Metrics


@dataclass(frozen=True)
class Progress:
    """The state of training, as a callback sees it. Callbacks run on every host."""

    epoch: int
    """The epoch, counted from 0."""
    step: int
    """The steps done so far."""
    steps: int
    """The steps planned."""
    learning_rate: float
    """The learning rate of the step that starts or has just ended."""
    metrics: Metrics
    """The epoch's metrics at its end. Before that, training means that lag by a few steps."""
    is_leader: bool
    weights: Callable[[], Arrays]
    """Waits for the device and copies the weights."""
    stop: Callable[[], None]
    """Ends the run on all hosts before the next step. The model is exported as usual."""
    stage: str = ""
    """The stage's name, if the job has several. Epochs and steps keep counting across them."""


class Callback:
    """Hooks into the training loop. Override any of these methods."""

    def on_step_start(self, progress: Progress) -> None:
        pass

    def on_step_end(self, progress: Progress) -> None:
        pass

    def on_epoch_end(self, progress: Progress) -> None:
        pass

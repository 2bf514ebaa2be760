"""The time that mixup adds to the thread that launches the steps. It needs no GPU."""

import contextlib
import time
from unittest import mock

import numpy as np

import mxtrain
from benchmarks.rounds import medians
from mxtrain.engines.torch.trainer import TorchTrainer
from mxtrain.runtime.mxnet_import import mx

BATCH, SHAPE, CLASSES, STEPS = 256, (3, 224, 224), 1000, 40


class ThreadClock(mxtrain.Callback):
    """The CPU time of the loop's own thread, so waiting for a batch does not count."""

    def __init__(self):
        self.ticks = []

    def on_step_end(self, progress):
        self.ticks.append(time.thread_time())


def mixup(bench):
    images = np.random.default_rng(0).integers(256, size=(4 * BATCH, *SHAPE), dtype=np.uint8)
    pooled = mx.sym.Pooling(mx.sym.var("data"), kernel=(1, 1), global_pool=True)
    network = mx.sym.FullyConnected(pooled, num_hidden=CLASSES)
    scores = [np.full((BATCH, CLASSES), 1 / CLASSES, np.float32)]

    def send_only(trainer, inputs, step):
        """The real transfer of all but the pixels, which cost the same with mixup and without."""
        for name in inputs.keys() - {"data"}:
            trainer._replicas[0].device.tensor(inputs[name])
        return lambda: scores

    def milliseconds(alpha):
        clock, output = ThreadClock(), bench.scratch / str(time.monotonic_ns())
        given = {"engine": "torch", "num_gpus": 0, "batch_size": BATCH, "epochs": STEPS // 4}
        given |= {"mixup_alpha": alpha, "checkpoint_epochs": 0, "report": False, "recipe": "plain"}
        data = (images, np.arange(len(images)) % CLASSES)
        mxtrain.fit(network, data, output=output, callbacks=[clock], **given)
        return 1000 * np.median(np.diff(clock.ticks))

    with (
        (bench.logs / "mixup.log").open("w") as log,
        contextlib.redirect_stdout(log),
        mock.patch.object(TorchTrainer, "step", send_only),
    ):
        took = medians({"on": lambda: milliseconds(0.2), "off": lambda: milliseconds(0)}, 5)
    added = took["on"] - took["off"]
    what = "The launching thread with mixup and without, 256 generated images of 224 pixels, ms"
    figures = (f"{took['on']:.2f}", f"{took['off']:.2f}")
    bench.check(what, *figures, added < 1, target="< +1", ratio=f"{added:+.2f}")

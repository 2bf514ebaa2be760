"""The work that every contender does: two epochs of SGD with momentum, the second one timed.

A baseline is a program. Its arguments are its name, the network and a folder with `data.npz`, or
with `photos/` and the same images in `photos.rec`. It prints its samples a second.
"""

import time
from typing import NamedTuple

CLASSES = 10
# The learning rate is so low that nothing is learnt: vanishing gradients would change CPU speed.
RATE, MOMENTUM, DECAY = 1e-6, 0.9, 1e-4
RESIZE = 128


class Work(NamedTuple):
    shape: tuple[int, int, int]
    batch: int
    steps: int

    @property
    def samples(self):
        return self.batch * self.steps

    @property
    def from_jpeg(self):
        """Whether it reads photos, which are scaled to RESIZE, randomly cropped and flipped."""
        return self.shape[0] == 3


WORK = {
    "mlp": Work((1, 28, 28), 128, 468),
    "cnn": Work((1, 28, 28), 128, 40),
    "resnet18_v1": Work((3, 112, 112), 32, 8),
}


def print_speed(work, epoch):
    epoch()
    start = time.perf_counter()
    epoch()
    print(work.samples / (time.perf_counter() - start))

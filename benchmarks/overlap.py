"""How much of the gradient exchange is hidden behind the backward pass.

Run `python -m benchmarks.overlap` in a Python that has PyTorch. Two ranks of the torch engine train
ResNet-18 over Gloo, with one thread each, at batch 16 and 112 pixels. Their steps alternate between
summing gradients by bucket, summing after the pass, and not summing. On loopback the exchange
competes for the same cores, so it is also timed with the sockets limited to 2 Gbit/s. Results are
medians of 7 rounds.
"""

import argparse
import contextlib
import itertools
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mxtrain
from benchmarks.rounds import print_header, print_row
from mxtrain.engines.torch.exchange import Exchange
from tests.support.jobs import local

BATCH, SHAPE, ROUNDS, WARM_UP = 16, (3, 112, 112), 7, 2
# Bytes a second, for each direction.
LINKS = {"a link of 2 Gbit/s": 250_000_000, "loopback": 2**31 - 1}
MODES = ("by bucket", "after", "none")
TURNS = [*itertools.product(LINKS, MODES)] * ROUNDS
SO_MAX_PACING_RATE = 47


def limit_sockets(rate):
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            borrowed = socket.socket(fileno=int(descriptor.name))
            try:
                borrowed.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, rate)
            finally:
                borrowed.detach()


class Turns(mxtrain.Callback):
    def __init__(self):
        self.seconds, self.mode, self._held = {}, MODES[0], []
        start, finish = Exchange.start_sum, Exchange.finish_sums

        def start_sum(exchange, tensor):
            if self.mode == "by bucket":
                start(exchange, tensor)
            elif self.mode == "after":
                self._held.append(tensor)

        def finish_sums(exchange):
            while self._held:
                start(exchange, self._held.pop(0))
            finish(exchange)

        Exchange.start_sum, Exchange.finish_sums = start_sum, finish_sums

    def on_step_start(self, progress):
        self._turn = TURNS[progress.step - WARM_UP]
        link, self.mode = self._turn
        limit_sockets(LINKS[link])
        self._start = time.perf_counter()

    def on_step_end(self, progress):
        if progress.step > WARM_UP:
            self.seconds.setdefault(self._turn, []).append(time.perf_counter() - self._start)

    def on_epoch_end(self, progress):
        for link in LINKS if progress.is_leader else ():
            ours, after, none = (1000 * np.median(self.seconds[link, mode]) for mode in MODES)
            what = f"A step over {link}, summed by bucket against after the pass, ms"
            print_row(what, f"{ours:.0f}", f"{after:.0f}", f"{ours / after:.2f}", "", None)
            what = f"Of that exchange's {after - none:.0f} ms, the share that is hidden"
            print_row(what, f"{(after - ours) / (after - none):.0%}", "", "", "", None)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.overlap", description=__doc__)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().rank:
        mxtrain.fit(callbacks=[Turns()])
        return
    count = 2 * BATCH * (len(TURNS) + WARM_UP)
    pixels = np.random.default_rng(0).integers(256, size=(count, *SHAPE), dtype=np.uint8)
    recipe = {
        "recipe": "plain",
        "engine": "torch",
        "num_gpus": 0,
        "network": "resnet18_v1",
        "batch_size": BATCH,
    }
    recipe |= {"epochs": 1, "learning_rate": 0, "report": False, "checkpoint_epochs": 0}
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), x=pixels, y=np.arange(count) % 10)
        program = ["--", sys.executable, "-m", "benchmarks.overlap", "--rank"]
        log = local(Path(folder, "job"), {"train": data}, hosts=2, extra=program, **recipe)
    print_header()
    print(*(line for line in log.splitlines() if line.startswith("| ")), sep="\n")


if __name__ == "__main__":
    main()

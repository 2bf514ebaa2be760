"""Runs real jobs, scores their models in stock MXNet, and records whether each check passed."""

import json
import subprocess
import sys
import time

from benchmarks.rounds import print_row

_FALLBACKS = ("torch.compile failed", "No CUDA graph")


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.logs, self.dry_run = options.logs, options.cpu
        self.failed = False

    def check(self, what, ours, theirs, met, target="passes", ratio=""):
        """A row that counts on any machine."""
        self.failed |= met is not None and not met
        print_row(what, ours, theirs, ratio, target, met)

    def row(self, what, ours, theirs, target, met, ratio=""):
        """A row with a target for an H100, which a dry run is not held to."""
        self.check(what, ours, theirs, None if self.dry_run else met, target, ratio)

    def job(self, name, channels, **hyperparameters):
        """`mxtrain local` lays out /opt/ml and runs `mxtrain train`. Gives seconds and metrics."""
        hyperparameters |= {"engine": "torch", "num_gpus": int(not self.dry_run)}
        hyperparameters |= dict(pair.split("=", 1) for pair in self.options.set)
        command = [sys.executable, "-m", "mxtrain", "local", "--output", self.scratch / "job"]
        command += [f"--channel={channel}={path}" for channel, path in channels.items()]
        command += [f"--set={key}={value}" for key, value in hyperparameters.items()]
        start, file = time.perf_counter(), self.logs / f"{name}.log"
        with file.open("w") as log:
            subprocess.run(command, stdout=log, stderr=subprocess.STDOUT, check=True)
        seconds = time.perf_counter() - start
        if any(sign in file.read_text() for sign in _FALLBACKS):
            self.check(f"{name}: tuning", f"fell back; see {file.name}", "", False)
        return seconds, json.loads((self.scratch / "job/output/data/metrics.json").read_text())

    def stock_classes(self, pixels):
        """The last job's predicted classes, from a plain MXNet Module on the CPU."""
        from local_test.score_with_stock_mxnet import predict

        return predict(self.scratch / "job/model", pixels).argmax(axis=1)

    def compare_accuracy(self, what, reported, stock):
        what = f"{what}: accuracy as reported, and in stock MXNet on the CPU"
        equal = abs(reported - stock) < 1e-9
        self.check(what, f"{reported:.4f}", f"{stock:.4f}", equal, target="equal")

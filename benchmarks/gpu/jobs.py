"""Runs real jobs, scores their models in stock MXNet, and keeps the verdicts."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.rounds import print_row

_SLOWER = "so training is slower"


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.logs, self.rehearsing = options.logs, options.cpu
        self.failed = False

    def row(self, what, ours, theirs, target, met, ratio=""):
        met = None if self.rehearsing else met
        self.failed |= met is not None and not met
        print_row(what, ours, theirs, ratio, target, met)

    def job(self, name, channels, **hyperparameters):
        """`mxtrain local` lays out /opt/ml and runs `mxtrain train`. Gives seconds and metrics."""
        hyperparameters |= {"engine": "torch", "num_gpus": int(not self.rehearsing)}
        hyperparameters |= dict(pair.split("=", 1) for pair in self.options.set)
        command = [sys.executable, "-m", "mxtrain", "local", "--output", self.scratch / "job"]
        command += [f"--channel={channel}={path}" for channel, path in channels.items()]
        command += [f"--set={key}={value}" for key, value in hyperparameters.items()]
        start, file = time.perf_counter(), self.logs / f"{name}.log"
        with file.open("w") as log:
            subprocess.run(command, stdout=log, stderr=subprocess.STDOUT, check=True)
        seconds = time.perf_counter() - start
        if _SLOWER in file.read_text():
            self.row(f"{name}: tuning", f"fell back; see {file.name}", "", "no fallback", False)
        return seconds, json.loads((self.scratch / "job/output/data/metrics.json").read_text())

    def stock_classes(self, pixels):
        np.save(file := self.scratch / "pixels.npy", pixels)
        program = Path(__file__).with_name("stock.py")
        command = [sys.executable, "-P", program, self.scratch / "job/model", file]
        return np.array(json.loads(subprocess.check_output(command).splitlines()[-1]))

    def compare_accuracy(self, what, reported, stock):
        equal = abs(reported - stock) < 1e-9
        what = f"{what}: accuracy as reported, and in stock MXNet on the CPU"
        self.row(what, f"{reported:.4f}", f"{stock:.4f}", "equal", equal)
        self.failed |= not equal

"""Checks whether training or serving single-input models is slower than at an earlier commit.

Run `python -m benchmarks.two_checkouts COMMIT` in a git checkout. It needs wrk. Both versions train
an MLP and a CNN on generated images, timed as whole jobs, and serve the two models of
benchmarks.serving. Results are medians of 5 alternating rounds by default. The ratios are noisy on
shared cores, so run it several times.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.rounds import medians, print_header, print_row
from benchmarks.serving.__main__ import MODELS, measure
from tests.support.data import make_blobs

ROOT = Path(__file__).parents[1]
MXTRAIN = [sys.executable, "-m", "mxtrain"]
JOBS = {
    "MLP": ((1, 28, 28), ["--network=mlp", "--epochs=60"]),
    "CNN with crops and flips": (
        (3, 32, 32),
        ["--network=cnn", "--epochs=3", "--random-crop", "--random-flip"],
    ),
}
NOISE = 0.05


def seconds_to_train(source, data, flags):
    with tempfile.TemporaryDirectory() as output:
        command = [*MXTRAIN, "local", data, "--recipe=plain", "--output", output, *flags]
        began = time.monotonic()
        variables = os.environ | {"PYTHONPATH": str(source)}
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return time.monotonic() - began


def row(what, now, before, *, is_rate=False):
    speed = now / before if is_rate else before / now
    print_row(what, f"{now:.4g}", f"{before:.4g}", f"{speed:.2f}", "as fast", speed >= 1 - NOISE)


def compare(scratch, options):
    archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
    sources = ROOT / "src", scratch / "src"
    for source in sources:
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)

    def both(function):
        return medians(
            {s: functools.partial(function, s) for s in sources}, options.rounds
        ).values()

    for name, (shape, flags) in JOBS.items():
        x, y = make_blobs(5000, classes=10, shape=shape)
        sets = {"x_train": x[1000:], "y_train": y[1000:], "x_test": x[:1000], "y_test": y[:1000]}
        np.savez(data := scratch / "blobs.npz", **sets)
        row(
            f"{name}: seconds for a job",
            *both(functools.partial(seconds_to_train, data=data, flags=flags)),
        )
    for name, make in MODELS.items():
        work = make(scratch / f"served {name}")
        now, before = both(
            lambda source, work=work: measure(
                [*MXTRAIN, "serve", work.plain], {"PYTHONPATH": source}, work, options
            )
        )
        row(f"{name}: requests/s at 16 clients", now[0], before[0], is_rate=True)
        row(f"{name}: p50 at 1 client, ms", now[1], before[1])
        row(f"{name}: seconds to the first prediction", now[3], before[3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.two_checkouts", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="for each measurement of a server")
    parser.set_defaults(warm_up=1)
    print_header()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), parser.parse_args())

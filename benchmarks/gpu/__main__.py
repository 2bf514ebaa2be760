"""Runs every GPU check and benchmark of the torch engine and of `mx.gpu()`, and prints one table.

Run `python -m benchmarks.gpu [FASHION_MNIST [MNIST_10K]]` after `scripts/setup test,torch`. Each
part runs in a separate process for at most 8 minutes, even if another part has failed. The exit
status is 1 if a part fails or misses a target.
"""

import argparse
import contextlib
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu.jobs import Bench
from benchmarks.rounds import print_header, print_row
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.gpus import survey_gpus

PART_SECONDS = 480
# Each part is the function of that name in this module. The quickest checks come first.
PARTS = {
    "doctor": "checks",
    "photos": "resnet",
    "scripts": "checks",
    "script_resnet": "resnet",
    "default_photos": "features",
    "serving": "endpoint",
    "translations": "checks",
    "models": "checks",
    "conformance": "checks",
    "numerics": "checks",
    "tuning": "checks",
    "ranks": "checks",
    "jobs": "checks",
    "resnet": "resnet",
    "fashion": "digits",
    "dec": "digits",
    "mixup": "mixup",
}


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    made_up = "(default: generated images)"
    parser.add_argument("fashion", type=Path, nargs="?", help=f"Fashion-MNIST's folder {made_up}")
    parser.add_argument("mnist", type=Path, nargs="?", help=f"MNIST's t10k files alone {made_up}")
    parser.add_argument("--mnist", type=Path, dest="mnist_alone", help="the same, by name")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a hyperparameter for every job",
    )
    parser.add_argument("--logs", type=Path, help="where the logs go (default: a new folder)")
    parser.add_argument("--cpu", action="store_true", help="a small dry run, with no targets")
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.mnist = options.mnist or options.mnist_alone
    options.gpus = () if options.cpu else survey_gpus().gpus
    if not options.gpus and not options.cpu:
        parser.error("there is no GPU here; --cpu makes a dry run without one")
    for folder in filter(None, (options.fashion, options.mnist)):
        if not (folder / "t10k-images-idx3-ubyte.gz").exists():
            parser.error(f"{folder} has no t10k-images-idx3-ubyte.gz")
    return options


def run_here(options):
    name, scratch = options.part
    bench = Bench(options, Path(scratch))
    getattr(importlib.import_module(f"benchmarks.gpu.{PARTS[name]}"), name)(bench)
    return bench.failed


def run_apart(name, logs):
    """Runs a part in a separate process, and returns whether it passed."""
    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        (logs / f"{name}.err").open("w") as errors,
    ):
        command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--logs", logs]
        process = subprocess.Popen(
            [*command, "--part", name, scratch], stderr=errors, start_new_session=True
        )
        try:
            ending = "failed; see the logs" if process.wait(PART_SECONDS) else "finished"
        except subprocess.TimeoutExpired:
            ending = "stopped at the limit"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a job's processes die with their parent
            process.wait()
    took = f"{time.monotonic() - start:.0f} s"
    print_row(
        f"Part `{name}`: {ending}", took, "", "", f"≤ {PART_SECONDS} s", not process.returncode
    )
    return not process.returncode


def main():
    options = parse_arguments()
    if options.part:
        return run_here(options)
    logs = options.logs or Path(tempfile.mkdtemp(prefix="mxtrain-gpu-"))
    logs.mkdir(parents=True, exist_ok=True)
    where = "; ".join(map(str, options.gpus)) or "A dry run with no GPU, whose speeds mean nothing"
    print(f"{where}. {usable_cpus()} CPUs. Logs: {logs}\n")
    print_header()
    passed = [run_apart(name, logs) for name in options.only]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())

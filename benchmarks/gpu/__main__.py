"""Every check and benchmark of the torch engine on a GPU, as one table."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu import digits, resnet
from benchmarks.gpu.jobs import Bench
from benchmarks.rounds import print_header, print_row
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.gpus import survey_gpus


def checks(bench):
    """The conformance suite, with real CUDA graphs, compilation and, given two GPUs, NCCL."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "torch", "tests/engines/both"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(str(gpu.index) for gpu in gpus)
    done = subprocess.run(
        command + ["-k", "replayed"] * bench.rehearsing,
        env={**os.environ, "MXTRAIN_TEST_GPUS": "" if bench.rehearsing else visible},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    (bench.logs / "checks.log").write_text(done.stdout)
    bench.row("Checks", done.stdout.splitlines()[-1], "", "all pass", done.returncode == 0)
    bench.failed |= done.returncode != 0


PARTS = {"checks": checks, "resnet": resnet.run, "fashion": digits.fashion, "dec": digits.dec}

parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
parser.add_argument("fashion", type=Path, help="the folder of Fashion-MNIST's four IDX files")
parser.add_argument("mnist", type=Path, help="a folder with MNIST's two t10k IDX files alone")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for each job")
parser.add_argument("--logs", type=Path, help="where the jobs' logs go (default: a new folder)")
parser.add_argument("--cpu", action="store_true", help="a tiny rehearsal; its figures mean nothing")
options = parser.parse_args()
gpus = survey_gpus().gpus
if not gpus and not options.cpu:
    parser.error("there is no GPU here; --cpu rehearses without one")
for folder in (options.fashion, options.mnist):
    if not (folder / digits.TEST_IMAGES).exists():
        parser.error(f"{folder} has no {digits.TEST_IMAGES}")
options.logs = options.logs or Path(tempfile.mkdtemp(prefix="mxtrain-gpu-"))
options.logs.mkdir(parents=True, exist_ok=True)

print(f"{'Rehearsal' if options.cpu else gpus[0]}, {usable_cpus()} CPUs. Logs: {options.logs}\n")
print_header()
failed = False
for part in options.only:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        try:
            PARTS[part](bench)
        except subprocess.CalledProcessError as error:  # the other parts may still run
            print_row(part, f"exited with {error.returncode}; see the logs", "", "", "", False)
            bench.failed = True
        failed |= bench.failed
sys.exit(failed)

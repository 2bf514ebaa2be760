"""Runs MXNet's own tests on PyTorch-backed GPUs, and compares with stock MXNet on the CPU.

Run `python -m benchmarks.mxnet_suite CHECKOUT RESULTS` in a Python that has PyTorch. With
MXTRAIN_SIMULATED_GPUS=2, the CPU stands in for the GPUs. Only the tests that stock MXNet passes are
counted. Results that are already in RESULTS are reused.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FILES = "autograd ndarray gluon loss optimizer module executor gluon_rnn gluon_trainer operator"
TARGET = 0.98
# The tests are seeded, and those that would download a model fail at once on both sides.
VARIABLES = {"MXNET_MODULE_SEED": "1", "MXNET_TEST_SEED": "1", "MXNET_GLUON_REPO": "file:///none/"}


def results_of(options, name, *arguments):
    if not (results := options.results.absolute() / f"{name}.jsonl").exists():
        folder = options.source.absolute() / "tests/python/unittest"
        command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "--rootdir", folder]
        command += ["-p", "benchmarks.mxnet_suite.plugin", "--results", results, *arguments]
        command += ["-n", "auto", "--max-worker-restart", "30", "--tb=no", "-W", "ignore"]
        command += [folder / f"test_{file}.py" for file in options.files]
        variables = os.environ | VARIABLES | {"PYTHONPATH": str(Path(__file__).parents[2])}
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(command, cwd=scratch, env=variables, stdout=sys.stderr)
    return {each["test"]: each for each in map(json.loads, results.read_text().splitlines())}


parser = argparse.ArgumentParser("python -m benchmarks.mxnet_suite", description=__doc__)
parser.add_argument("source", type=Path, help="a checkout of apache/mxnet at 1.9.1")
parser.add_argument("results", type=Path, help="a folder for the results")
parser.add_argument("--files", nargs="+", default=FILES.split())
options = parser.parse_args()
options.results.mkdir(parents=True, exist_ok=True)
stock, ours = results_of(options, "stock"), results_of(options, "gpu", "--on-gpu")
crashed = {"error": "its process ended", "fallbacks": {}, "translated": 0}
counted = {name: ours.get(name, crashed) for name, each in stock.items() if not each["error"]}
misses = {name: each["error"] for name, each in counted.items() if each["error"]}
share = 1 - len(misses) / len(counted)
print(f"{len(counted) - len(misses)} of {len(counted)} pass: {share:.1%}, target {TARGET:.0%}.")
print(*(f"- {name}: {error}" for name, error in misses.items()), sep="\n")
fallbacks = sum(
    map(collections.Counter, (x["fallbacks"] for x in counted.values())), collections.Counter()
)
calls = fallbacks.total() + sum(each["translated"] for each in counted.values())
most = ", ".join(f"{name} ({count:,})" for name, count in fallbacks.most_common(8))
print(f"{fallbacks.total() / calls:.1%} of {calls:,} calls fell back, mostly {most}.")
sys.exit(share < TARGET)

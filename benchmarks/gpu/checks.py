"""The tests that need PyTorch, with real CUDA graphs, compilation and, given two GPUs, NCCL."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS, SCRIPT_TESTS = ROOT / "tests/engines/both", ROOT / "tests/gpu"
CONFORMANCE = ["test_operators.py", "test_networks.py", "test_optimizers.py"]
NUMERICS = ["test_meta_device.py", "test_subnormals.py", "test_device_dataset.py"]
RANKS = ["test_ranks.py", "test_hosts.py", "test_buckets.py"]
TUNING = ["test_tuning.py", "test_failed_capture.py"]


def doctor(bench):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if bench.dry_run else {}
    code, _ = _logged(bench, "doctor", ["mxtrain", "doctor", "--train"], os.environ | hidden)
    bench.check("`mxtrain doctor --train`, on generated images", "see doctor.log", "", code == 0)


def conformance(bench):
    _pytest(bench, "conformance", CONFORMANCE)


def tuning(bench):
    _pytest(bench, "tuning", TUNING)


def numerics(bench):
    _pytest(bench, "numerics", NUMERICS)


def ranks(bench):
    _pytest(bench, "ranks", RANKS)


def jobs(bench):
    """Runs all the remaining test files, so that no new file is left out."""
    names = {file.name for file in TESTS.glob("test_*.py")}
    _pytest(bench, "jobs", sorted(names - {*CONFORMANCE, *NUMERICS, *TUNING, *RANKS}))


def translations(bench):
    _pytest(bench, "translations", ["test_translations.py"], SCRIPT_TESTS)


def models(bench):
    _pytest(bench, "models", ["test_models.py"], SCRIPT_TESTS)


def scripts(bench):
    names = {file.name for file in SCRIPT_TESTS.glob("test_*.py")}
    others = names - {"test_translations.py", "test_models.py"}
    _pytest(bench, "scripts", sorted(others), SCRIPT_TESTS)


def _pytest(bench, name, files, folder=TESTS):
    indices = ",".join(str(gpu.index) for gpu in bench.options.gpus)
    gpus = indices and (os.environ.get("CUDA_VISIBLE_DEVICES") or indices)
    arguments = ["pytest", "-q", "--tb=short", "-m", "torch", *(folder / file for file in files)]
    code, log = _logged(bench, name, arguments, os.environ | {"MXTRAIN_TEST_GPUS": gpus})
    bench.check(f"Tests of {name}, on generated data", log.splitlines()[-1], "", code == 0)


def _logged(bench, name, arguments, variables):
    with (file := bench.logs / f"{name}.log").open("w") as log:
        command = [sys.executable, "-m", *arguments]
        code = subprocess.call(command, cwd=ROOT, env=variables, stdout=log, stderr=log)
    return code, file.read_text(errors="replace")

"""`mxtrain doctor`: what a job would find on this machine, and whether it can train here."""

import argparse
import contextlib
import json
import platform
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import JobError
from mxtrain.job.logs import start_logging
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.engine_choice import choose_engine
from mxtrain.runtime.gpus import GpuSurvey, survey_gpus
from mxtrain.settings.cluster import ClusterSettings

_LIBRARIES = (
    *("mxtrain", "mxnet", "mxnet-cu112", "torch", "numpy", "opencv-python-headless"),
    *("pydantic", "boto3", "sagemaker-training"),
)
_COLUMNS = ("Engine", "Device", "Precision", "Error vs CPU", "Limit", "Accuracy", "Images/s", "")
# A broken device gives 1 or more. float32 gets float16's limit, as GPUs convolve in TensorFloat-32.
_ERROR_LIMITS = {"float32": 0.15, "float16": 0.15, "bfloat16": 0.4}
_LEAST_ACCURACY = 0.9
_TRIAL_TIMEOUT = 300


def run(options: argparse.Namespace) -> int:
    survey = survey_gpus()
    print(f"CPUs: {usable_cpus()}")
    print(f"GPUs: {survey.problem or '; '.join(map(str, survey.gpus)) or 'none'}")
    if survey.driver:
        print(f"NVIDIA: {survey.driver}")
    print(f"Python: {platform.python_version()}")
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            print(f"{library}: {metadata.version(library)}", flush=True)
    start_logging("doctor")
    try:
        from mxtrain.engines import open_engine

        open_engine(ClusterSettings(), SingleHost())
    except JobError as error:
        print(f"No engine can run: {error}")
        return 1
    return _train(survey) if options.train else 0


def _train(survey: GpuSurvey) -> int:
    """Trains the same network in each way that this machine allows, and prints a table."""
    device = f"{len(survey.gpus)} x {survey.gpus[0].name}" if survey.gpus else "CPU"
    print("\nTraining a small convolutional network on generated images.")
    if not survey.gpus:
        print("There is no GPU, so only the CPU is checked.")
    print(f"\n| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|", flush=True)
    problems = []
    with tempfile.TemporaryDirectory(prefix="mxtrain-doctor-") as folder:
        # BatchNorm sees one device's rows, so the CPU must split each batch as the GPUs do.
        on_cpu = {"engine": "mxnet", "num_gpus": 0, "cpu_contexts": len(survey.gpus) or 1}
        for where, given in [("CPU", on_cpu), *((device, each) for each in _trials(survey))]:
            precision = str(given.get("precision_dtype", "float32"))
            cells = [str(given["engine"]), where, precision]
            try:
                found = _run_trial(Path(folder), given)
                distance, accuracy, limit = (
                    found["error"],
                    found["accuracy"],
                    _ERROR_LIMITS[precision],
                )
                figures = [
                    f"{distance:.1e}",
                    f"{limit}",
                    f"{accuracy:.2f}",
                    f"{found['speed']:,.0f}",
                ]
                problem = (
                    "" if distance <= limit and accuracy >= _LEAST_ACCURACY else "wrong results"
                )
            except JobError as error:
                figures, problem = [""] * 4, str(error)
            print(
                f"| {' | '.join([*cells, *figures, 'FAILED' if problem else 'ok'])} |", flush=True
            )
            if problem:
                problems.append(f"{', '.join(cells)}: {problem}")
                if given is on_cpu:  # there is nothing to compare with
                    break
    print("", *problems or ["All agree with the first row."], sep="\n")
    return int(bool(problems))


def _trials(survey: GpuSurvey) -> list[dict[str, Any]]:
    """The hyperparameters for each engine that can drive the devices, in each of its precisions."""
    trials = []
    for engine, precisions in (
        ("mxnet", ["float32", "float16"] if survey.gpus else []),
        ("torch", ["float32", *["float16"] * bool(survey.gpus), "bfloat16"]),
    ):
        with contextlib.suppress(JobError):
            choose_engine(ClusterSettings.model_validate({"engine": engine}), survey)
            trials += [
                {"engine": engine, "precision_dtype": precision}
                for precision in precisions
                if precision != "bfloat16" or all(gpu.has_bfloat16 for gpu in survey.gpus)
            ]
    return trials


def _run_trial(folder: Path, given: dict[str, Any]) -> dict[str, float]:
    """Run one trial in a separate process, because a failing GPU may crash it."""
    command = [sys.executable, "-P", "-m", "mxtrain.cli.doctor_trial", folder, json.dumps(given)]
    try:
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise JobError(f"it did not finish in {_TRIAL_TIMEOUT} s") from None
    if done.returncode:
        last_lines = "\n".join(done.stderr.strip().splitlines()[-5:])
        raise JobError(f"it exited with code {done.returncode}\n{last_lines}")
    return json.loads(done.stdout.splitlines()[-1])

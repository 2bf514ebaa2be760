"""Times whole jobs on photos at 112 pixels, in mxtrain and in PyTorch.

Run `python -m benchmarks.photos DATA --torch-python PYTHON --frozen-only --rounds 5`. DATA has
class folders under train/ and validation/. The manual uses Alexey Grigorev's clothing-dataset-small
(CC0), shrunk to a short side of 128 pixels. PYTHON needs PyTorch, transformers and scikit-learn,
and timm for the ResNet-18 job.

mxtrain runs with `image_shape=112` and no other setting. PyTorch fits scikit-learn's logistic
regression on a frozen DINOv2-small, and writes no checkpoint or report. Without `--frozen-only`,
both also fine-tune a ResNet-18.

Each time runs from the program's start to its exit, with the weights downloaded beforehand. The
table also gives the final validation accuracy, and when 0.85 was first logged. Results are medians
of alternating rounds.
"""

import argparse
import functools
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.rounds import medians

GOAL = 0.85
RELEASED_RECIPE = (
    *("use_pretrained_model=true", "resize=112", "random_flip=true", "epochs=5", "batch_size=32"),
    *("optimizer=adamw", "learning_rate=0.003", "head_lr_mult=3", "warmup_epochs=0.5"),
    "label_smoothing=0.1",
)


def timed(command, env=None):
    """The job's seconds, its last accuracy, and the seconds until it first logged the goal."""
    started, accuracy, reached, lines = time.monotonic(), math.nan, math.inf, []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | (env or {}), **pipes) as job:
        for line in job.stdout:
            lines.append(line)
            if found := re.search(r"Validation-accuracy=([\d.]+)", line):
                accuracy = float(found[1])
                reached = min(reached, time.monotonic() - started if accuracy >= GOAL else math.inf)
    if job.returncode:
        sys.exit("".join(lines))
    return time.monotonic() - started, accuracy, reached


def with_mxtrain(data, settings=(), source=None):
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "mxtrain", "local", "--output", output]
        command += [f"--channel={name}={data / name}" for name in ("train", "validation")]
        command += [f"--set={each}" for each in ("image_shape=112", "log_interval=50", *settings)]
        return timed(command, source and {"PYTHONPATH": str(source / "src")})


def with_torch(options, job):
    with tempfile.TemporaryDirectory() as output:
        command = [options.torch_python, "-m", "benchmarks.baselines.photos_with_torch", job]
        return timed([*command, options.data, output, str(options.torch_epochs)])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.photos", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and validation/")
    parser.add_argument("--released", type=Path, help="a checkout of release 0.1.0")
    parser.add_argument(
        "--torch-python",
        default=sys.executable,
        help="a Python with timm, transformers and scikit-learn",
    )
    parser.add_argument("--torch-epochs", type=int, default=4)
    parser.add_argument("--frozen-only", action="store_true", help="leave out the ResNet-18 jobs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for repository in ("timm/resnet18.a1_in1k", "facebook/dinov2-small"):
        snapshot_download(repository, allow_patterns=["config.json", "model.safetensors"])
    contenders = {
        "mxtrain, `recipe=auto`": functools.partial(with_mxtrain, options.data),
        "mxtrain, the ResNet-18 recipe of release 0.1.0": functools.partial(
            with_mxtrain, options.data, RELEASED_RECIPE, options.released
        ),
        f"PyTorch and timm, ResNet-18 for {options.torch_epochs} epochs": functools.partial(
            with_torch, options, "resnet"
        ),
        "PyTorch and transformers, DINOv2-small": functools.partial(with_torch, options, "dinov2"),
    }
    if options.frozen_only:
        contenders = {name: job for name, job in contenders.items() if "ResNet" not in name}
    figures = medians(contenders, options.rounds)
    ours = next(iter(figures.values()))[0]
    print(f"| Job | Seconds | Accuracy | {GOAL} first logged | `auto`'s share |\n{'|---' * 5}|")
    for name, (seconds, accuracy, reached) in figures.items():
        when = f"{reached:.0f} s" if math.isfinite(reached) else "never"
        print(f"| {name} | {seconds:.1f} | {accuracy:.3f} | {when} | {ours / seconds:.2f} |")


if __name__ == "__main__":
    main()

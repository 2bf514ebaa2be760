"""Training throughput of a real `mxtrain local` job, against other ways to do the same training.

Run `python -m benchmarks FASHION_MNIST --torch-python PYTHON --only mlp cnn resnet18_v1`, where
PYTHON has PyTorch. `mlp` (784-128-64-10) and `cnn` train on Fashion-MNIST at batch 128.
`resnet18_v1` trains on generated JPEGs, cropped to 112 pixels, at batch 32. Every contender runs
two epochs of SGD with momentum, and the second is timed. Results are samples a second, as the
median of 5 alternating rounds by default.

mxtrain's time includes shuffling, scaling, metrics and logging, but not validation or checkpoints.
The bare step is an executor on one resident batch, with a fused update. Gluon is hybridized, and
its DataLoader transforms each sample, with a worker for each core. `Module.fit` and PyTorch's
DataLoader get arrays that are scaled beforehand. For the MLP, Gluon also runs on those prescaled
arrays, which is the comparison on equal inputs.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.baselines.work import CLASSES, RATE, RESIZE, WORK
from benchmarks.feed import made_photo, write_records
from benchmarks.rounds import medians, print_row
from mxtrain.data.formats.idx import read_idx
from tests.support.jobs import local, metrics_of

TITLES = {
    "bare": "the bare step",
    "gluon": "Gluon",
    "gluon_prescaled": "Gluon on prescaled arrays",
    "module": "`Module.fit`",
    "torch": "PyTorch",
}
_AHEAD = {"bare": 0.95, "gluon": 1, "module": 1, "torch": 1}
TARGETS = {
    "mlp": {"bare": 0.9, "gluon": 5, "gluon_prescaled": None, "module": 1.4, "torch": 2},
    "cnn": _AHEAD,
    "resnet18_v1": _AHEAD,
}


def compare(network, options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        contenders = {
            "ours": functools.partial(_ours, network, _write_data(network, folder, options))
        }
        for name in TARGETS[network]:
            python, program = (
                (options.torch_python, "with_torch")
                if name == "torch"
                else (sys.executable, "with_mxnet")
            )
            command = [python, "-m", f"benchmarks.baselines.{program}", name, network, folder]
            contenders[name] = functools.partial(_baseline, command)
        speeds = medians(contenders, options.rounds)
    for name, target in TARGETS[network].items():
        ratio = speeds["ours"] / speeds[name]
        print_row(
            f"`{network}` against {TITLES[name]}, samples/s",
            *(f"{speed:,.{int(speed < 1000)}f}" for speed in (speeds["ours"], speeds[name])),
            f"{ratio:.2f}",
            *((f"≥ {target}", ratio >= target) if target else ("", None)),
        )


def _write_data(network, folder, options):
    work = WORK[network]
    if not work.from_jpeg:
        x, y = (
            read_idx(options.data / f"train-{part}-ubyte.gz")[: work.samples]
            for part in ("images-idx3", "labels-idx1")
        )
        np.savez(folder / "data.npz", x=x[:, None], y=y)
        return folder / "data.npz"
    photos = list(map(made_photo, range(work.samples)))
    write_records(folder / "photos.rec", photos, work.samples)
    for number, photo in enumerate(photos):
        (home := folder / "photos" / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        (home / f"{number}.jpg").write_bytes(photo)
    return folder / "photos"


def _ours(network, data):
    work = WORK[network]
    given = {
        "recipe": "plain",
        "network": network,
        "epochs": 2,
        "batch_size": work.batch,
        "learning_rate": RATE,
    }
    if work.from_jpeg:
        given |= {"image_shape": work.shape[1], "resize": RESIZE, "augmentation_type": "crop"}
    with tempfile.TemporaryDirectory() as output:
        local(output, {"train": data}, **given)
        return work.samples / metrics_of(output)["history"][1]["seconds"]


def _baseline(command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])

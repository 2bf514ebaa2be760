"""Real jobs from JPEG RecordIO: a small one, and ResNet-50 against plain PyTorch loops."""

import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.feed import made_photo, write_records
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings

NETWORK, CLASSES = "resnet50_v1b", 1000
# The batch, the crop's side, the steps of an epoch, and the count of distinct photos.
FULL, TINY = (256, 224, 200, 100), (4, 56, 2, 10)
SCRIPT = Path(__file__).parent / "script/train.py"
# All that a job adds for `mx.gpu()`. A job itself needs sagemaker-training, which has no wheel.
RUN_SCRIPT = f"""
import mxtrain, runpy
mxtrain.enable_gpus()
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""


def photos(bench):
    """The main job, small enough to run whole on a CPU too: bfloat16, mixup and compilation."""
    recipe = {"network": "cnn", "batch_size": 20, "epochs": 4, "learning_rate": 0.01}
    _, accuracy = _job(bench, "photos", 28, 20, 400, torch_compile=True, **recipe)
    what = "A compiled cnn from generated JPEG RecordIO, in bfloat16 with mixup: accuracy"
    bench.check(what, f"{accuracy:.2f}", "", accuracy >= 0.8, target="≥ 0.8")


def _job(bench, name, side, distinct, count, **recipe):
    """Trains on `count` records of a few photos. Returns the history and the accuracy on them."""
    resize, jpegs = side * 8 // 7, [made_photo(seed) for seed in range(distinct)]
    (train := bench.scratch / "train").mkdir()
    write_records(train / "train.rec", jpegs, count)
    # Already of the size that the job scales to, so that only a crop is left to do here.
    squares = np.stack([_square(jpeg, resize) for jpeg in jpegs]).transpose(0, 3, 1, 2)
    labels = np.arange(distinct) % 10
    np.savez(validation := bench.scratch / "validation.npz", x=squares, y=labels)
    _, metrics = bench.job(
        name,
        {"train": train, "validation": validation},
        **{"image_shape": f"3,{side},{side}", "resize": resize, "checkpoint_epochs": 0},
        **{"random_crop": True, "random_flip": True, "mixup_alpha": 0.2},
        **{"precision_dtype": "bfloat16", "recipe": "plain", **recipe},
    )
    crop = slice((resize - side) // 2, (resize + side) // 2)
    stock = (bench.stock_classes(squares[:, :, crop, crop]) == labels).mean()
    bench.compare_accuracy(recipe["network"], metrics["final"]["validation_accuracy"], stock)
    return metrics["history"], stock


def resnet(bench):
    batch, side, steps, distinct = TINY if bench.dry_run else FULL
    recipe = {"network": NETWORK, "num_classes": CLASSES, "batch_size": batch}
    recipe |= {"epochs": 2 if bench.dry_run else 4, "learning_rate": 0.01, "warmup_epochs": 1}
    recipe |= {"torch_compile": not bench.dry_run}
    history, _ = _job(bench, "resnet", side, distinct, batch * steps, **recipe)
    # The first epoch includes the compilation.
    ours = statistics.median(each["samples"] / each["seconds"] for each in history[1:])
    what = "ResNet-50 from generated JPEG RecordIO, images/s"
    bench.row(what, f"{ours:,.0f}", "", "≥ 5,000", ours >= 5000)

    compiler = "eager" if bench.dry_run else "inductor"
    for name, backend, least in (("an eager", "none", 1.25), ("a compiled", compiler, None)):
        theirs = _plain_speed(bench, batch, side, steps // 2, backend, "bfloat16")
        bench.row(
            f"ResNet-50 against {name} PyTorch loop on a resident batch, images/s",
            *(f"{ours:,.0f}", f"{theirs:,.0f}", f"≥ {least}" if least else ""),
            met=ours >= least * theirs if least else None,
            ratio=f"{ours / theirs:.2f}",
        )


def script_resnet(bench):
    """A user's Gluon script on `mx.gpu()`."""
    batch, side, steps, distinct = TINY if bench.dry_run else FULL
    steps = max(steps // 2, 3)  # the third step is the first replay
    write_records(bench.scratch / "train.rec", [*map(made_photo, range(distinct))], batch * steps)
    theirs = _plain_speed(bench, batch, side, steps, "none", "float16")
    # On a CPU, compiling would take longer than a part may. The tests compile a small network.
    for compiles, least in ((False, 1.0), (True, 1.25))[: 1 if bench.dry_run else 2]:
        decoded, repeated = _script_speeds(bench, batch, side, steps, compiles)
        what = f"A Gluon script's ResNet-50 in float16{', compiled' * compiles}"
        bench.row(f"{what}, from JPEG RecordIO, images/s", f"{decoded:,.0f}", "", "", None)
        bench.row(
            f"{what}, on one batch, against an eager PyTorch loop, images/s",
            *(f"{repeated:,.0f}", f"{theirs:,.0f}", f"≥ {least}"),
            met=repeated >= least * theirs,
            ratio=f"{repeated / theirs:.2f}",
        )
    model = mx.gluon.SymbolBlock.imports(
        str(bench.scratch / "model-symbol.json"), "data", str(bench.scratch / "model-0000.params")
    )
    is_finite = all(np.isfinite(x.data().asnumpy()).all() for x in model.collect_params().values())
    bench.check("Stock MXNet loads the script's model, whose weights are finite", "", "", is_finite)


def _script_speeds(bench, batch, side, steps, compiles):
    file = bench.logs / f"script-{'compiled' if compiles else 'eager'}.log"
    variables = dict.fromkeys(("SM_CHANNEL_TRAIN", "SM_MODEL_DIR"), str(bench.scratch))
    variables |= {"MXTRAIN_TORCH_COMPILE": str(int(compiles))}
    variables |= {"MXTRAIN_SIMULATED_GPUS": "1"} if bench.dry_run else {}
    command = [sys.executable, "-c", RUN_SCRIPT]
    command += [f"--batch_size={batch}", f"--side={side}", f"--repeats={steps}"]
    with file.open("w") as log:
        subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log, check=True)
    lines = file.read_text().splitlines()
    if any("on the CPU" in line or "compile failed" in line for line in lines):
        bench.check("The script", f"fell back; see {file.name}", "", False)
    return [json.loads(line[6:])["speed"] for line in lines if line.startswith("Epoch {")][1:]


def _square(photo, side):
    pixels = cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)[:, :, ::-1]
    margin = (pixels.shape[1] - len(pixels)) // 2
    return cv2.resize(pixels[:, margin:-margin], (side, side), interpolation=cv2.INTER_AREA)


def _plain_speed(bench, batch, side, steps, backend, dtype):
    arguments = ["cpu" if bench.dry_run else "cuda", batch, side, steps, backend, dtype]
    command = [sys.executable, "-m", "benchmarks.gpu.plain_loop", *map(str, arguments)]
    with (bench.logs / f"plain-{backend}-{dtype}.log").open("w") as log:
        weights, speed = subprocess.check_output(command, stderr=log).split()[-2:]
    shapes, _ = built_in(NETWORK, CLASSES, (3, side, side), NetworkSettings()).shapes(
        (3, side, side)
    )
    ours = sum(math.prod(shape) for name, shape in shapes.items() if "moving" not in name)
    assert int(weights) == ours, "the two networks differ"
    return float(speed)

"""Clustering's speed against bare MXNet steps, and its memory against the number of samples.

Run `python -m benchmarks FASHION_MNIST --only dec`. Real `dec` jobs with `recipe=plain` cluster the
10,000 test images, with the default augmentation and with `augment=false`. Their autoencoder and
refinement stages are each compared with a bare executor that runs Adam on one resident batch of
256. Refreshing the targets is not timed. Results are samples a second, as the median of 5
alternating rounds by default.

Peak memory is measured once each on 100,000, 200,000 and 400,000 random rows of 32 features, and
reported as bytes per added sample, to show whether it grows linearly.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.rounds import medians, print_row
from mxtrain.data.formats.idx import read_idx
from mxtrain.networks.autoencoder import Autoencoder
from mxtrain.runtime.mxnet_import import mx
from tests.support.jobs import local, metrics_of

BATCH, CLUSTERS, STEPS = 256, 10, {"autoencoder": 120, "refinement": 160}
DEC = {"algorithm": "dec", "num_clusters": CLUSTERS, "tolerance": 0, "kmeans_restarts": 1}
DEC |= {"recipe": "plain"}
SAMPLE_COUNTS = (100_000, 200_000, 400_000)
PEAK_MEMORY = """
import resource, sys, tempfile
import numpy as np, mxtrain

rows = np.random.default_rng(0).standard_normal((int(sys.argv[1]), 32), np.float32)
with tempfile.TemporaryDirectory() as output:
    mxtrain.fit(
        train=(rows, None), output=output, algorithm="dec", num_clusters=10, encoder_units="64,10",
        autoencoder_steps=20, refine_steps=10, update_interval=10, kmeans_restarts=1,
    )
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def compare(options):
    images = read_idx(options.data / "t10k-images-idx3-ubyte.gz")
    contenders = {
        "augmented": lambda: _ours(images, augment=True),
        "bare": lambda: [_bare(stage, images) for stage in STEPS],
        "plain": lambda: _ours(images, augment=False),
    }
    speeds = medians(contenders, options.rounds)
    for name, how in (("plain", "`augment=false`"), ("augmented", "augmented")):
        for stage, ours, bare in zip(STEPS, speeds[name], speeds["bare"], strict=True):
            what, ratio = f"`dec`'s {stage}, {how}, against the bare step, samples/s", ours / bare
            print_row(what, f"{ours:,.0f}", f"{bare:,.0f}", f"{ratio:.2f}", "≥ 0.9", ratio >= 0.9)

    peaks = [
        int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, str(count)]).split()[-1])
        for count in SAMPLE_COUNTS
    ]
    first, second = np.diff(peaks) / np.diff(SAMPLE_COUNTS)
    what = "`dec`'s peak bytes for each added sample: 200 to 400 thousand against 100 to 200"
    print_row(what, f"{second:.0f}", f"{first:.0f}", f"{second / first:.2f}", "about 1", None)


def _ours(images, augment):
    """Samples a second in each stage of a real job, not counting target refreshes."""
    counts = {"autoencoder_steps": STEPS["autoencoder"], "refine_steps": STEPS["refinement"]}
    with tempfile.TemporaryDirectory() as folder:
        np.save(data := Path(folder, "x.npy"), images)
        local(
            Path(folder, "job"),
            {"train": data},
            update_interval=STEPS["refinement"],
            augment=augment,
            **DEC,
            **counts,
        )
        history = metrics_of(Path(folder, "job"))["history"]
    return [entry["samples"] / entry["seconds"] for entry in history]


def _bare(stage, images):
    net, x = Autoencoder((784, 500, 500, 2000, 10)), mx.sym.var("data")
    if stage == "autoencoder":
        loss = mx.sym.mean(mx.sym.square(net.decode(net.encode(x)) - x))
    else:
        centres = mx.sym.var("centres_weight", shape=(1, CLUSTERS, 10))
        gaps = mx.sym.broadcast_sub(mx.sym.expand_dims(net.encode(x), axis=1), centres)
        loss = -mx.sym.mean(
            mx.sym.log_softmax(-mx.sym.log1p(mx.sym.sum(mx.sym.square(gaps), axis=2)))
        )
    names = [name for name in loss.list_arguments() if name != "data"]
    wanted = dict.fromkeys(names, "write")
    executor = mx.sym.make_loss(loss).simple_bind(mx.cpu(), grad_req=wanted, data=(BATCH, 784))
    executor.arg_dict["data"][:] = images[:BATCH].reshape(BATCH, -1) / 100
    updates = []
    for name in names:
        mx.init.Xavier()(mx.init.InitDesc(name), weight := executor.arg_dict[name])
        updates.append(
            [weight, executor.grad_dict[name], *(mx.nd.zeros_like(weight) for _ in "mv")]
        )

    def run(steps):
        for _ in range(steps):
            executor.forward(is_train=True)
            executor.backward()
            for arrays in updates:
                mx.nd.adam_update(*arrays, out=arrays[0], lr=1e-6)
        mx.nd.waitall()

    run(5)
    start = time.perf_counter()
    run(100)
    return 100 * BATCH / (time.perf_counter() - start)

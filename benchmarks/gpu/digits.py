"""Times whole jobs on 28-pixel images: Fashion-MNIST, and clustering MNIST."""

import gzip
import struct

import cv2
import numpy as np
from sklearn.datasets import load_digits

from mxtrain.data.formats.idx import read_idx
from mxtrain.networks.small import convolution_unit
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.dec.decoder import cluster_scores

TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
FASHION = {
    **{"epochs": 45, "batch_size": 512, "precision_dtype": "bfloat16", "checkpoint_epochs": 0},
    **{"optimizer": "nag", "learning_rate": 0.3, "weight_decay": 0.0005, "warmup_epochs": 5},
    **{"random_crop": True, "crop_padding": 2, "random_flip": True, "label_smoothing": 0.1},
}
_TINY_FASHION = {"epochs": 2, "batch_size": 32, "warmup_epochs": 1, "learning_rate": 0.05}
_TINY_DEC = {"encoder_units": "32,10", "autoencoder_steps": 30, "refine_steps": 10}
_SAMPLES, _TINY_SAMPLES = {"train": 60_000, "t10k": 10_000}, 300


def wide_network(width):
    """Nine layers. The zoo's ResNets for small images are too narrow to fill a GPU."""

    def unit(x, name, filters):
        return convolution_unit(x, f"{name}_conv", f"{name}_bn", filters)

    x = unit(mx.sym.var("data"), "stem", width)
    for stage in (1, 2, 3):
        x = unit(x, f"stage{stage}", width << stage)
        x = mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
        if stage != 2:
            x = x + unit(
                unit(x, f"stage{stage}a", width << stage), f"stage{stage}b", width << stage
            )
    x = mx.sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="max")
    return mx.sym.FullyConnected(x, num_hidden=10, name="head") * 0.125


def fashion(bench):
    folder, name = _data(bench, bench.options.fashion, "Fashion-MNIST", ["train", "t10k"])
    wide_network(4 if bench.dry_run else 64).save(str(network := bench.scratch / "wide.json"))
    recipe = FASHION | (_TINY_FASHION if bench.dry_run else {})
    seconds, metrics = bench.job("fashion", {"train": folder}, network=network, **recipe)
    reported = metrics["final"]["validation_accuracy"]
    bench.row(f"{name}, accuracy", f"{reported:.4f}", "", "≥ 0.95", reported >= 0.95)
    bench.row(f"{name}, seconds of the whole job", f"{seconds:.1f}", "", "< 60", seconds < 60)
    found = bench.stock_classes(read_idx(folder / TEST_IMAGES))
    bench.compare_accuracy(name, reported, (found == read_idx(folder / TEST_LABELS)).mean())


def dec(bench):
    folder, name = _data(bench, bench.options.mnist, "MNIST-10k", ["t10k"])
    recipe = {"algorithm": "dec", "num_clusters": 10} | (_TINY_DEC if bench.dry_run else {})
    seconds, metrics = bench.job("dec", {"train": folder}, **recipe)
    what = f"DEC on {name}"
    bench.row(f"{what}, seconds of the whole job", f"{seconds:.1f}", "", "< 30", seconds < 30)
    found = bench.stock_classes(read_idx(folder / TEST_IMAGES))
    stock = cluster_scores(read_idx(folder / TEST_LABELS).astype(int), found)["accuracy"]
    bench.compare_accuracy(what, metrics["final"]["train_accuracy"], stock)


def _data(bench, folder, name, splits):
    """A folder of IDX files, and what to call it. A dry run gets truncated files."""
    if folder and not bench.dry_run:
        return folder, name
    (made := bench.scratch / "data").mkdir()
    for split in splits:
        count = _TINY_SAMPLES if bench.dry_run else _SAMPLES[split]
        files = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        arrays = [read_idx(folder / file) for file in files] if folder else _generated(split, count)
        for file, array in zip(files, arrays, strict=True):
            header = struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, count, *array.shape[1:])
            (made / file).write_bytes(gzip.compress(header + array[:count].tobytes(), 1))
    return made, name if folder else f"Generated digits in place of {name}"


def _generated(split, count):
    """scikit-learn's digits, enlarged to 28 pixels, rotated and shifted. Splits are disjoint."""
    digits, random = load_digits(), np.random.default_rng(0)
    chosen = random.integers(*((0, 1400) if split == "train" else (1400, 1797)), size=count)
    images = np.empty((count, 28, 28), np.uint8)
    for image, source in zip(images, (digits.images[chosen] * 15.9).astype(np.uint8), strict=True):
        matrix = cv2.getRotationMatrix2D((3.5, 3.5), random.uniform(-10, 10), 2.7)
        matrix[:, 2] += random.uniform(8.5, 11.5, 2)
        image[...] = cv2.warpAffine(source, matrix, (28, 28))
    return images, digits.target[chosen].astype(np.uint8)

"""Checks that a model's memory stays bounded when every image has a new size.

Run `python -m benchmarks.shapes`. It runs 1,600 images, each of a different size, through the
convolutional layers of a ResNet-18 with random weights. The peak resident memory over all of them
is compared with the peak over the first 400.
"""

import tempfile

import numpy as np
import psutil

import mxtrain
from benchmarks.rounds import print_header, print_row
from mxtrain.runtime.mxnet_import import mx

SIZES = [(32 + n % 40 * 2, 32 + n // 40 * 2) for n in range(1600)]

features = mx.gluon.model_zoo.vision.resnet18_v1().features[:-1]
features.initialize()
features.hybridize()
features(mx.nd.zeros((1, 3, 32, 32)))
with tempfile.TemporaryDirectory() as folder:
    features.export(f"{folder}/model")
    model = mxtrain.load(folder)
np.random.default_rng(0).shuffle(SIZES)
memory = []
for size in SIZES:
    model.predict(np.ones((1, 3, *size), np.float32))
    memory.append(psutil.Process().memory_info().rss >> 20)
late, early = max(memory), max(memory[: len(SIZES) // 4])
print_header()
what = f"MiB after {len(SIZES):,} sizes, against {len(SIZES) // 4}"
print_row(what, late, early, f"{late / early:.2f}", "≤ 1.1", late / early <= 1.1)

"""Times the default job on photos, and its DINOv2 feature pass against plain PyTorch."""

import os
import time

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.feed import made_photo, write_records
from benchmarks.rounds import medians
from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Graph, Input
from mxtrain.engines.torch.predictor import BATCHES_BEFORE_CAPTURE
from mxtrain.job.communicator import SingleHost
from mxtrain.networks.network import Network
from mxtrain.networks.preprocessing import IMAGENET, normalized_input
from mxtrain.networks.pretrained import FOLDER_VARIABLE
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.network import BACKBONE
from tests.support import transformers

MODEL, SHAPE = TRANSFORMERS[BACKBONE], (3, 224, 224)


def default_photos(bench):
    if FOLDER_VARIABLE not in os.environ:  # the published weights do not fit in the bundle
        transformers.WIDTH, transformers.DEPTH = MODEL.width, MODEL.depth
        transformers.install_tiny(pytest.MonkeyPatch(), bench.scratch / "weights")
    (train := bench.scratch / "train").mkdir()
    count = 60 if bench.dry_run else 5000
    write_records(train / "train.rec", [*map(made_photo, range(20))], count)
    seconds, metrics = bench.job("default_photos", {"train": train})
    accuracy, network = metrics["final"]["train_accuracy"], metrics["settings"]["network"]["value"]
    what = f"The default job on {count:,} generated photos: seconds, and training accuracy"
    is_right = network == BACKBONE and accuracy >= 0.9
    bench.check(what, f"{seconds:.0f} s, {accuracy:.2f}", "", is_right, target="≥ 0.9")

    rows, batches = (1, 1) if bench.dry_run else (256, 20)
    images = np.random.default_rng(0).integers(256, size=(rows, *SHAPE), dtype=np.uint8)
    device = "cpu" if bench.dry_run else "cuda"
    passes = {"ours": _our_pass(images, device), "theirs": _plain_pass(images, device)}
    for run in passes.values():
        run(BATCHES_BEFORE_CAPTURE + 2)
    timers = {name: lambda run=run: rows * batches / run(batches) for name, run in passes.items()}
    ours, theirs = medians(timers, 5).values()
    what = "DINOv2's feature pass from the host's memory, against PyTorch's on a resident batch"
    figures = f"{ours:,.0f}", f"{theirs:,.0f}", "≥ 1.0"
    bench.row(f"{what}, images/s", *figures, met=ours >= theirs, ratio=f"{ours / theirs:.2f}")


def _our_pass(images, device):
    scaled, constants = normalized_input(IMAGENET, SHAPE)
    symbol, random = MODEL.features(scaled, SHAPE), np.random.default_rng(0)
    shapes = Network.of(BACKBONE, symbol).shapes(SHAPE)[0]
    weights = {name: random.normal(0, 0.02, shape) for name, shape in shapes.items()} | constants
    settings = ClusterSettings(engine="torch", num_gpus=int(device == "cuda"))
    graph = Graph(symbol.tojson(), {"data": Input(SHAPE, "uint8")}, len(images))
    predict = open_engine(settings, SingleHost()).predictor(graph, weights, exact=False)

    def run(batches):
        start = time.perf_counter()
        for _ in range(batches):  # each is read before the next begins, as in a job
            predict({"data": images})()
        return time.perf_counter() - start

    return run


class _Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.scales = nn.Parameter(torch.ones(2, width))
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)
        wide = nn.Linear(width, 4 * width)
        self.dense = nn.Sequential(wide, nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        parts = self.inward(self.norms[0](x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        x = x + self.outward(mixed) * self.scales[0]
        return x + self.dense(self.norms[1](x)) * self.scales[1]


def _plain_pass(images, device):
    patches = nn.Conv2d(3, MODEL.width, MODEL.patch, MODEL.patch).to(device)
    blocks = [_Block(MODEL.width) for _ in range(MODEL.depth)]
    body = nn.Sequential(*blocks, nn.LayerNorm(MODEL.width)).to(device)
    tokens = torch.randn(1, 1 + (SHAPE[1] // MODEL.patch) ** 2, MODEL.width, device=device)
    pixels = torch.tensor(images, device=device) / 64 - 2

    @torch.inference_mode()
    @torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
    def run(batches):
        start = time.perf_counter()
        for _ in range(batches):
            x = body(nn.functional.pad(patches(pixels).flatten(2), (1, 0)).mT + tokens)
            torch.cat([x[:, 0], x[:, 1:].mean(1)], 1).cpu()
        return time.perf_counter() - start

    return run

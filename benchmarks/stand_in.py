"""The overhead of `mx.gpu()` on PyTorch, with the CPU standing in for the GPU.

Run `python -m benchmarks.stand_in` in a Python that has PyTorch. A hybridized ResNet-50's training
step, at batch 8 and 112 pixels in float32, is compared with the same network written in PyTorch, in
the faster of its two memory layouts. Adding 16 numbers is compared with real MXNet, with and
without `autograd.record`. On a CPU, no CUDA graph hides the cost of a call. Results are medians of
7 alternating rounds by default.
"""

import argparse
import functools
import os
import time

import numpy as np
import torch

import mxtrain
from benchmarks.gpu.plain_loop import CLASSES, resnet50
from benchmarks.gpu.script.train import resnet50_v1b
from benchmarks.rounds import medians, print_header, print_row
from mxtrain.gpu import usage
from mxtrain.runtime.mxnet_import import mx

BATCH, SIDE, TARGET, CALLS = 8, 112, 0.9, 5000
SGD = {"momentum": 0.9, "learning_rate": 1e-4, "wd": 1e-4}


def gluon_step(images, labels):
    net, loss = resnet50_v1b(CLASSES), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.MSRAPrelu(), mx.gpu())
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", SGD)
    x, y = (mx.nd.array(each, mx.gpu()) for each in (images, labels))

    def step():
        with mx.autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(BATCH)
        mx.nd.waitall()

    return step


def torch_step(images, labels, layout):
    net = resnet50().to(memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=1e-4, fused=True)
    x, y = torch.tensor(images).to(memory_format=layout), torch.tensor(labels)

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()

    return step


def seconds_of(work, count):
    start = time.perf_counter()
    for _ in range(count):
        work()
    mx.nd.waitall()
    return (time.perf_counter() - start) / count


def compare_steps(rounds):
    random = np.random.default_rng(0)
    batch = random.standard_normal((BATCH, 3, SIDE, SIDE), np.float32), np.arange(BATCH)
    steps = {"ours": gluon_step(*batch)}
    steps |= {str(x): torch_step(*batch, x) for x in (torch.channels_last, torch.contiguous_format)}
    timers = {name: functools.partial(seconds_of, step, 2) for name, step in steps.items()}
    medians(timers, 2)  # to warm up
    ours, *layouts = (BATCH / seconds for seconds in medians(timers, rounds).values())
    assert not usage.fallbacks
    what, theirs = "A hybridized ResNet-50 beside PyTorch's faster layout, images/s", max(layouts)
    ratio = ours / theirs
    print_row(what, f"{ours:.1f}", f"{theirs:.1f}", f"{ratio:.2f}", TARGET, ratio >= TARGET)


def compare_operators(rounds):
    def microseconds(context, recorded):
        (x := mx.nd.ones(16, context)).attach_grad()
        with mx.autograd.record() if recorded else mx.autograd.pause():
            return seconds_of(lambda: x + x, CALLS) * 1e6

    for recorded in (False, True):
        timers = {c: functools.partial(microseconds, c, recorded) for c in (mx.gpu(), mx.cpu())}
        ours, theirs = medians(timers, rounds).values()
        what = f"Adding 16 numbers{' under autograd' * recorded}, beside real MXNet, µs"
        print_row(what, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}", "", None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.stand_in", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ["MXTRAIN_SIMULATED_GPUS"] = "1"
    mxtrain.enable_gpus()
    print_header()
    compare_steps(options.rounds)
    compare_operators(options.rounds)

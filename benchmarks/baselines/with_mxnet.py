"""Stock MXNet on mxtrain's own symbol: a bare step, `Module.fit`, and a Gluon loop."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.baselines.work import CLASSES, DECAY, MOMENTUM, RATE, RESIZE, WORK, print_speed
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings

SGD = {"learning_rate": RATE, "momentum": MOMENTUM, "wd": DECAY}


def bare(symbol, work, folder):
    """One resident batch and one fused update; no data, no metric."""
    symbol = mx.sym.SoftmaxOutput(symbol, name="out")
    names = symbol.list_arguments()[1:-1]
    wanted = dict.fromkeys(names, "write")
    executor = symbol.simple_bind(mx.cpu(), grad_req=wanted, data=(work.batch, *work.shape))
    executor.arg_dict["data"][:] = mx.nd.random.normal(shape=(work.batch, *work.shape))
    executor.arg_dict["out_label"][:] = np.arange(work.batch) % CLASSES
    updates = []
    for first in range(0, len(names), 50):  # the operator takes at most 60 weights
        weights, arrays = [], []
        for name in names[first : first + 50]:
            weights.append(weight := executor.arg_dict[name])
            mx.init.Xavier()(mx.init.InitDesc(name), weight)
            arrays += [weight, executor.grad_dict[name], mx.nd.zeros_like(weight)]
        count = len(weights)
        options = {"lrs": [RATE] * count, "wds": [DECAY] * count, "momentum": MOMENTUM}
        updates.append((arrays, {"out": weights, "num_weights": count, **options}))

    def epoch():
        for _ in range(work.steps):
            executor.forward(is_train=True)
            executor.backward()
            for arrays, options in updates:
                mx.nd.multi_sgd_mom_update(*arrays, **options)
        mx.nd.waitall()

    return epoch


def module(symbol, work, folder):
    if work.from_jpeg:
        batches = mx.io.ImageRecordIter(
            path_imgrec=str(folder / "photos.rec"),
            path_imgidx=str(folder / "photos.idx"),
            data_shape=work.shape,
            batch_size=work.batch,
            resize=RESIZE,
            scale=1 / 255,
            preprocess_threads=usable_cpus(),
            **dict.fromkeys(("shuffle", "rand_crop", "rand_mirror"), True),
        )
    else:
        data = np.load(folder / "data.npz")
        batches = mx.io.NDArrayIter(
            data["x"] / np.float32(255), data["y"], work.batch, shuffle=True
        )
    model = mx.mod.Module(mx.sym.SoftmaxOutput(symbol, name="softmax"))

    def epoch():
        model.fit(batches, num_epoch=1, initializer=mx.init.Xavier(), optimizer_params=SGD)
        mx.nd.waitall()

    return epoch


def gluon(symbol, work, folder):
    """As in Gluon's tutorials: a transform for each sample, in a worker for each core."""
    vision = mx.gluon.data.vision
    steps = [vision.transforms.ToTensor()]
    if work.from_jpeg:
        samples = vision.ImageFolderDataset(str(folder / "photos"))
        steps[:0] = [
            vision.transforms.Resize(RESIZE, keep_ratio=True),
            lambda image: mx.image.random_crop(image, work.shape[1:])[0],
            vision.transforms.RandomFlipLeftRight(),
        ]
    else:
        data = np.load(folder / "data.npz")
        images = mx.nd.array(data["x"].transpose(0, 2, 3, 1), dtype="uint8")
        samples = mx.gluon.data.ArrayDataset(images, data["y"].astype(np.int32))

    def transform(image):
        for step in steps:
            image = step(image)
        return image

    samples = samples.transform_first(transform)
    loader = mx.gluon.data.DataLoader(samples, work.batch, shuffle=True, num_workers=usable_cpus())
    return _gluon_epoch(symbol, work, loader)


def gluon_prescaled(symbol, work, folder):
    """On arrays that are scaled beforehand, with no transform and no workers."""
    data = np.load(folder / "data.npz")
    samples = mx.gluon.data.ArrayDataset(data["x"] / np.float32(255), data["y"].astype(np.int32))
    return _gluon_epoch(symbol, work, mx.gluon.data.DataLoader(samples, work.batch, shuffle=True))


def _gluon_epoch(symbol, work, loader):
    net = mx.gluon.SymbolBlock(symbol, mx.sym.var("data"))
    starts = {"weight": "xavier", "gamma": "ones", "var": "ones"}
    for name, parameter in net.collect_params().items():
        parameter.initialize(starts.get(name.rpartition("_")[2], "zeros"))
    loss_of, accuracy = mx.gluon.loss.SoftmaxCrossEntropyLoss(), mx.metric.Accuracy()
    for block in (net, loss_of):
        block.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", SGD)

    def epoch():
        for batch in loader:
            x, y = (part.as_in_context(mx.cpu()) for part in batch)
            with mx.autograd.record():
                loss = loss_of(scores := net(x), y)
            loss.backward()
            trainer.step(work.batch)
            accuracy.update(y, scores)
        mx.nd.waitall()

    return epoch


if __name__ == "__main__":
    name, network, folder = sys.argv[1:]
    contenders = {each.__name__: each for each in (bare, module, gluon, gluon_prescaled)}
    work = WORK[network]
    symbol = built_in(network, CLASSES, work.shape, NetworkSettings()).symbol
    print_speed(work, contenders[name](symbol, work, Path(folder)))

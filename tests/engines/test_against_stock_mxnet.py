"""The whole loop against Module.fit and gluon.Trainer, on the same batches."""

import math

import numpy as np
import pytest

import mxtrain
from mxtrain.engines import buckets
from mxtrain.runtime.mxnet_import import mx
from tests.support.datasets import open_data
from tests.support.jobs import assert_close

BATCH, EPOCHS, LR, DECAY, CLIP = 8, 3, 0.02, 0.01, 0.2
COMMON = {"batch_size": BATCH, "epochs": EPOCHS, "lr": LR, "wd": DECAY, "normalization": "none"}
COMMON |= {"report": False, "validation_folds": 0}


def samples(count):
    random = np.random.default_rng(0)
    return random.normal(size=(count, 2, 6, 6)).astype(np.float32), np.arange(count) % 3


def batches_of(pair):
    data = open_data((pair, None), batch_size=BATCH)
    every = data.feed.batches(0, EPOCHS * data.steps_per_epoch)
    return [
        (batch.inputs["data"][batch.real], batch.targets["label"][batch.real]) for batch in every
    ]


class FirstWeights(mxtrain.Callback):
    def on_step_start(self, progress):
        if progress.step == 0:
            self.weights = {name: mx.nd.array(a) for name, a in progress.weights().items()}


def module_symbol():
    x = mx.sym.Convolution(
        mx.sym.var("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv"
    )
    x = mx.sym.tanh(mx.sym.BatchNorm(x, fix_gamma=False, name="bn"))
    weight = mx.sym.var("hidden_weight", lr_mult=0.5, wd_mult=3)
    x = mx.sym.tanh(mx.sym.FullyConnected(x, weight, num_hidden=5, name="hidden"))
    x = mx.sym.FullyConnected(x, num_hidden=3, name="out", attr={"__lr_mult__": "2"})
    return mx.sym.SoftmaxOutput(x, name="softmax")


@pytest.mark.parametrize(
    ("optimizer", "ours", "theirs"),
    [
        ("sgd", {}, {"momentum": 0.9}),
        ("sgd", {"momentum": 0}, {}),
        ("nag", {"momentum": 0.8}, {"momentum": 0.8}),
        ("adam", {"beta_1": 0.8, "eps": 1e-4}, {"beta1": 0.8, "epsilon": 1e-4}),
        ("rmsprop", {"gamma": 0.8, "eps": 1e-4}, {"gamma1": 0.8, "epsilon": 1e-4}),
        ("ftml", {"eps": 1e-3}, {"epsilon": 1e-3}),
        ("lars", {}, {"momentum": 0.9, "momentum_correction": False}),
        ("signum", {}, {"momentum": 0.9}),
        ("adagrad", {"eps": 1e-4}, {"eps": 1e-4}),
        *((name, {}, {}) for name in ("adadelta", "adamax", "dcasgd", "ftrl", "lamb")),
    ],
)
def test_matches_module_fit(tmp_path, optimizer, ours, theirs):
    pair, first = samples(32), FirstWeights()
    recipe = {"clip_gradient": CLIP, "lr_scheduler_step": "1,2.5", "lr_factor": 0.5, **ours}
    result = mxtrain.fit(
        module_symbol(),
        pair,
        output=tmp_path,
        callbacks=[first],
        optimizer=optimizer,
        **COMMON,
        **recipe,
    )

    x, y = map(np.concatenate, zip(*batches_of(pair), strict=True))
    module = mx.mod.Module(module_symbol())
    scheduler = mx.lr_scheduler.MultiFactorScheduler([4, 10], 0.5, base_lr=LR)
    options = {"wd": DECAY, "clip_gradient": CLIP, "lr_scheduler": scheduler, **theirs}
    if optimizer == "lars":  # alone among them, it would spare `gamma` from decay
        module_wd = {"bn_gamma": 1.0}
        names = dict(enumerate(n for n in module_symbol().list_arguments()[1:-1]))
        optimizer = mx.optimizer.create(
            "lars",
            sym=module_symbol(),
            param_idx2name=names,
            rescale_grad=1 / BATCH,
            learning_rate=LR,
            **options,
        )
        optimizer.set_wd_mult(module_wd)
    module.fit(
        mx.io.NDArrayIter(x, y, BATCH),
        num_epoch=1,
        arg_params={n: a for n, a in first.weights.items() if "moving" not in n},
        aux_params={n: a for n, a in first.weights.items() if "moving" in n},
        optimizer=optimizer,
        optimizer_params={"learning_rate": LR, **options},
    )
    expected = {n: a.asnumpy() for part in module.get_params() for n, a in part.items()}
    assert_close(result.weights, expected)
    assert not np.allclose(expected["out_weight"], first.weights["out_weight"].asnumpy(), atol=1e-4)


def gluon_block(batch_norm):
    block = mx.gluon.nn.HybridSequential(prefix="net_")
    with block.name_scope():
        block.add(mx.gluon.nn.Conv2D(4, 3, use_bias=not batch_norm))
        if batch_norm:
            block.add(mx.gluon.nn.BatchNorm())
        block.add(mx.gluon.nn.Activation("tanh"), mx.gluon.nn.Dense(3))
    mx.random.seed(1)
    block.initialize(mx.init.Xavier())
    block(mx.nd.zeros((1, 2, 6, 6)))
    block[0].weight.wd_mult = 2
    return block


@pytest.mark.parametrize(
    ("optimizer", "options", "count", "contexts"),
    [
        ("sgd", {"momentum": 0.9}, 32, 1),
        ("adam", {"epsilon": 1e-4}, 32, 1),
        ("nag", {"momentum": 0.9}, 29, 3),  # a short last batch, on devices that divide nothing
    ],
)
def test_matches_gluon_trainer(tmp_path, monkeypatch, optimizer, options, count, contexts):
    monkeypatch.setattr(buckets, "BUCKET_FLOATS", 100)
    pair, ours, theirs = samples(count), gluon_block(contexts == 1), gluon_block(contexts == 1)
    recipe = {
        "clip_gradient": CLIP,
        "warmup_epochs": 1,
        "lr_mult": {"*dense0*": 3},
        "bias_wd_mult": 0.5,
    }
    recipe |= {"label_smoothing": 0.1, "class_weights": [1, 2, 0.5], "cpu_contexts": contexts}
    mxtrain.fit(ours, pair, output=tmp_path, optimizer=optimizer, **COMMON, **recipe, **options)

    theirs[-1].collect_params().setattr("lr_mult", 3)
    theirs.collect_params(".*bias").setattr("wd_mult", 0.5)
    options = {"wd": DECAY, "clip_gradient": CLIP, **options}
    trainer = mx.gluon.Trainer(theirs.collect_params(), optimizer, options)
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss(sparse_label=False)
    for step, (x, y) in enumerate(batches_of(pair)):
        share = (step + 1) / 4 if step < 4 else (1 + math.cos(math.pi * (step - 4) / 8)) / 2
        trainer.set_learning_rate(LR * share)
        smooth = mx.nd.one_hot(mx.nd.array(y), 3, on_value=0.9 + 0.1 / 3, off_value=0.1 / 3)
        with mx.autograd.record():
            losses = loss(theirs(mx.nd.array(x)), smooth, mx.nd.array([1, 2, 0.5])[y][:, None])
        losses.backward()
        trainer.step(len(y))

    def weights(block):
        return {name: each.data().asnumpy() for name, each in block.collect_params().items()}

    assert_close(weights(ours), weights(theirs))


@pytest.mark.parametrize("optimizer", ["adamw", "nadam"])
def test_one_tensor_matches_its_reference(tmp_path, optimizer):
    """AdamW by its paper's formula; Nadam by MXNet's, which is right for one tensor only."""
    pair, first = samples(32), FirstWeights()
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, no_bias=True, name="fc")
    result = mxtrain.fit(
        symbol,
        pair,
        output=tmp_path,
        callbacks=[first],
        optimizer=optimizer,
        lr_schedule="constant",
        **COMMON,
    )
    weight = first.weights["fc_weight"].asnumpy().astype(np.float64)
    mean = square = 0
    update = mx.optimizer.get_updater(mx.optimizer.Nadam(learning_rate=LR, wd=DECAY))
    for t, (x, y) in enumerate(batches_of(pair), 1):
        rows = x.reshape(len(x), -1)
        odds = np.exp(rows @ weight.T)
        gradient = (odds / odds.sum(1, keepdims=True) - np.eye(3)[y]).T @ rows / len(y)
        if optimizer == "nadam":
            array = mx.nd.array(weight)
            update(0, mx.nd.array(gradient), array)
            weight = array.asnumpy()
            continue
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        weight = weight - LR * (direction + DECAY * weight)
    assert_close(result.weights, {"fc_weight": weight}, 2e-5)


def test_multi_label_loss_matches_gluon(tmp_path):
    x, _ = samples(32)
    labels = (x[:, 0, 0, :3] > 0.5).astype(np.float32)
    ours, theirs = gluon_block(False), gluon_block(False)
    recipe = {"multi_label": True, "use_weighted_loss": True, "lr_schedule": "constant"}
    result = mxtrain.fit(
        ours, (x, labels), (x, labels), output=tmp_path, **{**COMMON, "batch_size": 32}, **recipe
    )

    options = {"learning_rate": LR, "wd": DECAY, "momentum": 0.9}
    trainer = mx.gluon.Trainer(theirs.collect_params(), "sgd", options)
    rarity = mx.nd.array([(32 - labels.sum(0)) / labels.sum(0)])
    for _ in range(EPOCHS):
        with mx.autograd.record():
            logits = theirs(mx.nd.array(x))
            losses = 3 * mx.gluon.loss.SigmoidBCELoss()(logits, mx.nd.array(labels), None, rarity)
        losses.backward()
        trainer.step(32)
    assert_close(
        result.weights, {n: p.data().asnumpy() for n, p in theirs.collect_params().items()}
    )
    right = (theirs(mx.nd.array(x)).asnumpy() > 0) == labels
    assert result.final["validation_accuracy"] == pytest.approx(right.mean())

"""Training in each of MXNet's styles gives the weights that real MXNet gives on the CPU."""

import copy
import random

import numpy as np
import pytest
import torch

from mxtrain.gpu import devices, usage
from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import (
    CPU,
    GPU,
    assert_as_on_cpu,
    assert_same,
    needs_two_gpus,
    small_network,
    train_gluon,
    values,
    weights_of,
)

pytestmark = pytest.mark.torch
nd, sym, gluon, autograd = mx.nd, mx.sym, mx.gluon, mx.autograd
IMAGES, LABELS = values(32, 3, 8, 8), np.arange(32, dtype=np.float32) % 4
OPTIMIZERS = [
    *(
        (name, {})
        for name in sorted(
            mx.optimizer.Optimizer.opt_registry.keys() - {"sgld", "test", "groupadagrad"}
        )
    ),
    *((name, {"momentum": 0.9}) for name in ("sgd", "nag", "lars", "lbsgd")),
    ("signum", {"momentum": 0}),
    ("signum", {"wd_lh": 0.1}),
    ("rmsprop", {"centered": True, "clip_weights": 1.5}),
    ("lamb", {"bias_correction": False, "lower_bound": 3, "upper_bound": 4}),
]


def twice(context):
    """Two devices of the context's type."""
    return [mx.Context(context.device_type, index) for index in range(2)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_every_optimizer(name, options, clip, dtype, no_fallback):
    def update(context):
        settings = {"learning_rate": 0.05, "wd": 0.1, "rescale_grad": 0.5, "clip_gradient": clip}
        optimizer = mx.optimizer.create(
            name, multi_precision=dtype == "float16", **settings, **options
        )
        optimizer.set_lr_mult({1: 0.5})
        optimizer.idx2name = {index: f"w{index}_weight" for index in range(6)}
        updater = mx.optimizer.get_updater(optimizer)
        weights = [nd.array(values(3, n + 1, seed=n), context, dtype) for n in range(6)]
        for step in range(3):
            grads = [nd.array(values(*w.shape, seed=9 + step), context, dtype) for w in weights]
            updater(list(range(6)), grads, weights)
        return weights

    try:
        update(CPU)[0].wait_to_read()
    except (mx.MXNetError, TypeError, ValueError, AttributeError):
        assert dtype == "float16"
        pytest.skip("MXNet's own optimizer fails in float16")
    assert_as_on_cpu(update, 1e-4 if dtype == "float32" else 5e-3)


@pytest.mark.parametrize("scale", [0.5, np.inf])
def test_gluonnlps_adamw(scale, no_fallback):
    def update(context):
        weight, grad, mean, square = (nd.array(abs(values(5, seed=n)), context) for n in range(4))
        options = {"beta1": 0.8, "clip_gradient": 0.4}
        given = weight, grad.copy(), mean, square, nd.array([scale], context)
        nd.contrib.adamw_update(*given, lr=0.1, eta=0.5, wd=0.2, out=weight, **options)
        lists = [weight], [grad], [mean], [square], scale
        nd.contrib.multi_adamw_update(
            *lists, lrs=[0.1], wds=[0.2], etas=[2], out=[weight], **options
        )
        return weight, mean, square

    assert_as_on_cpu(update)


def test_a_steps_updates_run_as_a_few_kernels(monkeypatch):
    sizes, stock = [], torch._foreach_addcdiv_
    monkeypatch.setattr(
        torch, "_foreach_addcdiv_", lambda xs, *rest: (sizes.append(len(xs)), stock(xs, *rest))
    )
    train_gluon(small_network(), [GPU], "adam", steps=2)
    nd.waitall()
    assert sizes == [7, 7]


@pytest.mark.parametrize("hybridized", [False, True])
def test_gluon(hybridized, no_fallback):
    assert_as_on_cpu(lambda c: train_gluon(small_network(hybridized), [c]))


@needs_two_gpus
@pytest.mark.parametrize("update_on_kvstore", [True, False])
@pytest.mark.parametrize("kvstore", ["local", "device", "nccl"])
def test_gluon_on_two_gpus(kvstore, update_on_kvstore, no_fallback):
    options = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
    assert_as_on_cpu(lambda c: train_gluon(small_network(), twice(c), "adam", **options))


@needs_two_gpus
def test_a_key_is_updated_on_one_gpu_whatever_the_order_of_pushes():
    def places(keys):
        store, seen = mx.kv.create("device"), {}
        store.init([0, 1, 2], [nd.zeros(1)] * 3)
        store._set_updater(lambda key, _, weight: seen.update({key: weight.context}))
        for key in keys:
            store.push(key, [nd.ones(1, each) for each in twice(GPU)])
        return seen

    assert places([0, 1, 2]) == places([1, 2, 0])
    assert set(places([0, 1]).values()) == set(twice(GPU))


def test_a_backward_pass_in_another_mode_is_reported(caplog):
    usage.warn_once.cache_clear()
    (x := nd.ones(2, GPU)).attach_grad()
    for mode, count in ((False, 0), (True, 1), (True, 1)):
        with autograd.record(train_mode=False):
            y = x * 2
        y.backward(train_mode=mode)
        assert caplog.text.count("a different train_mode") == count


def test_mxnets_variables_reach_cudnn(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setenv("MXNET_ENFORCE_DETERMINISM", "1")
    monkeypatch.setenv("MXNET_CUDA_ALLOW_TENSOR_CORE", "0")
    with cudnn.flags(enabled=True, benchmark=True):
        devices._follow_mxnets_variables()
        assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (True, False, False)
        assert not torch.backends.cuda.matmul.allow_tf32


@needs_two_gpus
def test_a_kvstore_by_hand():
    def work(context):
        store, found = mx.kv.create("device"), []
        outs = [nd.zeros(3, each) for each in twice(context)]
        store.init(["a", "b"], [nd.ones(3), nd.ones(3, context)])
        for updater in (None, lambda key, new, old: old.__iadd__(new * len(key))):
            updater and store._set_updater(updater)
            store.push("a", [nd.array(values(3), each) for each in twice(context)])
            store.push(["a", "b"], [nd.ones(3), [nd.ones(3, context)] * 2])
            for key in "ab":
                store.pull(key, out=[*outs, on_cpu := nd.zeros(3)])
                found += [each.copy() for each in (*outs, on_cpu)]
        return found

    assert_as_on_cpu(work)


@needs_two_gpus
def test_gradient_compression():
    options = {"kvstore": "device", "compression_params": {"type": "2bit", "threshold": 0.1}}
    assert_as_on_cpu(lambda c: train_gluon(small_network(), twice(c), **options), 1e-3)


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=needs_two_gpus)])
@pytest.mark.parametrize("hybridized", [False, True])
def test_a_sparse_gradient_updates_only_its_rows(hybridized, devices):
    def train(context):
        table, contexts = gluon.nn.Embedding(9, 2, sparse_grad=True), twice(context)[:devices]
        table.initialize(ctx=contexts)
        table.hybridize(hybridized)
        trainer = gluon.Trainer(table.collect_params(), "adam", {"wd": 0.5, "learning_rate": 0.1})
        for ids in ([1, 2, 1, 5], [3, 2, 0, 0]):
            parts = gluon.utils.split_and_load(nd.array(ids), contexts)
            with autograd.record():  # row 2 is used, and has a gradient of zeros
                losses = [table(part) * (part != 2).reshape(-1, 1) for part in parts]
            autograd.backward(losses)
            trainer.step(1)
        return weights_of(table)

    assert_as_on_cpu(train)


def fitted(module, data, **options):
    module.fit(
        data,
        num_epoch=2,
        initializer=mx.init.Xavier(),
        optimizer_params={"momentum": 0.9, "wd": 0.01},
        **options,
    )
    return (
        module.get_params(),
        module.predict(data),
        module.score(data, "ce")[0][1].astype("float32"),
    )


def symbol():
    x = sym.BatchNorm(sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, no_bias=True))
    return sym.SoftmaxOutput(sym.FullyConnected(sym.relu(x), num_hidden=4), name="softmax")


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=needs_two_gpus)])
def test_module(devices, no_fallback):
    def fit(context):
        module = mx.mod.Module(symbol(), context=twice(context)[:devices])
        results = fitted(module, mx.io.NDArrayIter(IMAGES, LABELS, 8))
        module.forward(mx.io.DataBatch([nd.array(IMAGES[:6])], [nd.zeros(6)]))  # it reshapes
        return results, module.get_outputs()

    assert_as_on_cpu(fit)


@pytest.mark.parametrize("fused", [False, True])
def test_bucketing_module(fused, no_fallback):
    def fit(context):
        cell = mx.rnn.FusedRNNCell(5, mode="gru") if fused else mx.rnn.LSTMCell(5)

        def generate(length):
            cell.reset()
            x, _ = cell.unroll(
                length,
                sym.Embedding(sym.var("data"), input_dim=8, output_dim=3, name="e"),
                merge_outputs=True,
            )
            scores = sym.FullyConnected(x.reshape((-1, 5)), num_hidden=8, name="scores")
            labels = sym.var("softmax_label").reshape((-1,))
            return sym.SoftmaxOutput(scores, labels, name="softmax"), ["data"], ["softmax_label"]

        random.seed(0)
        sentences = [np.random.randint(1, 8, length).tolist() for length in [3, 5] * 8]
        data = mx.rnn.BucketSentenceIter(sentences, 4, [3, 5], invalid_label=0)
        module = mx.mod.BucketingModule(generate, 5, context=context)
        module.fit(data, num_epoch=2, eval_metric=(metric := mx.metric.Perplexity(0)))
        return module.get_params(), np.float32(metric.get()[1])

    assert_as_on_cpu(fit)


def test_an_executor_repeats_a_pass_with_the_same_random_numbers_and_no_new_statistics():
    x = sym.Dropout(sym.BatchNorm(sym.var("x"), name="bn"), mode="always")
    executor = x.simple_bind(GPU, x=(50, 2))
    executor.arg_dict["x"][:] = values(50, 2)
    for training in (True, False):
        kept = executor.forward(is_train=training)[0].asnumpy() != 0
        statistics = executor.aux_dict["bn_moving_mean"].asnumpy()
        for _ in range(2):
            executor.backward(nd.ones((50, 2), GPU))
            assert executor.grad_dict["bn_beta"].asnumpy().tolist() == (2 * kept.sum(0)).tolist()
        assert (executor.aux_dict["bn_moving_mean"].asnumpy() == statistics).all()


class Counting(mx.operator.CustomOp):
    calls = 0

    def forward(self, is_train, req, in_data, out_data, aux):
        self.calls += 1
        self.assign(out_data[0], req[0], in_data[0] * self.calls)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.calls)


@mx.operator.register("counting")
class CountingProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Counting()


def test_a_custom_op_keeps_its_state_in_an_executor_and_alone_falls_back(fallbacks):
    def fit(context):
        x = sym.Custom(sym.FullyConnected(sym.var("data"), num_hidden=4), op_type="counting")
        module = mx.mod.Module(sym.SoftmaxOutput(x * 0.1, name="softmax"), context=context)
        return fitted(module, mx.io.NDArrayIter(IMAGES, LABELS, 8))

    assert_as_on_cpu(fit)
    assert list(fallbacks) == ["The CustomOp 'counting'"]


def test_control_flow_falls_back_by_itself(fallbacks):
    class Recurrent(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first = gluon.nn.Dense(4)

        def hybrid_forward(self, F, x):
            x = self.first(x)
            rows, _ = F.contrib.foreach(
                lambda row, total: (F.tanh(row + total), row + total), x, F.zeros_like(x.sum(0))
            )
            return rows

    def train(context):
        (network := Recurrent()).hybridize()
        return train_gluon(network, [context])

    assert_as_on_cpu(train)
    assert list(fallbacks) == ["_foreach"]


def test_a_module_on_sparse_data_runs_on_the_host(fallbacks):
    def fit(context):
        weight = sym.var("weight", stype="row_sparse", shape=(6, 4))
        scores = sym.sparse.dot(sym.var("data", stype="csr"), weight)
        rows = nd.array(values(32, 6) * (values(32, 6, seed=1) > 0)).tostype("csr")
        module = mx.mod.Module(sym.SoftmaxOutput(scores, name="softmax"), context=context)
        return fitted(module, mx.io.NDArrayIter(rows, LABELS, 8, last_batch_handle="discard"))

    assert_as_on_cpu(fit)
    assert "A whole bound symbol" in fallbacks


def test_monitors_and_hooks_see_every_operator():
    def watch(context):
        executor, monitor = symbol().simple_bind(context, data=(2, 3, 8, 8)), mx.mon.Monitor(1)
        monitor.install(executor)
        monitor.tic()
        executor.forward()[0].wait_to_read()
        network, names = small_network(), [name for _, name, _ in monitor.toc()]
        network.initialize(ctx=context)
        network.register_op_hook(lambda name, *_: names.append(name.decode().rpartition("_")[2]))
        network(nd.ones((2, 3, 8, 8), context)).wait_to_read()
        return names

    assert len(assert_as_on_cpu(watch)) > 10


@needs_two_gpus
def test_group2ctx_places_the_weights(no_fallback):
    def work(context):
        with mx.AttrScope(ctx_group="second"):
            weight = sym.var("weight")
            scores = sym.FullyConnected(sym.var("x") * 2, weight, num_hidden=2, no_bias=True)
        executor = (scores + 1).simple_bind(
            context, group2ctx={"second": twice(context)[1]}, x=(3, 4)
        )
        assert executor.arg_dict["weight"].context == twice(context)[1]
        executor.forward(True, x=values(3, 4), weight=values(2, 4))
        executor.backward(nd.ones((3, 2), context))
        return executor.outputs, executor.grad_dict

    assert_as_on_cpu(work)


def test_float16_comes_close_to_float32(no_fallback):
    half = train_gluon(small_network(), [GPU], dtype="float16")
    assert {array.dtype.name for array in half} == {"float16", "float32"}  # BatchNorm's stay
    assert_same([x.astype("float32") for x in half], train_gluon(small_network(), [CPU]), 2e-2)


def test_numpy_style_gluon(no_fallback):
    def train(context):
        with mx.np_shape(), mx.util.np_array():
            network = gluon.nn.HybridSequential()
            network.add(gluon.nn.Dense(5, "relu"), gluon.nn.Dense(4))
            network.hybridize()
            return train_gluon(network, [context], array=mx.np.array)

    assert_as_on_cpu(train)


@pytest.mark.parametrize(
    "name", ["acc", "top_k_acc", "perplexity", "ce", "nll_loss", "mae", "mse", "rmse", "loss", "f1"]
)
def test_a_metric_counts_late_and_gives_the_same_figures(name):
    def count(context):
        options = {"top_k_acc": {"top_k": 2}, "perplexity": {"ignore_label": 0}}.get(name, {})
        metric, found = mx.metric.create(name, **options), []
        labels, scores = nd.zeros(6, context), nd.zeros((6, 2), context)
        for step in range(7):  # into the same arrays, as a Module does
            labels[:], scores[:] = (
                values(6, seed=step) > 0,
                nd.array(values(6, 2, seed=step)).softmax(),
            )
            metric.update([labels], [scores])
            if step == 2:
                found += [metric.num_inst, copy.deepcopy(metric).get()[1]]
            if step == 4:
                metric.reset_local()
        return np.float32([*found, metric.get()[1], metric.get_global()[1]])

    assert_as_on_cpu(count)


def test_a_metric_reads_a_batch_only_at_the_next_one(monkeypatch):
    reads, result = [], devices.Download.result
    monkeypatch.setattr(devices.Download, "result", lambda self: reads.append(1) or result(self))
    metric, counts = mx.metric.Accuracy(), []
    for _ in range(3):
        metric.update([nd.zeros(2)], [nd.ones((2, 3), GPU)])
        counts.append(len(reads))
    assert (counts, metric.get()[1], len(reads)) == ([0, 0, 1], 1, 2)

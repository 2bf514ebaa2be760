"""CUDA graphs and compiling change no result, and a step never waits for the device.

Without a GPU, a recording of kernels stands in for a CUDA graph, and the meta device shows a tensor
on the wrong device and a value that is read back.
"""

import contextlib

import pytest
import torch

from mxtrain.gpu import devices, replays
from mxtrain.runtime.mxnet_import import mx
from mxtrain.torchops import tuning
from tests.engines.both.recorder import record_graphs
from tests.engines.both.test_meta_device import NoHostTensors
from tests.gpu.helpers import (
    GPU,
    REAL_GPUS,
    as_numpy,
    assert_as_on_cpu,
    assert_same,
    small_network,
    train_gluon,
    values,
)
from tests.gpu.test_training import IMAGES, LABELS, fitted, symbol

pytestmark = pytest.mark.torch
nd, gluon, autograd = mx.nd, mx.gluon, mx.autograd
# cuDNN may sum in another order from one call to the next.
SAME = 1e-3 if REAL_GPUS else 1e-6


@pytest.fixture
def with_and_without_graphs(monkeypatch):
    """Runs a function both ways, compares the results, and gives the count of replays."""
    replayed, forward = [], replays.Replay.forward
    monkeypatch.setattr(
        replays.Replay, "forward", lambda *given: replayed.append(1) or forward(*given)
    )
    if not REAL_GPUS:
        record_graphs(monkeypatch)

    def compare(work):
        results = []
        for graphs in (False, True):
            monkeypatch.setattr(replays, "uses_graphs", lambda _, graphs=graphs: graphs)
            mx.random.seed(0)
            with mx.name.NameManager():
                results.append(as_numpy(work()))
        assert_same(results[1], results[0], SAME)
        return len(replayed)

    return compare


def test_gluon_replays_from_the_third_step(with_and_without_graphs):
    assert (
        with_and_without_graphs(lambda: train_gluon(small_network(dropout=0.3), [GPU], steps=6))
        == 4
    )


def test_a_module_replays_training_and_prediction(with_and_without_graphs):
    def fit():
        return fitted(mx.mod.Module(symbol(), context=GPU), mx.io.NDArrayIter(IMAGES, LABELS, 8))

    assert with_and_without_graphs(fit) == (8 - 2) + (8 - 2)


def warmed_up(steps=4):
    network, x = small_network(dropout=0.3), nd.array(values(4, 3, 8, 8), GPU)
    network.initialize(mx.init.Xavier(), GPU)
    x.attach_grad()
    for _ in range(steps):
        with autograd.record():
            y = network(x)
        y.backward()
    return network, x


def everything(network, x):
    parameters = network.collect_params().values()
    return x.grad, [p.data() for p in parameters], [p.grad() for p in parameters if p._grad]


def two_calls_before_one_backward_pass():
    network, x = warmed_up()
    with autograd.record():
        first, second = network(x), network(x * 2)
        loss = first * second
    loss.backward()
    return first, second, everything(network, x)


def a_graph_that_is_retained_after_the_capture():
    network, x = warmed_up()
    with autograd.record():
        y = network(x)
    y.backward(retain_graph=True)
    with autograd.record():
        network(x * 3).backward()
    y.backward(nd.array(values(4, 4), GPU))
    return everything(network, x)


def a_gradient_penalty():
    network, x = warmed_up()
    with autograd.record():
        penalty = autograd.grad(network(x), [x], create_graph=True)[0].square()
    penalty.backward()
    return everything(network, x)


def weights_that_change_and_outputs_that_are_kept():
    network, x = warmed_up(0)
    outputs = [network(x + step) for step in range(4)]
    network[-1].bias.set_data(nd.ones(4))
    return *outputs, network(x), network(x[:2])


def an_update_between_two_backward_passes():
    network, x = warmed_up()
    trainer = gluon.Trainer(network.collect_params(), "sgd", {"learning_rate": 0.5})
    for _ in range(2):
        with autograd.record():
            y = network(x)
        y.backward(retain_graph=True)
        trainer.step(1)
        y.backward(nd.array(values(4, 4), GPU))
    return everything(network, x)


@pytest.mark.parametrize("replayed", [False, True])
def test_an_executors_second_backward_pass_keeps_the_activations(replayed, monkeypatch):
    monkeypatch.setattr(replays, "uses_graphs", lambda _: replayed)
    if not REAL_GPUS:
        record_graphs(monkeypatch)

    def work(context):
        x = mx.sym.var("x")
        for name in "abc":
            x = mx.sym.FullyConnected(x, num_hidden=3, name=name).tanh()
        executor, head = x.simple_bind(context, x=(2, 3)), nd.ones((2, 3), context)
        for seed, array in enumerate(executor.arg_arrays):
            array[:] = values(*array.shape, seed=seed)
        for _ in range(4):
            executor.forward(is_train=True)
            executor.backward(head)
            executor.arg_dict["a_bias"][:] += 0.1
            executor.backward(head * 2)
        return executor.grad_dict["c_bias"]

    assert_as_on_cpu(work)


@pytest.mark.parametrize(
    "work",
    [
        an_update_between_two_backward_passes,
        two_calls_before_one_backward_pass,
        a_graph_that_is_retained_after_the_capture,
        a_gradient_penalty,
        weights_that_change_and_outputs_that_are_kept,
    ],
)
def test_what_one_set_of_buffers_could_spoil(work, with_and_without_graphs):
    assert with_and_without_graphs(work) >= 3


@pytest.mark.parametrize("last", [mx.sym.cbrt, lambda x: mx.sym.contrib.box_nms(x.tile(2))])
def test_a_graph_that_needs_the_host_is_not_captured(last, with_and_without_graphs):
    def train():
        network = small_network()
        network.add(gluon.nn.HybridLambda(lambda _, x: last(x)))
        return train_gluon(network, [GPU])

    assert with_and_without_graphs(train) == 0


def test_a_graph_is_compiled_once_the_script_has_run_long_enough(
    with_and_without_graphs, monkeypatch
):
    compiled = []
    monkeypatch.setattr(replays, "_LEAST_TO_COMPILE", 5)
    monkeypatch.setattr(tuning, "seconds_of", lambda *_: 15.0)  # 4 replays would save about 17 s
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(1) or function)
    with_and_without_graphs(lambda: train_gluon(small_network(dropout=0.3), [GPU], steps=6))
    assert not compiled
    with_and_without_graphs(lambda: train_gluon(small_network(dropout=0.3), [GPU], steps=8))
    assert compiled == [1]


def test_a_graph_that_cannot_be_compiled_runs_as_it_was(monkeypatch, caplog):
    def without_a_compiler(*_, **__):
        raise OSError("no C compiler")

    expected = train_gluon(small_network(), [GPU])
    monkeypatch.setenv(replays.COMPILE_VARIABLE, "1")
    monkeypatch.setattr(replays, "_LEAST_TO_COMPILE", 5)
    monkeypatch.setattr(torch, "compile", without_a_compiler)
    assert_same(train_gluon(small_network(), [GPU]), expected, SAME)
    assert caplog.text.count("torch.compile failed, so training is slower: no C compiler") == 1


@pytest.mark.slow
def test_compiled_steps_equal_plain_ones(monkeypatch, caplog):
    def work():
        module = mx.mod.Module(symbol(), context=GPU)
        with mx.name.NameManager():
            weights = train_gluon(small_network(dropout=0.3), [GPU])
        return weights, list(fitted(module, mx.io.NDArrayIter(IMAGES, LABELS, 8))[0][0].values())

    expected = as_numpy(work())
    monkeypatch.setenv(replays.COMPILE_VARIABLE, "1")
    monkeypatch.setattr(replays, "_LEAST_TO_COMPILE", 5)
    assert_same(work(), expected, 1e-3)
    assert caplog.text.count("Compiled a graph") == 2


@pytest.fixture
def on_meta(monkeypatch):
    """Gives a context within which every GPU's work must stay on the device."""
    monkeypatch.setattr(devices, "device_of", lambda index: torch.device("meta"))
    devices.place_at.cache_clear()

    @contextlib.contextmanager
    def checking():
        with NoHostTensors():
            yield
            nd.waitall()

    yield checking
    devices.place_at.cache_clear()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    "optimizer", ["sgd", "nag", "adam", "rmsprop", "adagrad", "adadelta", "lamb", "ftml", "ftrl"]
)
def test_a_gluon_step_on_two_gpus_stays_on_the_device(
    optimizer, hybridized, dtype, on_meta, no_fallback
):
    contexts, network = [mx.gpu(0), mx.gpu(1)], small_network(hybridized, dropout=0.3)
    network.initialize()
    network(nd.ones((2, 3, 8, 8)))
    network.cast(dtype)
    network.collect_params().reset_ctx(contexts)
    options = {"multi_precision": dtype == "float16"}
    trainer = gluon.Trainer(network.collect_params(), optimizer, options, kvstore=None)
    store, loss = mx.kv.create("device"), gluon.loss.SoftmaxCrossEntropyLoss()
    grads = [each.list_grad() for each in network.collect_params().values() if each._grad]
    store.init(
        list(range(len(grads))), [nd.zeros(each[0].shape, dtype=each[0].dtype) for each in grads]
    )

    def step():
        with autograd.record():
            losses = [
                loss(network(nd.ones((4, 3, 8, 8), c, dtype)), nd.zeros(4, c, dtype))
                for c in contexts
            ]
        autograd.backward(losses)
        store.pushpull(list(range(len(grads))), grads)
        if dtype == "float32":
            gluon.utils.clip_global_norm([each[0] for each in grads], 1, check_isfinite=False)
        trainer.step(8)
        return losses

    step()  # the store takes its first values from the host
    with on_meta():
        assert [each.shape for each in step()] == [(4,), (4,)]


def test_a_bound_symbols_step_stays_on_the_device(on_meta, no_fallback):
    executor, update = (
        symbol().simple_bind(GPU, data=(4, 3, 8, 8)),
        mx.optimizer.get_updater(mx.optimizer.SGD(0.9)),
    )
    with on_meta():
        for _ in range(2):
            (output,) = executor.forward(is_train=True)
            executor.backward()
            update(list(range(len(executor.arg_arrays))), executor.grad_arrays, executor.arg_arrays)
    assert output.shape == (4, 4)


def test_a_read_is_caught_on_the_meta_device(on_meta):
    with pytest.raises(RuntimeError, match="meta"), on_meta():
        nd.ones(1, GPU).asscalar()

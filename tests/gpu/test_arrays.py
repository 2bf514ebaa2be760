"""NDArrays and their gradients behave on a GPU as they do in real MXNet on the CPU."""

import copy
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import mxtrain
from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import (
    CPU,
    GPU,
    REAL_GPUS,
    as_numpy,
    assert_as_on_cpu,
    assert_same,
    needs_two_gpus,
    values,
)

pytestmark = pytest.mark.torch
nd, autograd = mx.nd, mx.autograd


def variable(context, *shape, seed=0, request="write", dtype="float32"):
    array = nd.array(values(*shape, seed=seed) * 3, context, dtype)
    array.attach_grad(request)
    return array


def views_share_memory_and_results_do_not(c):
    x = nd.array(values(4, 3, 2), c)
    parts = [x[1], x[1:3], x.reshape(-1), x[2, 1:], x[:, 1], x.T, nd.reshape(x, (-1,)), x.flatten()]
    parts += [
        nd.identity(x),
        x.detach(),
        x.astype("float32"),
        nd.broadcast_to(x, x.shape),
        x[None, 1],
    ]
    for number, part in enumerate(parts):
        part += number
    return x, parts


def a_convolutions_result_has_views_too(c):
    y = nd.Convolution(
        *(nd.array(values(2, 2, 3, 3), c) for _ in range(2)),
        kernel=(3, 3),
        pad=(1, 1),
        num_filter=2,
        no_bias=True,
    )
    flat = y.reshape(-1)
    flat[3:9] = 7
    return y, flat


def assignments(c):
    x = nd.array(values(4, 5), c)
    x[1:, ::-2] = 3
    x[0] = np.arange(5)
    x[[1, 3], [0, 2]] = nd.array([8, 9], c)
    x[1:] = x[:-1].copy()
    x[2, 1:3] = nd.array([4, 5])
    return x, x[nd.array([3, 0], c)], x[::-1, 1]


def a_variable_behind_blockgrad_gets_zeros_and_is_fresh(c):
    x, blocked, unused = (variable(c, 3, seed=seed) for seed in range(3))
    blocked.grad[:] = unused.grad[:] = 5
    with autograd.record():
        y = x * nd.BlockGrad(blocked)
    y.backward()
    return [(each.grad, each._fresh_grad) for each in (x, blocked, unused)]


def a_backward_pass_takes_its_results_off_the_tape(c):
    w, state, found = variable(c, 3), nd.ones(3, c), []
    for _ in range(3):
        with autograd.record():
            state = nd.tanh(state * w)
        state.backward()
        found.append(w.grad.copy())
    return found


def gradients_add_up_over_a_retained_graph(c):
    x = variable(c, 3, request="add")
    with autograd.record():
        y = nd.exp(x[1:]).reshape(2, 1)
    y.backward(retain_graph=True)
    y.backward(nd.array([[2], [3]], c))
    return x.grad


def a_script_may_overwrite_what_the_tape_holds(c):
    x, constant = variable(c, 3), nd.ones(3, c)
    with autograd.record():
        y = x * x * constant
    x[:], constant[:] = 2, 3
    y.backward()
    return x.grad


def gradients_of_gradients(c):
    x, found = variable(c, 3), []
    for function in (nd.sin, nd.cbrt):  # the second has no translation
        with autograd.record():
            (first,) = autograd.grad(function(nd.square(x)), [x], create_graph=True)
            penalty = nd.square(first)
        penalty.backward()
        found += [first, x.grad.copy()]
    return found


def one_graph_spans_the_cpu_and_a_gpu(c):
    before, middle, after = variable(CPU, 3), variable(c, 3, seed=1), variable(CPU, 3, seed=2)
    with autograd.record():
        hidden = nd.tanh(before).copyto(c) * middle
        loss = hidden.copyto(CPU) * after + before
    assert loss.context == CPU
    by_grad = autograd.grad(loss, [before, middle], retain_graph=True)
    loss.backward()
    return loss, by_grad, [each.grad for each in (before, middle, after)]


def a_loss_head_behind_blockgrad_still_trains(c):
    x = variable(c, 2, 3)
    with autograd.record():
        y = nd.BlockGrad(nd.SoftmaxOutput(x, nd.array([0, 2], c)))
    y.backward()
    return x.grad


def integers_have_gradients(c):
    x = variable(c, 4, dtype="int32")
    with autograd.record():
        y = nd.tile(x * x, 2).astype("float32") * 2
    y.backward()
    return y, x.grad


def a_scripts_own_function(c):
    class Scaled(autograd.Function):
        def forward(self, x, ids):
            self.save_for_backward(y := nd.sigmoid(x) * ids.astype("float32"))
            return y, y + 1

        def backward(self, first, second):
            assert first.context == c
            return self.saved_tensors[0] * first - second, nd.zeros(3, c, "int32")

    x = variable(c, 3)
    with autograd.record():
        first, second = Scaled()(x * 2, nd.array([1, 2, 3], c, "int32"))
        loss = first * second
    loss.backward()
    return loss, x.grad


def an_operator_that_falls_back_changes_its_inputs(c):
    weight, history = nd.array(values(4, 2), c), nd.zeros((4, 1), c)
    grad = nd.array(values(4, 2, seed=1), c)
    nd.contrib.group_adagrad_update(weight, grad.tostype("row_sparse"), history, 0.1, out=weight)
    return weight, history


def sparse_arrays(c):
    rows = nd.array(values(4, 5) * (values(4, 5, seed=1) > 0.5), c).tostype("csr")
    weight = nd.array(values(5, 2), c)
    weight.attach_grad(stype="row_sparse")
    with autograd.record():
        y = nd.sparse.dot(rows, weight)
    y.backward()
    assert (rows.context, y.context, (rows * 2).context) == (c, c, c)
    return y, weight.grad, weight.grad.indices, (rows * 2).stype, rows[1:3], rows.tostype("default")


def a_gradient_passes_through_a_cast_to_integers(c):
    x, unused = variable(c, 3), variable(c, 3)
    unused.attach_grad("null")
    with autograd.record():
        whole = (x * 9 + unused).astype("int32").astype("float32") + nd.cast(x, "int64").astype(
            "float32"
        )
    whole.backward(nd.array([1.5, 2, 3], c))
    return whole, x.grad, unused.grad


def numpy_style_arrays(c):
    x = mx.np.array(values(3, 4), ctx=c)
    x.attach_grad()
    with mx.np_shape():
        with autograd.record():
            y = mx.np.tensordot(mx.np.tanh(x[1:]) + mx.np.zeros(4, ctx=c), x.T, 1)
            loss = mx.np.where(y > 0, y, y * y).sum() / 2
        loss.backward()
        assert (loss.ctx, type(x.grad)) == (c, mx.np.ndarray)
        return loss.asnumpy(), x.grad, x[x > 0], [mx.np.shares_memory(x[:2], x[n]) for n in (1, 2)]


@pytest.mark.parametrize(
    "work",
    [
        views_share_memory_and_results_do_not,
        a_convolutions_result_has_views_too,
        assignments,
        a_variable_behind_blockgrad_gets_zeros_and_is_fresh,
        a_backward_pass_takes_its_results_off_the_tape,
        gradients_add_up_over_a_retained_graph,
        a_script_may_overwrite_what_the_tape_holds,
        gradients_of_gradients,
        one_graph_spans_the_cpu_and_a_gpu,
        a_loss_head_behind_blockgrad_still_trains,
        integers_have_gradients,
        a_scripts_own_function,
        an_operator_that_falls_back_changes_its_inputs,
        a_gradient_passes_through_a_cast_to_integers,
        sparse_arrays,
        numpy_style_arrays,
    ],
)
def test_as_in_mxnet(work):
    assert_as_on_cpu(work)


def in_place_while_recording(c):
    x, total = variable(c, 3), nd.ones(3, c)
    with autograd.record():
        total *= x


def backward_twice(c):
    x = variable(c, 3)
    with autograd.record():
        y = x * x
        z = y * 2
    y.backward()
    z.backward()


@pytest.mark.parametrize(
    "work",
    [
        in_place_while_recording,
        backward_twice,
        lambda c: nd.ones(3, c).backward(),
        lambda c: nd.ones(3, c) + nd.ones(4, c),
        lambda c: nd.ones(3, c) + nd.ones(3, c, "float16"),
        lambda c: nd.ones(3, c).reshape(2, 2),
        lambda c: nd.ones(3, c)[3],
        lambda c: nd.relu(nd.ones(3, c), out=nd.ones(4, c)),
        lambda c: nd.gather_nd(nd.ones((2, 3), c), nd.array([[0], [3]], c)).asnumpy(),
    ],
)
def test_what_mxnet_refuses_raises_the_same_error(work):
    if REAL_GPUS and "gather_nd" in work.__code__.co_names:
        pytest.skip("CUDA stops the process at an index that is out of range")
    with pytest.raises(Exception) as expected:
        work(CPU)
    with pytest.raises(expected.type):
        work(GPU)


def test_a_fallback_is_logged_once_by_name_and_float16_takes_float32_kernels(fallbacks, caplog):
    x = nd.array(values(2, 3, 3))
    for _ in range(3):
        assert_same(
            nd.linalg.det(x.astype("float16").copyto(GPU)), nd.linalg.det(x).astype("float16"), 1e-2
        )
    assert fallbacks == {"_linalg_det": 3}
    assert caplog.text.count("_linalg_det runs in MXNet on the CPU") == 1


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (lambda: autograd.get_symbol(nd.ones(1, GPU)), "autograd.get_symbol"),
        (lambda: mx.rtc.CudaModule("source"), "mx.rtc"),
        (lambda: mx.sym.var("x").get_backend_symbol("TensorRT"), "TensorRT"),
        (lambda: nd.zeros(1, GPU).astype(np.dtype([("bfloat16", np.uint16)])), "bfloat16"),
    ],
)
def test_what_cannot_be_right_is_refused_by_name(work, name):
    with pytest.raises(mxtrain.JobError, match=name):
        work()


def test_syncbatchnorm_across_gpus_is_refused_and_does_not_hang():
    layer = mx.gluon.contrib.nn.SyncBatchNorm(2, num_devices=2)
    layer.initialize(ctx=GPU)
    assert layer(nd.ones((2, 2, 1, 1), GPU)).shape == (2, 2, 1, 1)
    with (
        pytest.raises(mxtrain.JobError, match=r"SyncBatchNorm .* Use BatchNorm"),
        autograd.record(),
    ):
        layer(nd.ones((2, 2, 1, 1), GPU))


@needs_two_gpus
def test_the_gpus_are_reported_and_each_has_its_own_random_numbers():
    count = mx.context.num_gpus()
    assert count >= 2 and list(mx.test_utils.list_gpus()) == list(range(count))
    assert mx.runtime.Features().is_enabled("CUDA")
    assert 0 < mx.context.gpu_memory_info(1)[0] <= mx.context.gpu_memory_info(1)[1]
    with pytest.raises(mx.MXNetError, match=rf"no gpu\({count}\)"):
        nd.zeros(1, mx.gpu(count))

    def draw(seed):
        mx.random.seed(seed)
        return [nd.random.normal(shape=4, ctx=mx.gpu(n)).asnumpy().tolist() for n in range(2)]

    first = draw(1)
    assert first == draw(1) != draw(2)
    assert first[0] != first[1]


def test_stock_mxnet_loads_what_is_saved_and_pickled(tmp_path):
    arrays = {"dense": nd.array(values(2, 3), GPU), "sparse": nd.ones((2, 2), GPU).tostype("csr")}
    nd.save(str(tmp_path / "saved"), arrays)
    (tmp_path / "pickled").write_bytes(pickle.dumps(arrays))
    for twin in (copy.deepcopy(arrays), pickle.loads(pickle.dumps(arrays))):  # noqa: S301
        assert [(x.context, x.stype) for x in twin.values()] == [(GPU, "default"), (GPU, "csr")]
        assert_same(twin, arrays, 0)
    program = """
import pickle
from mxtrain.runtime.mxnet_import import mx
for arrays in mx.nd.load("saved"), pickle.load(open("pickled", "rb")):
    print({name: array.asnumpy().tolist() for name, array in arrays.items()})
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == [str({n: x.tolist() for n, x in as_numpy(arrays).items()})] * 2


def test_dlpack_shares_the_memory():
    x = nd.zeros(3, GPU)
    nd.from_dlpack(x.to_dlpack_for_write())[:] = 2
    nd.waitall()
    assert x.asnumpy().tolist() == [2, 2, 2]


def test_a_data_loaders_workers_fork_beside_a_gpu():
    assert nd.dot(*nd.ones((2, 200, 200), GPU)).sum().asscalar() == 200**3
    data = mx.gluon.data.ArrayDataset(values(12, 3))
    loader = mx.gluon.data.DataLoader(data, 4, num_workers=2, pin_memory=True, timeout=60)
    assert_same(nd.concat(*[batch.as_in_context(GPU) for batch in loader], dim=0), values(12, 3), 0)


def test_threads_train_side_by_side():
    def train(context, found, seed):
        weight, update = (
            variable(context, 50, seed=seed),
            mx.optimizer.get_updater(mx.optimizer.Adam()),
        )
        for _ in range(100):
            with autograd.record():
                loss = weight * weight
            loss.backward()
            update(0, weight.grad, weight)
        found[seed] = weight

    def side_by_side(context):
        found = {}
        threads = [threading.Thread(target=train, args=(context, found, seed)) for seed in range(3)]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        return found

    assert len(assert_as_on_cpu(side_by_side)) == 3

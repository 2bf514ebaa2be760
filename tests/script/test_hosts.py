"""A script gives the same results on two hosts as on one."""

import json

import pytest

from tests.script.helpers import assert_fails, assert_succeeds, script_job

pytestmark = pytest.mark.slow
GLUON = """
import mxnet as mx
hosts = len(json.loads(os.environ["SM_HOSTS"]))
free = mx.gluon.Parameter("free", shape=(1,))
frozen = mx.gluon.Parameter("frozen", shape=(1,), lr_mult=0)
for each in (free, frozen):
    each.initialize(mx.init.Constant(1 if host == "algo-1" else 9))
trainer = mx.gluon.Trainer([free, frozen], "sgd", {{"learning_rate": 1}}, {options})
for step in range(4):
    if step == 2:
        trainer.set_learning_rate(0.01)
    with mx.autograd.record():
        loss = -(free.data() + frozen.data())
    loss.backward()
    trainer.step(hosts)
weights = [round(float(each.data().asscalar()), 4) for each in (free, frozen)]
print(json.dumps([bool(trainer._update_on_kvstore), *weights]))
"""


def logs_of(folder, script, hosts=2, **options):
    with script_job(folder, {"train.py": script}, hosts).start(**options) as job:
        assert_succeeds(job)
    return [job.log(host) for host in job.trees]


def test_a_new_learning_rate_and_lr_mult_count(tmp_path):
    logs = logs_of(tmp_path, GLUON.format(options="'dist_sync'"))
    # Either host may be the store's first, whose weights both start from.
    assert any(
        all(each in log for log in logs) for each in ("false, 3.02, 1.0]", "false, 11.02, 9.0]")
    )


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ("'dist_async'", {}),
        ("'dist_sync', update_on_kvstore=True", {}),
        ("'dist_sync'", {"MXNET_UPDATE_ON_KVSTORE": "1"}),
    ],
)
def test_the_servers_update_where_the_script_chooses_that(tmp_path, options, variables):
    logs = logs_of(tmp_path, GLUON.format(options=options), env=variables)
    assert all("[true, " in log for log in logs)


def test_sparse_weights_still_train_on_the_servers(tmp_path):
    script = """
        import mxnet as mx
        table = mx.gluon.contrib.nn.SparseEmbedding(4, 1, weight_initializer="zeros")
        table.initialize()
        trainer = mx.gluon.Trainer(table.collect_params(), "sgd", {"learning_rate": 1}, "dist_sync")
        with mx.autograd.record():
            loss = -table(mx.nd.array([0, int(host[-1])]))
        loss.backward()
        trainer.step(1)
        print(table(mx.nd.arange(4)).asnumpy().ravel())
    """
    assert all("[2. 1. 1. 0.]" in log for log in logs_of(tmp_path, script))


def test_a_module_saves_its_optimizers_state_and_hosts_start_alike(tmp_path):
    script = """
        import pickle
        import mxnet as mx, numpy as np
        mx.random.seed(int(host[-1]))
        scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
        module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
        data = mx.io.NDArrayIter(np.eye(4) * int(host[-1]), np.arange(4) % 2, 2)
        save = mx.callback.module_checkpoint(module, "saved", save_optimizer_states=True)
        options = {"optimizer_params": {"momentum": 0.9}, "epoch_end_callback": save}
        module.fit(data, num_epoch=2, kvstore="dist_sync", **options)
        states = pickle.load(open("saved-0002.states", "rb"))
        arrays = [*module.get_params()[0].values(), *states.values()]
        print("seen", json.dumps([each.asnumpy().ravel().tolist() for each in arrays]))
    """
    first, second = (
        json.loads(log.partition("seen ")[2].splitlines()[0]) for log in logs_of(tmp_path, script)
    )
    assert first == second
    assert len(first) == 4
    assert all(map(any, first))


def test_hosts_that_write_different_files_of_one_name_fail(tmp_path):
    script = "open(os.environ['SM_MODEL_DIR'] + '/model.txt', 'w').write(host)"
    with script_job(tmp_path, {"train.py": script}, 2).start() as job:
        assert_fails(job, "algo-1 and algo-2 wrote different files named 'model.txt'")
    assert [(tree.model / "model.txt").read_text() for tree in job.trees.values()] == [*job.trees]


def test_equal_files_and_files_of_other_names_are_no_clash(tmp_path):
    script = """
        for name, text in (("same.txt", "same"), (f"{host}.txt", host)):
            open(f"{os.environ['SM_MODEL_DIR']}/{name}", "w").write(text)
    """
    assert not any("different files" in log for log in logs_of(tmp_path, script))


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_sweep_goes_on_after_a_fit_that_fails(tmp_path, hosts):
    script = """
        import numpy as np, mxtrain
        x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
        for given in ({"epochz": 1}, {"learning_rate": 1e30}, {"learning_rate": 0.1}):
            try:
                result = mxtrain.fit("mlp", (x, x[:, 0] > 0), batch_size=8, epochs=2, **given)
                print("trained for", result.steps)
            except mxtrain.JobError:
                print("gave up on", *given)
    """
    for log in logs_of(tmp_path, script, hosts):
        lines = ["gave up on epochz", "gave up on learning_rate", f"trained for {16 // hosts}"]
        assert all(line in log for line in lines), log

"""Scripts on real servers, where AWS's image hangs or corrupts the weights."""

import json
import socket

import pytest

from mxtrain.supervisor.addresses import reserve_port
from tests.script.helpers import assert_fails, assert_succeeds, script_job

pytestmark = pytest.mark.slow
STORE = """
import mxnet as mx
store = mx.kv.create({kind!r})
weight = mx.nd.zeros(2)
store.init("w", weight)
def step(count):
    for _ in range(count):
        store.push("w", mx.nd.ones(2))
        store.pull("w", out=weight)
        weight.wait_to_read()
"""
SCHEDULE = """
import mxnet as mx
class Halving(mx.lr_scheduler.LRScheduler):
    def __call__(self, update):
        return float(self.rates[update - 1])
"""


def on_a_store(rest, kind="dist_sync"):
    return STORE.format(kind=kind) + rest


def test_uneven_batch_counts_end_the_job(tmp_path):
    script = on_a_store("step(3 if host == 'algo-1' else 4)")
    with script_job(tmp_path, {"train.py": script}, 2).start() as job:
        assert_fails(job, "algo-1: uneven batch counts", "after 3 steps", "algo-2 was waiting")


def test_an_exception_under_a_shell_that_ignores_it_ends_the_job(tmp_path):
    script = on_a_store("step(2); host == 'algo-2' and 1 / 0; step(2)")
    files = {"run.sh": "python train.py\ntrue", "train.py": script}
    with script_job(tmp_path, files, 2).start() as job:
        assert_fails(job, "algo-2: train.py raised ZeroDivisionError", "train.py:")


def test_servers_run_the_scripts_own_scheduler_on_the_given_port(tmp_path):
    script = on_a_store(
        "import numpy, schedule\n"
        "halving = schedule.Halving()\n"
        "halving.rates = [numpy.int64(1), 0.5, 0.25]\n"
        "store.set_optimizer(mx.optimizer.SGD(lr_scheduler=halving))\n"
        "step(3)\n"
        "print(json.dumps([os.environ['DMLC_PS_ROOT_PORT'], weight.asnumpy().tolist()]))"
    )
    with reserve_port("127.0.0.1") as holder:
        port = holder.getsockname()[1]
        given = {"sagemaker_parameter_server_enabled": "true", "_ps_port": port, "_ps_verbose": 1}
        with script_job(tmp_path, {"train.py": script, "schedule.py": SCHEDULE}, 2, **given) as job:
            assert_succeeds(job.start())
    assert all(json.dumps([str(port), [-3.5, -3.5]]) in job.log(host) for host in job.trees)
    assert f"port={port}" in job.log()  # the servers' verbose lines


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (SCHEDULE, "cannot load Halving, which is defined in the main script"),
        ("from schedule import *\n", "raised AttributeError"),
    ],
    ids=["does not load", "raises"],
)
def test_an_optimizer_that_fails_on_the_servers_ends_the_job(tmp_path, definition, cause):
    use = "store.set_optimizer(mx.optimizer.SGD(lr_scheduler=Halving())); step(1); print('went on')"
    files = {"train.py": on_a_store(definition + use), "schedule.py": SCHEDULE}
    with script_job(tmp_path, files).start() as job:
        assert_fails(job, "algo-1: the server", cause)
    assert "went on" not in job.log()


def test_an_asynchronous_store_allows_uneven_batch_counts(tmp_path):
    rest = (
        "store._send_command_to_servers(0, 'accumulate'); store._barrier()\n"
        "step(1) if host == 'algo-1' else (time.sleep(2), step(5), print(weight.asnumpy()))"
    )
    with script_job(tmp_path, {"train.py": on_a_store(rest, "dist_async")}, 2).start() as job:
        assert_succeeds(job)
    assert "[6. 6.]" in job.log("algo-2")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with script_job(tmp_path, {"train.py": ""}, 2, _ps_port=port).start() as job:
            assert_fails(job, f"algo-1: cannot listen on _ps_port={port}")

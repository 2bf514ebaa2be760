"""Faults injected into real processes. Every host must fail with the true cause and clean up."""

import contextlib
import os
import signal
import socket
import sys

import pytest

from mxtrain.supervisor.addresses import reserve_port
from tests.support.jobs import SABOTEUR, Cluster, assert_identical, local, wait_for, weights_of

ENDLESS = {"network": "mlp", "epochs": 10**6, "checkpoint_epochs": 0}
TRAINING = "Epoch[1] Train-accuracy"


def assert_all_fail(cluster, *words, hosts=("algo-1", "algo-2")):
    assert cluster.wait(*hosts) == [1] * len(hosts)
    for host in hosts:
        assert all(word in cluster.failure(host) for word in words), cluster.failure(host)
        assert not cluster.trees[host].success.exists()
        assert not cluster.children(host)


@pytest.mark.parametrize(
    ("host", "act", "cause"),
    [
        ("algo-2", "raise", "algo-2: the worker raised ZeroDivisionError: the saboteur struck"),
        pytest.param(
            "algo-1",
            "segfault",
            "algo-1: the worker crashed with a segfault",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "algo-2", "exhaust", "algo-2: the worker ran out of memory", marks=pytest.mark.slow
        ),
    ],
)
def test_a_worker_fails(tmp_path, blobs, host, act, cause):
    with Cluster(tmp_path, {"train": blobs}, **ENDLESS) as cluster:
        assert_all_fail(cluster.start(command=[*SABOTEUR, host, "step:5", act]), cause)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "role"), [("algo-2", "worker"), ("algo-2", "server"), ("algo-1", "scheduler")]
)
def test_a_process_is_killed(tmp_path, blobs, host, role):
    with Cluster(tmp_path, {"train": blobs}, **ENDLESS).start() as cluster:
        os.kill(cluster.wait_for_log(TRAINING).children(host)[role], signal.SIGKILL)
        assert_all_fail(cluster, f"{host}: the {role} was killed")


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "survivor"), [("algo-1", "algo-2"), ("algo-2", "algo-1")])
def test_a_supervisor_is_killed(tmp_path, blobs, victim, survivor):
    with Cluster(tmp_path, {"train": blobs}, **ENDLESS).start() as cluster:
        cluster.wait_for_log(TRAINING).processes[victim].kill()
        assert_all_fail(cluster, f"{victim}: the supervisor was killed", hosts=[survivor])
        wait_for(lambda: not cluster.children(victim), "the orphans to die")


@pytest.mark.slow
def test_a_host_freezes(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, heartbeat_timeout=4, **ENDLESS).start() as cluster:
        cluster.wait_for_log(TRAINING)
        for pid in (cluster.processes["algo-2"].pid, *cluster.children("algo-2").values()):
            os.kill(pid, signal.SIGSTOP)
        assert_all_fail(cluster, "algo-2: ", "frozen", hosts=["algo-1"])


@pytest.mark.slow
@pytest.mark.parametrize(("present", "absent"), [("algo-1", "algo-2"), ("algo-2", "algo-1")])
def test_a_host_never_starts(tmp_path, blobs, present, absent):
    with Cluster(tmp_path, {"train": blobs}, startup_timeout=2.5).start(present) as cluster:
        assert_all_fail(cluster, f"waiting for {absent}", "startup_timeout", hosts=[present])
        assert f"Waiting for {absent}" in cluster.log(present)


@contextlib.contextmanager
def taken_ports(count):
    """Listeners that never answer, on a run of ports."""
    while True:
        with contextlib.ExitStack() as listeners:
            with reserve_port("127.0.0.1") as free:
                first = free.getsockname()[1]
            try:
                for port in range(first, first + count):
                    listeners.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            yield {"MXTRAIN_PORT": str(first)}
            return


@pytest.mark.slow
def test_one_taken_port_is_skipped(tmp_path, blobs):
    with taken_ports(1) as env, Cluster(tmp_path, {"train": blobs}, epochs=1) as cluster:
        assert cluster.start(env=env).wait() == [0, 0]


@pytest.mark.slow
def test_all_ports_are_taken(tmp_path, blobs):
    with taken_ports(4) as env, Cluster(tmp_path, {"train": blobs}) as cluster:
        assert_all_fail(cluster.start(env=env), "algo-1", "all taken", "MXTRAIN_PORT")


@pytest.mark.slow
def test_the_model_folder_cannot_be_written(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, **ENDLESS) as cluster:
        cluster.trees["algo-1"].model.unlink()
        cluster.trees["algo-1"].model.touch()
        assert_all_fail(cluster.start(), "algo-1: Cannot write", "model")


def test_hosts_with_different_hyperparameters_are_refused(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, epochs=3) as cluster:
        (cluster.trees["algo-2"].config / "hyperparameters.json").write_text('{"epochs": "4"}')
        assert_all_fail(cluster.start(), "algo-1 and algo-2 disagree on epochs (3 and 4)")


@pytest.mark.slow
def test_a_stall_is_found_and_its_stacks_are_logged(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, stall_timeout=2, **ENDLESS) as cluster:
        cluster.start(command=[*SABOTEUR, "algo-2", "step:9", "hang"])
        assert_all_fail(cluster, "algo-2: the worker stalled")
        assert "in strike" in cluster.log("algo-2")


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["step:1", "validation"])
def test_a_slow_first_step_or_a_long_validation_is_no_stall(tmp_path, blobs, moment):
    strike = ["--", *SABOTEUR, "algo-2", moment, "dawdle"]
    given = {"stall_timeout": 2, "epochs": 1, "batch_size": 2, "network": "mlp"}
    assert "Model written" in local(tmp_path, {"train": blobs}, hosts=2, extra=strike, **given)


@pytest.mark.slow
def test_restarts_end_in_the_weights_of_an_undisturbed_run(tmp_path, blobs):
    recipe = {"network": "cnn", "epochs": 40, "dropout": 0.2, "batch_size": 26, "log_interval": 50}
    local(tmp_path / "whole", {"train": blobs}, hosts=2, **recipe)
    with Cluster(tmp_path / "job", {"train": blobs}, max_restarts=2, **recipe).start() as cluster:
        for epoch, host, role in ((2, "algo-2", "server"), (20, "algo-1", "worker")):
            cluster.wait_for_log(f"Epoch[{epoch}] Train-accuracy")
            os.kill(cluster.children(host)[role], signal.SIGKILL)
        assert cluster.wait() == [0, 0]
        assert "Restart 2 of 2" in cluster.log()
    assert_identical(weights_of(tmp_path / "job"), weights_of(tmp_path / "whole"))


@pytest.mark.slow
def test_a_users_error_is_not_retried(tmp_path, blobs):
    log = local(tmp_path, {"train": blobs}, hosts=2, expect=1, max_restarts=3, learning_rate=1e30)
    assert "NaN" in (tmp_path / "output/failure").read_text()
    assert "Restart" not in log


def test_a_programs_own_error_is_not_retried(tmp_path, blobs):
    program = ["--", sys.executable, "-c", "raise KeyError('mine')"]
    log = local(tmp_path, {"train": blobs}, expect=1, max_restarts=3, extra=program)
    assert "KeyError: 'mine'" in (tmp_path / "output/failure").read_text()[:1024]
    assert "Restart" not in log


@pytest.mark.slow
@pytest.mark.parametrize("joins", ["algo-1", "algo-2"])
def test_a_program_that_trains_on_one_host_only_does_not_hang(tmp_path, blobs, joins):
    is_chosen = f"os.environ['SAGEMAKER_BASE_DIR'].endswith('{joins}')"
    program = f"import os, mxtrain; {is_chosen} and mxtrain.fit()"
    with Cluster(tmp_path, {"train": blobs}, startup_timeout=5) as cluster:
        assert_all_fail(cluster.start(command=[sys.executable, "-c", program]), f"{joins}: ")


@pytest.mark.slow
def test_sigterm_ends_the_wait_for_a_third_host(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, hosts=3).start("algo-1", "algo-2") as cluster:
        cluster.wait_for_log("Waiting for algo-3,").processes["algo-2"].terminate()
        assert cluster.wait() == [1, 143]
        assert "algo-2 left while the job was waiting for algo-3" in cluster.failure("algo-1")

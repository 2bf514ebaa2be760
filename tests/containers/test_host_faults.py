import time

import pytest

from tests.support.containers import Containers, docker

pytestmark = pytest.mark.container
ENDLESS = {"network": "mlp", "epochs": 10**6, "checkpoint_epochs": 0}
TRAINING = "Epoch[1] Train-accuracy"


def assert_fail(job, hosts, *words):
    assert job.wait(*hosts) == [1] * len(hosts)
    for host in hosts:
        assert all(word in job.failure(host) for word in words), job.failure(host)


def test_a_late_host_and_a_healed_partition_still_succeed(tmp_path, blobs):
    with Containers(tmp_path, blobs, network="mlp", epochs=150, batch_size=8) as job:
        job.start("algo-2").wait_for_log("Waiting for algo-1 (not in DNS yet)", "algo-2")
        time.sleep(20)
        job.start("algo-1").wait_for_log(TRAINING)
        job.cut_off("algo-2")
        time.sleep(15)
        assert "Model written" not in job.log()
        job.reconnect("algo-2")
        assert job.wait() == [0, 0]


@pytest.mark.parametrize(
    ("harm", "cause"), [("kill", "its host or container went down"), ("pause", "frozen")]
)
def test_a_host_dies_or_freezes(tmp_path, blobs, harm, cause):
    with Containers(tmp_path, blobs, heartbeat_timeout=5, **ENDLESS).start() as job:
        docker(harm, job.wait_for_log(TRAINING).names["algo-2"])
        assert_fail(job, ["algo-1"], "algo-2: ", cause)


def test_a_partition(tmp_path, blobs):
    with Containers(tmp_path, blobs, heartbeat_timeout=5, **ENDLESS).start() as job:
        job.wait_for_log(TRAINING).cut_off("algo-2")
        assert_fail(job, list(job.trees), "algo-1", "algo-2", "partitioned")


def test_a_host_never_starts(tmp_path, blobs):
    with Containers(tmp_path, blobs, startup_timeout=2).start("algo-1") as job:
        assert_fail(job, ["algo-1"], "waiting for algo-2 (not in DNS yet)")


def test_a_host_runs_out_of_memory(tmp_path, blobs):
    with Containers(tmp_path, blobs, hidden_units="6000,6000", **ENDLESS) as job:
        job.start("algo-1").start("algo-2", options=["--memory=600m", "--memory-swap=600m"])
        assert_fail(job, list(job.trees), "algo-2: the ", " ran out of memory")


@pytest.mark.parametrize(
    ("mount", "reason"), [("size=16k", "No space left"), ("ro", "Read-only file system")]
)
def test_the_model_folder_is_full_or_read_only(tmp_path, blobs, mount, reason):
    with Containers(tmp_path, blobs, network="mlp", epochs=1) as job:
        job.start(options=[f"--tmpfs=/opt/ml/model:mode=1777,{mount}"])
        assert_fail(job, list(job.trees), "algo-1: Cannot write /opt/ml/model", reason)


def test_a_full_disk_harms_no_earlier_checkpoint(tmp_path, blobs):
    # Two checkpoints fit. The second run, with room again, must find the second one whole.
    program = "train; rm /opt/ml/checkpoints/*1.safetensors; train"
    with Containers(tmp_path, blobs, hosts=1, network="mlp", epochs=3, batch_size=101) as job:
        disk = "--tmpfs=/opt/ml/checkpoints:mode=1777,size=350k"
        assert job.start(options=[disk], command=["sh", "-c", program]).wait() == [0]
        assert "checkpoint-0-000000003.safetensors: No space left on device" in job.log()
        assert "Resuming after step 2," in job.log()

"""Real Horovod in the image, each host a container."""

import json
from pathlib import Path

import pytest

from tests.script.helpers import EXAMPLES, write_code
from tests.support.containers import HorovodJob, docker, image
from tests.support.jobs import assert_close, local, weights_of

pytestmark = pytest.mark.container
MPI = {"sagemaker_mpi_enabled": "true"}
RANKS = "sagemaker_mpi_num_of_processes_per_host"
DIGITS = Path(__file__).parents[2] / "src/mxtrain/local/digits.npz"


def run(output, program, hosts, ranks, code=EXAMPLES, **given):
    given |= MPI | {RANKS: ranks, "sagemaker_program": program}
    channels = {"code": code, "train": DIGITS}
    return local(output, channels, hosts=hosts, extra=["--image", image()], **given)


@pytest.mark.parametrize("program", ["horovod_gluon.py", "horovod_module.py"])
def test_the_examples_give_one_model_on_any_hosts_and_ranks(tmp_path, program):
    log = run(tmp_path / "1x1", program, 1, 1, epochs=3)
    assert float(log.rpartition("Validation-accuracy=")[2].split()[0]) > 0.85
    for hosts, ranks in ((1, 2), (2, 1), (2, 2)):
        log = run(output := tmp_path / f"{hosts}x{ranks}", program, hosts, ranks, epochs=3)
        assert f"MPI: {hosts * ranks} ranks on {hosts} hosts" in log
        assert "WARNING" not in log
        assert_close(weights_of(output), weights_of(tmp_path / "1x1"), 1e-5)


def test_horovod_and_mpi4py_span_all_ranks_and_every_ranks_file_is_kept(tmp_path):
    script = """
        import socket
        import horovod.mxnet as hvd, mxnet as mx
        hvd.init()
        from mpi4py import MPI
        total = hvd.allreduce(mx.nd.array([hvd.rank()]), average=False).asscalar()
        seen = [hvd.local_rank(), hvd.local_size(), hvd.size(), int(total), socket.gethostname()]
        seen.append(MPI.COMM_WORLD.allgather(hvd.rank()))
        json.dump(seen, open(f"/opt/ml/model/{hvd.rank()}.json", "w"))
        time.sleep(3 * (hvd.rank() == 0))  # the others leave long before
    """
    code = write_code(tmp_path / "source", {"train.py": script})
    run(tmp_path / "out", "train.py", 2, 2, code)
    for rank in range(4):
        seen = json.loads((tmp_path / f"out/model/{rank}.json").read_text())
        assert seen == [rank % 2, 2, 4, 6, f"algo-{rank // 2 + 1}", [0, 1, 2, 3]]


@pytest.mark.parametrize("last_line", ["pass", "hvd.shutdown()"])
def test_a_rank_that_ends_first_finishes_its_queued_operations(tmp_path, last_line):
    script = f"""
        import horovod.mxnet as hvd, mxnet as mx
        hvd.init()
        time.sleep(2 * (hvd.rank() == 0))
        total = hvd.allreduce(mx.nd.array([hvd.rank() + 1]), average=False, name="last")
        if hvd.rank() == 0:
            json.dump(int(total.asscalar()), open("/opt/ml/model/total.json", "w"))
        {last_line}
    """
    run(tmp_path / "out", "train.py", 1, 2, write_code(tmp_path / "source", {"train.py": script}))
    assert (tmp_path / "out/model/total.json").read_text() == "3"


@pytest.mark.parametrize("call", ["broadcast(ones, 0)", "alltoall(ones)"])
def test_an_operation_may_finish_before_the_thread_that_queued_it_runs_again(tmp_path, call):
    # On one CPU, Horovod's thread wakes often and preempts the others. Stock Horovod segfaults.
    script = f"""
        os.environ["HOROVOD_CYCLE_TIME"] = "0.01"
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import horovod.mxnet as hvd, mxnet as mx
        hvd.init()
        ones = mx.nd.ones(1)
        print("Total:", sum(int(hvd.{call}.asscalar()) for _ in range(5000)))
    """
    code = write_code(tmp_path / "source", {"train.py": script})
    assert "Total: 5000" in run(tmp_path / "out", "train.py", 1, 1, code)


def test_a_queued_operation_that_no_other_rank_calls_does_not_hang_the_job(tmp_path):
    script = """
        import horovod.mxnet as hvd, mxnet as mx
        from mxtrain.script.inside import mpi_guard
        mpi_guard.QUEUED_SECONDS = 2
        hvd.init()
        total = hvd.allreduce(mx.nd.ones(1), name=f"only on {hvd.rank()}")
        if hvd.rank() == 0:
            total.wait_to_read()
    """
    code = write_code(tmp_path / "source", {"train.py": script})
    log = run(tmp_path / "out", "train.py", 1, 2, code, expect=1)
    assert "(rank 1): the script ended while algo-1 (rank 0) was waiting for it" in log


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("raise", "rank_saboteur.py raised ZeroDivisionError"),
        ("leave early", "the script ended while"),
        ("be killed", "rank_saboteur.py was killed"),
        ("hang", "the script stalled"),
    ],
)
def test_a_rank_ends_the_job_on_every_host(tmp_path, blobs, act, cause):
    limit = {"sagemaker_mxtrain_stall_timeout": 5} if act == "hang" else {}
    with HorovodJob(tmp_path, blobs, **limit) as job:
        job.train().order(act)
        assert job.wait() == [1, 1]
        for host in job.trees:
            assert job.failure(host).startswith(f"algo-2 (rank 2): {cause}"), job.log(host)


def test_nothing_listens_beyond_the_jobs_address_and_sigterm_ends_all(tmp_path, blobs):
    with HorovodJob(tmp_path, blobs) as job:
        for name in job.train().names.values():
            tables = docker("exec", name, "cat", "/proc/net/tcp", "/proc/net/tcp6", expect=None)
            rows = [line.split() for line in tables.splitlines()]
            addresses = [row[1].split(":")[0] for row in rows if row[3] == "0A"]
            assert len(addresses) >= 3
            assert all(int(address, 16) for address in addresses), tables
        docker("kill", "--signal=TERM", job.names["algo-2"])
        assert job.wait() == [143, 143]


def test_the_gluon_example_stops_cleanly_and_resumes_on_other_ranks(tmp_path):
    given = {"sagemaker_program": "horovod_gluon.py", "epochs": 10**6}
    with HorovodJob(tmp_path, DIGITS.parent, EXAMPLES, **given) as job:
        job.start().wait_for_log("Epoch[1] Validation")
        docker("kill", "--signal=TERM", job.names["algo-2"])
        assert job.wait() == [143, 143]
    tree = job.trees["algo-1"]
    done = len(list(tree.checkpoints.glob("net-*.params")))
    assert (tree.model / "model-0000.params").exists()
    (tmp_path / "again").mkdir()
    tree.checkpoints.rename(tmp_path / "again/checkpoints")
    log = run(tmp_path / "again", "horovod_gluon.py", 1, 2, epochs=done + 1)
    assert f"Resuming after {done} epochs" in log
    assert log.count("Validation-accuracy") == 1

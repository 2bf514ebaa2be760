"""Scripts as MPI ranks, on real Open MPI and mpi4py. Horovod is tested in the image."""

import json
import os
import signal
import textwrap

import pytest

from mxtrain.script.mpi import OPTIONS_KEY
from tests.script.helpers import assert_fails, assert_succeeds, mpi_job
from tests.support.jobs import assert_close, listening, local, weights_of

pytestmark = pytest.mark.slow
WORLD = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nrank = world.rank\n"
LOOP = """
world.barrier()
print("training")
for step in range(10**9):
    if (rank, step) == (2, 3):
        {}
    world.allreduce(1)
    time.sleep(0.05)
"""


def ranked(script):
    return WORLD + textwrap.dedent(script)


def wait_for_training(job):
    for host in job.trees:
        job.wait_for_log(": training\n", host, count=2)
    return job


def test_ranks_span_the_hosts_and_get_what_they_got_on_aws(tmp_path):
    script = """
        print("hello", "from stdout")
        print("10%\\r100%", file=sys.stderr)
        seen = {"argv": sys.argv, "cwd": os.getcwd(), "name": __name__, "path": sys.path[0]}
        seen |= {"ranks": world.allgather(rank), **os.environ}
        seen["neighbours"] = world.Split_type(MPI.COMM_TYPE_SHARED).allgather(rank)
        json.dump(seen, open(f"{os.environ['SM_MODEL_DIR']}/{rank}.json", "w"))
        if rank == 0:  # the others have long left
            time.sleep(2.5)
            print("still saving")
    """
    options = "-x HOROVOD_CYCLE_TIME=5 --NCCL_DEBUG WARN -mca btl_tcp_if_exclude lo -bind-to none"
    given = {OPTIONS_KEY: json.dumps(options), "epochs": 3}
    with mpi_job(tmp_path, ranked(script), **given).start(env={"MXTRAIN_CPUS": "4"}) as job:
        assert_succeeds(job)
        job.job.collect()
    for rank, host in enumerate(["algo-1", "algo-1", "algo-2", "algo-2"]):
        seen = json.loads((job.job.paths.model / f"{rank}.json").read_text())
        expected = {
            "argv": ["train.py", "--epochs", "3"],
            "cwd": str(job.trees[host].code),
            "path": str(job.trees[host].code),
            "name": "__main__",
            "ranks": [0, 1, 2, 3],
            "neighbours": [0, 1] if host == "algo-1" else [2, 3],
            "OMPI_COMM_WORLD_RANK": str(rank),
            "OMPI_COMM_WORLD_SIZE": "4",
            "OMPI_COMM_WORLD_LOCAL_RANK": str(rank % 2),
            "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
            "SM_CURRENT_HOST": "algo-1",
            "SM_HOSTS": '["algo-1","algo-2"]',
            "HOROVOD_CYCLE_TIME": "5",
            "NCCL_DEBUG": "WARN",
            "NCCL_MIN_NRINGS": "4",
            "OMP_NUM_THREADS": "1",
            "MXTRAIN_CPUS": "2",
        }
        assert {name: seen.get(name) for name in expected} == expected
        for line in ("hello from stdout", "10%", "100%"):
            assert f" {host}] rank {rank}: {line}\n" in job.log(host)
    assert "rank 0: still saving" in job.log()
    assert job.log().count("WARNING") == job.log().count("btl_tcp_if_exclude is ignored") == 1


@pytest.mark.parametrize(
    ("act", "words"),
    [
        ("1 / 0", ["algo-2 (rank 2): train.py raised ZeroDivisionError", "train.py:"]),
        ("sys.exit('no cats')", ["algo-2 (rank 2): train.py exited with code 1", "no cats"]),
        ("break", ["algo-2 (rank 2): the script ended while", "collective call number 5"]),
        ("os.kill(os.getpid(), 9)", ["algo-2 (rank 2): train.py was killed"]),
        ("os._exit(0)", ["algo-2 (rank 2): train.py exited without shutting MPI down"]),
        ("world.Abort(7)", ["algo-2 (rank 2): train.py exited with code 7"]),
    ],
)
def test_a_rank_ends_the_job_with_its_own_cause(tmp_path, act, words):
    with mpi_job(tmp_path, ranked(LOOP.format(act))).start() as job:
        assert_fails(job, *words)


@pytest.mark.parametrize(
    ("script", "where"),
    [
        ("os.environ['OMPI_COMM_WORLD_RANK'] == '1' and sys.exit()\n" + WORLD, "to start Horovod"),
        (WORLD + "rank == 0 and world.recv(source=1)", "to send a message"),
    ],
    ids=["before the start", "before sending"],
)
def test_a_rank_that_leaves_is_not_awaited(tmp_path, script, where):
    with mpi_job(tmp_path, script, hosts=1).start() as job:
        assert_fails(job, "algo-1 (rank 1): the script ended while algo-1 (rank 0)", where)


def test_sigterm_reaches_every_rank_and_only_the_jobs_address_listens(tmp_path):
    script = """
        import signal
        def save(*_):
            time.sleep(1.5 * (rank == 0))
            open(f"{os.environ['SM_MODEL_DIR']}/{rank}", "w").close()
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        world.allgather(rank)
        print("training")
        time.sleep(600)
    """
    with mpi_job(tmp_path, ranked(script)).start() as job:
        wait_for_training(job)
        ports = listening([pid for host in job.trees for pid in job.descendants(host)])
        assert len(ports) >= 6
        assert {address for address, _ in ports} == {"0100007F"}
        job.processes["algo-2"].terminate()
        assert job.wait() == [143, 143]
        job.job.collect()
    assert sorted(file.name for file in job.job.paths.model.iterdir()) == list("0123")


def test_after_sigterm_a_rank_may_save_while_its_peers_die_or_wait_for_it(tmp_path):
    script = """
        import signal
        def save(*_):
            time.sleep(4)
            open(os.environ["SM_MODEL_DIR"] + "/saved", "w").close()
            sys.exit(0)
        signal.signal(signal.SIGTERM, [save, print, signal.SIG_DFL, signal.SIG_DFL][rank])
        world.barrier()
        print("training")
        world.recv(source=0) if rank == 1 else time.sleep(600)
    """
    with mpi_job(tmp_path, ranked(script)).start() as job:
        wait_for_training(job).processes["algo-1"].terminate()
        assert job.wait() == [143, 143]
    assert (job.job.paths.model / "saved").exists()


@pytest.mark.parametrize(("host", "program"), [("algo-1", "mpirun"), ("algo-2", "orted")])
def test_a_daemon_is_killed(tmp_path, host, program):
    with mpi_job(tmp_path, ranked(LOOP.format("pass"))).start() as job:
        os.kill(wait_for_training(job).pid_of_program(host, program), signal.SIGKILL)
        assert_fails(job, f"{host}: {program} was killed")


def test_a_killed_supervisor_takes_its_ranks_with_it(tmp_path):
    with mpi_job(tmp_path, ranked(LOOP.format("pass"))).start() as job:
        wait_for_training(job).processes["algo-2"].kill()
        assert job.wait("algo-1") == [1]
        assert "algo-2: the supervisor was killed" in job.failure("algo-1")
        job.wait_for_no_processes()


def test_a_crashed_rank_restarts_all(tmp_path):
    script = """
        if rank == 3 and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os.kill(os.getpid(), 9)
        print("sum", world.allreduce(rank))
    """
    with mpi_job(tmp_path, ranked(script), sagemaker_mxtrain_max_restarts=1).start() as job:
        assert_succeeds(job)
    assert "Restart 1 of 1" in job.log()
    assert "rank 0: sum 6" in job.log()


def test_a_shell_script_runs_for_each_rank_and_a_total_may_leave_a_host_idle(tmp_path):
    files = {"run.sh": "python train.py"}
    given = {"sagemaker_program": "run.sh", "sagemaker_mpi_num_processes": 3}
    script = ranked("print('sum', world.allreduce(rank))")
    with mpi_job(tmp_path, script, 3, files=files, **given).start() as job:
        assert_succeeds(job)
    assert [job.log(host).count(": sum 3") for host in job.trees] == [2, 1, 0]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({OPTIONS_KEY: "--no-such-option"}, [OPTIONS_KEY, "no-such-option"]),
        ({"sagemaker_mpi_num_processes": 3}, ["is 3, but the hosts have room for 2"]),
        ({"sagemaker_requirements": "absent.txt"}, ["'absent.txt' is not a file"]),
    ],
)
def test_a_job_that_cannot_start_says_why(tmp_path, given, words):
    with mpi_job(tmp_path, WORLD, ranks=1, **given).start() as job:
        assert_fails(job, *words)


def test_the_function_interface_saves_once_and_a_kvstore_spans_the_ranks(tmp_path):
    script = """
        import mxnet as mx
        def train(output_data_dir):
            store, total = mx.kv.create("dist_sync"), mx.nd.zeros(1)
            store.init("w", total)
            store.pushpull("w", mx.nd.ones(1), out=total)
            print("total", total.asscalar(), os.path.basename(output_data_dir))
            network = mx.gluon.nn.Dense(1)
            network.initialize()
            network(mx.nd.ones((1, 2)))
            return network
    """
    with mpi_job(tmp_path, script).start() as job:
        assert_succeeds(job)
    assert "rank 3: total 4.0 rank-3" in job.log("algo-2")
    assert [len(list(tree.model.iterdir())) for tree in job.trees.values()] == [3, 0]


def test_fit_takes_the_ranks_for_its_hosts(tmp_path, blobs):
    recipe = {"network": "mlp", "epochs": 1, "global_batch_size": 32}
    local(tmp_path / "alone", {"train": blobs}, **recipe)
    script = "import mxtrain\nmxtrain.fit()"
    with mpi_job(tmp_path, script, 1, channels={"train": blobs}, **recipe).start() as job:
        assert_succeeds(job)
    assert_close(weights_of(tmp_path / "job"), weights_of(tmp_path / "alone"))

"""Several workers on a host, and the restart that a worker asks for. The workers train nothing."""

import os
import signal
import sys

import pytest

from tests.script.helpers import assert_fails, assert_succeeds
from tests.support.jobs import Cluster

SUPERVISOR = """
import sys
from mxtrain.launch.builtin import WorkerLauncher
from mxtrain.launch.run import run_job
from mxtrain.settings.cluster import ClusterSettings

def launcher(paths, hosts):
    settings, ranks = ClusterSettings(stall_timeout=2), 2 + hosts.rank
    return WorkerLauncher(sys.argv[3:], settings, {}, ranks=ranks, restartable=True)

sys.exit(run_job(launcher))
"""
WORKER = """
import os, sys, time
from mxtrain.job.config import read_hosts
from mxtrain.job.paths import Paths
from mxtrain.job.errors import RestartNeeded
from mxtrain.supervisor.link import SupervisorLink
from mxtrain.supervisor.outcome import interrupted_at

link = SupervisorLink(read_hosts(Paths.from_environment()))
comm, own = link.comm, [os.environ[f"MXTRAIN_{{name}}"] for name in ("LOCAL_RANK", "CPUS")]
try:
    seen = comm.all_gather(own), comm.hosts, comm.broadcast(str(comm.rank).encode())
    sys.stdout.write(f"{{seen}}\\n")
    for step in range({steps}):
        link.beat()
        if any(comm.all_gather(link.stop_requested)):
            link.report(interrupted_at(step, 0))
            break
        if (comm.rank, step) == (3, 3):
            {act}
        time.sleep(0.01)
except Exception as error:
    link.report_error(error)
"""


def start(folder, act="pass", steps=10**9):
    """algo-1 has ranks 0 and 1, and algo-2 has 2 to 4."""
    return Cluster(folder, {}).start(
        program=[sys.executable, "-c", SUPERVISOR],
        command=[sys.executable, "-c", WORKER.format(act=act, steps=steps)],
        env={"MXTRAIN_CPUS": "6"},
    )


@pytest.mark.slow
def test_the_communicator_spans_all_ranks_and_sigterm_stops_them_together(tmp_path):
    with start(tmp_path, "print('stepping')") as job:
        job.wait_for_log("stepping", "algo-2").processes["algo-1"].terminate()
        assert job.wait() == [143, 143]
    own = [["0", "3"], ["1", "3"], ["0", "2"], ["1", "2"], ["2", "2"]]
    seen = str((own, ("algo-1",) * 2 + ("algo-2",) * 3, b"0"))
    assert [job.log(host).count(seen) for host in job.trees] == [2, 3]
    assert "Interrupted after step" in job.failure("algo-2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "cause"),
    [("1 / 0", "raised ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "was killed")],
)
def test_a_rank_fails(tmp_path, act, cause):
    with start(tmp_path, act) as job:
        assert_fails(job, f"algo-2 (rank 3): the worker {cause}")


@pytest.mark.slow
def test_a_rank_freezes(tmp_path):
    with start(tmp_path, "print('stepping')").wait_for_log("stepping", "algo-2") as job:
        os.kill(job.pid_of_rank(4), signal.SIGSTOP)
        assert_fails(job, "algo-2 (rank 4): the worker stalled")


@pytest.mark.slow
def test_a_restart_with_other_variables_happens_once(tmp_path):
    ask = "raise RestartNeeded('the capture failed.', {'CAPTURE': '0'})"
    with start(tmp_path / "cured", f"if 'CAPTURE' not in os.environ: {ask}", steps=5) as job:
        assert_succeeds(job)
    assert job.log().count("Restarting with CAPTURE=0") == 1
    with start(tmp_path / "not", ask, steps=5) as job:
        assert_fails(job, "algo-2 (rank 3): the capture failed.")
    assert job.log().count("Restarting") == 1

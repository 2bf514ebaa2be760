"""No process outlives its job, whatever group or session it has moved to."""

import os
import signal
import subprocess
import sys

import pytest

from mxtrain.script import mpi_stub
from mxtrain.script.mpi import OPTIONS_KEY
from tests.script.helpers import mpi_job, script_job
from tests.support.jobs import MXTRAIN, TIMEOUT, wait_for

# Each generation has a session of its own, and the last one says that all are there.
DAEMONS = """
    ready, write = os.pipe()
    if not os.fork():
        for _ in range(2):
            os.setsid()
            if os.fork():
                time.sleep(600)
        os.write(write, b".")
        time.sleep(600)
    os.read(ready, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("code", [0, 1])
def test_a_scripts_daemons_end_with_the_job(tmp_path, code):
    with script_job(tmp_path, {"train.py": f"{DAEMONS}    os._exit({code})"}).start() as job:
        assert job.wait() == [code]
        assert not job.remaining()


@pytest.mark.slow
def test_a_rank_that_open_mpi_is_still_starting_ends_with_the_job(tmp_path):
    agent, started = tmp_path / "agent", tmp_path / "started"
    agent.write_text(f"#!/bin/sh\ntouch {started}\nexec sleep 600\n")
    agent.chmod(0o755)
    given = {OPTIONS_KEY: f"--mca orte_fork_agent {agent}"}
    with mpi_job(tmp_path, "pass", hosts=1, ranks=1, **given).start() as job:
        supervisor = job.processes["algo-1"]
        wait_for(lambda: started.exists() or supervisor.poll() is not None, "the rank to start")
        assert started.exists(), job.log()
        supervisor.terminate()
        assert job.wait() == [143]
        assert not job.remaining()


def test_a_stub_whose_daemon_died_before_it_started_does_not_wait(tmp_path):
    daemon = """if True:
        import os, sys, time
        daemon = os.getpid()
        if not os.fork():
            while os.getppid() == daemon:
                time.sleep(0.01)
            os.execv(sys.executable, [sys.executable, "-I", "-S", sys.argv[1], "rank"])
    """
    subprocess.run(
        [sys.executable, "-c", daemon, mpi_stub.__file__],
        env=os.environ | {mpi_stub.FOLDER_VARIABLE: str(tmp_path)},
        start_new_session=True,
        stdout=subprocess.PIPE,  # which stays open as long as the stub runs
        timeout=TIMEOUT,
        check=True,
    )
    assert list(tmp_path.glob("rank-*.json"))


def test_a_process_that_the_supervisor_inherited_is_left_alone(tmp_path):
    shell = ["sh", "-c", 'sleep 600 & exec "$@"', "sh", *MXTRAIN]
    with script_job(tmp_path, {"train.py": "pass"}).start(program=shell) as job:
        assert job.wait() == [0]
        os.kill(job.pid_of_program("algo-1", "sleep"), signal.SIGKILL)

import textwrap
from pathlib import Path

from tests.support.jobs import Cluster, wait_for

EXAMPLES = Path(__file__).parents[2] / "local_test/examples"
PREAMBLE = "import json, os, sys, time\nhost = os.environ['SM_CURRENT_HOST']\n"


def write_code(folder, files):
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(content).lstrip("\n")
        file.write_text(PREAMBLE + text if name.endswith("train.py") else text)
    return folder


def script_job(folder, files, hosts=1, channels=(), **hyperparameters):
    """A job whose program is the first of these files."""
    channels = {"code": write_code(folder / "source", files), **dict(channels)}
    hyperparameters.setdefault("sagemaker_program", next(iter(files)))
    return Cluster(folder / "job", channels, hosts, **hyperparameters)


def mpi_job(folder, script, hosts=2, ranks=2, files=(), channels=(), **hyperparameters):
    """An MPI job with `ranks` ranks on each host."""
    given = {"sagemaker_mpi_enabled": "true", "sagemaker_mpi_num_of_processes_per_host": ranks}
    return script_job(
        folder, {"train.py": script, **dict(files)}, hosts, channels, **given | hyperparameters
    )


def assert_succeeds(job):
    def codes():
        return [process.poll() for process in job.processes.values()]

    # If one host fails before it connects, the others wait for it until their startup timeout.
    wait_for(lambda: any(codes()) or None not in codes(), "the job to end")
    assert codes() == [0] * len(job.trees), "".join(map(job.log, job.trees))


def assert_fails(job, *words):
    assert job.wait() == [1] * len(job.trees), "".join(map(job.log, job.trees))
    for host, tree in job.trees.items():
        assert all(word in job.failure(host) for word in words), job.failure(host)
        assert not tree.success.exists()
    job.wait_for_no_processes()

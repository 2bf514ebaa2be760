import json

import pytest

from tests.support.containers import Containers, docker, image

pytestmark = pytest.mark.container


def run(*command, options=(), expect=0):
    return docker("run", "--rm", "--network=none", *options, image(), *command, expect=expect)


def test_a_bare_run_needs_only_the_data(blobs):
    log = run(options=["--volume", f"{blobs}:/opt/ml/input/data/train:ro", "--cpus=1"])
    assert "Epoch[9] Validation-accuracy=" in log
    assert "with 1 CPU threads" in log


def test_without_data_it_says_where_to_mount_it():
    assert "mount the data at /opt/ml/input/data/train" in run("train", expect=1)


def test_any_other_command_runs_as_given():
    assert run("sh", "-c", 'echo "$$ $0"; exit 7', "a b", expect=7) == "1 a b"
    assert "Cannot run nonesuch" in run("nonesuch", expect=127)


def test_it_has_the_versions_that_scripts_expect():
    program = (
        "import sys, boto3, mxnet, numpy, sagemaker_training;"
        "print(*sys.version_info[:2], numpy.__version__, mxnet.__version__)"
    )
    assert run("python", "-c", program) == "3 11 1.23.5 1.9.1"


def test_it_holds_no_keys_caches_or_build_leftovers():
    leftovers = "/build /staged /root/.cache /root/.ssh /root/.aws /etc/ssh/* /usr/bin/gcc /tmp/*"
    leftovers += " /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /etc/pip.conf"
    assert run("sh", "-c", f"ls -d {leftovers} 2> /dev/null", expect=None) == ""


def test_as_pid_1_it_saves_within_dockers_ten_seconds(tmp_path, blobs):
    with Containers(tmp_path, blobs, epochs=10**6, checkpoint_epochs=0).start() as job:
        job.wait_for_log("Epoch[1] Train-accuracy")
        docker("stop", "--time=10", job.names["algo-2"])
        assert job.wait() == [143, 143]
        leader = job.trees["algo-1"]
        assert not json.loads((leader.model / "model.json").read_text())["complete"]
        assert len(list(leader.checkpoints.iterdir())) == 1

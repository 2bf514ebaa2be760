"""Real jobs whose scripts need no MXNet: what a script is given, and how its end is reported."""

import json
import os
import subprocess
import sys
import tarfile
import threading

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from tests.script.helpers import assert_fails, assert_succeeds, script_job, write_code

DUMP = """
    seen = {"argv": sys.argv, "cwd": os.getcwd(), "name": __name__, **os.environ}
    json.dump(seen, open(os.environ["SM_OUTPUT_DATA_DIR"] + "/seen.json", "w"))
"""


def seen_by(job, host="algo-1"):
    return json.loads((job.trees[host].output_data / "seen.json").read_text())


def test_a_script_gets_its_arguments_and_variables(tmp_path, blobs):
    given = {
        "sagemaker_program": '"bin/train.py"',
        "sagemaker_job_name": "2024",
        "api-token": '"hunter2 $HOME"',
        "shuffle": "true",
        "sizes": "[1, 2]",
        "k": "1.10",
        "gpus": "mine",
    }
    files = {"bin/train.py": DUMP + "    print('loss=0.5', file=sys.stderr)"}
    with script_job(tmp_path, files, 2, {"train": blobs}, **given).start() as job:
        assert_succeeds(job)
    seen, tree = seen_by(job, "algo-2"), job.trees["algo-2"]
    assert seen["argv"] == [
        *("bin/train.py", "--api-token", "hunter2 $HOME", "--gpus", "mine", "-k", "1.1"),
        *("--shuffle", "True", "--sizes", "[1, 2]"),
    ]
    expected = {
        "cwd": str(tree.code),
        "name": "__main__",
        "SM_HOSTS": '["algo-1","algo-2"]',
        "SM_CURRENT_HOST": "algo-2",
        "SM_CHANNEL_TRAIN": str(tree.channels / "train"),
        "SM_MODEL_DIR": str(tree.model),
        "SM_NUM_CPUS": "1",
        "SM_NUM_GPUS": "0",
        "SM_HP_SHUFFLE": "true",
        "SM_USER_ENTRY_POINT": "bin/train.py",
        "DMLC_ROLE": None,
    }
    assert {name: seen.get(name) for name in expected} == expected
    log = job.log()
    assert "hunter2" not in log
    assert "\nloss=0.5\n" in log
    assert "WARNING: The script never joined a distributed kvstore" in log
    assert "WARNING: The script saved no model" in log


@pytest.mark.slow
def test_a_shell_script_in_a_tarball_needs_no_config_files(tmp_path):
    files = {"run.sh": '#!/bin/bash -e\n[[ $# ]] && python train.py "$@"', "train.py": DUMP}
    with tarfile.open(tmp_path / "sourcedir.tar.gz", "w:gz") as archive:
        archive.add(write_code(tmp_path / "packed", files), ".")
    with script_job(tmp_path, {"unused": ""}, 1, {"code": tmp_path / "sourcedir.tar.gz"}) as job:
        for file in job.trees["algo-1"].config.iterdir():
            file.unlink()
        assert_succeeds(job.start(env={"SAGEMAKER_PROGRAM": "run.sh"}))
    assert seen_by(job)["SM_HOSTS"] == '["algo-1"]'


@pytest.fixture
def s3():
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    client = boto3.client("s3", "us-east-1", endpoint_url=address)
    client.create_bucket(Bucket="scripts")
    yield client, {"S3_ENDPOINT_URL": address, "AWS_REGION": "us-east-1", "no_proxy": "127.0.0.1"}
    server.shutdown()


@pytest.mark.slow
def test_code_arrives_from_s3(tmp_path, s3):
    client, variables = s3
    files = {"train.py": "    import tools.helper\n" + DUMP, "tools/helper.py": "print('helped')"}
    with tarfile.open(tmp_path / "code.tar.gz", "w:gz") as archive:
        archive.add(write_code(tmp_path / "packed", files), ".")
    given = {"sagemaker_submit_directory": '"s3://scripts/job/sourcedir.tar.gz"'}
    decoy = {"train.py": "sys.exit('the channel ran')"}
    with script_job(tmp_path, decoy, **given).start(env=variables) as job:
        assert_fails(job, "Cannot download the code from s3://scripts/job/", "Not Found")
    client.upload_file(str(tmp_path / "code.tar.gz"), "scripts", "job/sourcedir.tar.gz")
    with script_job(tmp_path, decoy, **given).start(env=variables) as job:
        assert_succeeds(job)
    assert "\nhelped\n" in job.log()
    assert seen_by(job)["SM_MODULE_DIR"] == "s3://scripts/job/sourcedir.tar.gz"


@pytest.mark.slow
def test_the_launcher_runs_a_script_where_it_lies(tmp_path):
    with script_job(tmp_path, {"train.py": DUMP}, sagemaker_program="None", epochs=2) as job:
        launcher = [sys.executable, "-m", "mxtrain", "launch", "train.py", "--fast", "a b"]
        root = {"SAGEMAKER_BASE_DIR": str(job.trees["algo-1"].root)}
        subprocess.run(launcher, cwd=tmp_path / "source", env=os.environ | root, check=True)
    assert seen_by(job)["argv"] == ["train.py", "--epochs", "2", "--fast", "a b"]
    assert seen_by(job)["cwd"] == str(tmp_path / "source")


@pytest.mark.parametrize(
    "daemon", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["exits", "hangs at exit"]
)
def test_an_exception_on_one_host_ends_the_job_on_all(tmp_path, daemon):
    script = f"""
        import subprocess, threading
        subprocess.run([sys.executable, "-c", "raise KeyError('tolerated')"])
        threading.Thread(target=time.sleep, args=[600], daemon={daemon}).start()
        if host == "algo-2":
            json.loads("{{")
        time.sleep(600)
    """
    with script_job(tmp_path, {"train.py": script}, 2).start() as job:
        cause = "algo-2: train.py raised JSONDecodeError: Expecting property name"
        assert_fails(job, cause, 'train.py:7: json.loads("{")', "in raw_decode")


def test_an_exit_code_and_the_scripts_own_reason_are_kept(tmp_path):
    script = """
        open(os.environ["SM_OUTPUT_DIR"] + "/failure", "w").write("No cats in the data")
        print("giving up", file=sys.stderr)
        sys.exit(3)
    """
    with script_job(tmp_path, {"train.py": script}).start() as job:
        assert_fails(job, "algo-1: No cats in the data", "exited with code 3", "giving up")


@pytest.mark.slow
@pytest.mark.parametrize(("program", "hosts"), [("train.py", 2), ("run.sh", 1)])
def test_sigterm_reaches_the_script_which_has_time_to_save(tmp_path, program, hosts):
    script = """
        import signal
        def save(*_):
            time.sleep(0.5)
            open(os.environ["SM_MODEL_DIR"] + "/saved", "w").close()
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("training")
        time.sleep(600)
    """
    files = {"train.py": script, "run.sh": "python train.py\necho unreached"}
    with script_job(tmp_path, files, hosts, sagemaker_program=program).start() as job:
        for host in job.trees:
            job.wait_for_log("\ntraining\n", host)
        job.processes[host].terminate()
        assert job.wait() == [143] * hosts
    assert all((tree.model / "saved").exists() for tree in job.trees.values())
    assert f"{program} was stopped by SIGTERM" in job.failure("algo-1")


@pytest.mark.slow
def test_a_crash_is_restarted_if_asked(tmp_path):
    script = """
        if not os.path.exists("crashed"):
            open("crashed", "w").close()
            os.kill(os.getpid(), 9)
    """
    with script_job(tmp_path, {"train.py": script}, sagemaker_mxtrain_max_restarts=1) as job:
        assert_succeeds(job.start())
    assert "train.py was killed" in job.log()

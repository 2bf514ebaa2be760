"""`mxtrain local` in a folder that is not empty, and with nowhere to write."""

import subprocess

import pytest

from mxtrain.cli.main import main
from mxtrain.local.run import _with_demo_defaults
from tests.data.helpers import write
from tests.support.jobs import MXTRAIN, TIMEOUT, local, metrics_of
from tests.training.test_results import files_of

QUICK = {"network": "mlp", "epochs": 1, "report": False}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model/model.onnx", [], "mxtrain did not write"),
        ("model/weights.h5", ["--set=sagemaker_program=a.py"], "mxtrain did not write"),
        ("checkpoints/a", ["--set=sagemaker_program=a.py", "--fresh"], "mxtrain did not write"),
        ("model", [], "is a file, but the job needs a folder"),
    ],
)
def test_a_folder_with_the_users_own_files_is_refused(tmp_path, capsys, name, options, message):
    write(tmp_path / name, "mine")
    assert main(["local", "--demo", "--output", str(tmp_path), *options]) == 1
    assert message in capsys.readouterr().err
    assert files_of(tmp_path) == {name: b"mine"}


@pytest.mark.slow
def test_a_finished_job_stays_finished_until_it_is_started_afresh(tmp_path, blobs):
    channels = {"train": blobs}
    assert "Nothing was trained" not in local(tmp_path, channels, **QUICK)
    log = local(tmp_path, channels, expect=1, extra=["--fresh"], epochz=1)
    assert "are intact" in log
    assert ((tmp_path / "output/success").exists(), (tmp_path / "output/failure").exists()) == (
        True,
        False,
    )
    assert "had already finished. To start over, add --fresh" in local(tmp_path, channels, **QUICK)
    assert "Resuming" not in local(tmp_path, channels, extra=["--fresh"], seed=1, **QUICK)
    assert metrics_of(tmp_path)["settings"]["seed"]["value"] == 1


@pytest.mark.slow
def test_a_job_goes_on_in_silence_when_its_reader_leaves(tmp_path):
    command = [*MXTRAIN, "local", "--demo", f"--output={tmp_path}"]
    command += [f"--set={key}={value}" for key, value in QUICK.items()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        job.stdout.close()
        assert job.stderr.read() == b""
        job.wait(TIMEOUT)
    assert metrics_of(tmp_path)["status"] == "completed"


@pytest.mark.parametrize(("room", "remedy"), [(0, "free some space"), (32, "free disk space")])
def test_a_full_disk_at_the_start_gives_one_line(tmp_path, room, remedy):
    limited = ["prlimit", f"--fsize={room}", *MXTRAIN, "local", "--demo", f"--output={tmp_path}"]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert remedy in done.stderr


def test_the_demo_knows_the_algorithm_however_it_is_spelled():
    assert "num_clusters" not in _with_demo_defaults({"algorithm": "Classify"}, in_image=False)
    assert "num_clusters" in _with_demo_defaults({"Algorithm": "DEC"}, in_image=False)


@pytest.mark.slow
def test_fresh_empties_only_the_folders_that_were_empty_before_a_scripts_first_job(tmp_path):
    script = write(tmp_path / "code/job.py", "print('ran')")
    given = {"sagemaker_program": script.name, "sagemaker_submit_directory": script.parent}
    mine = write(tmp_path / "out/checkpoints/mine.pt", "mine")
    local(tmp_path / "out", {"train": script}, **given)
    log = local(tmp_path / "out", {"train": script}, expect=1, extra=["--fresh"], **given)
    assert "mine.pt, which mxtrain did not write" in log

    mine.unlink()
    mine.parent.rmdir()
    (tmp_path / "disk").mkdir()
    mine.parent.symlink_to(tmp_path / "disk")
    local(tmp_path / "out", {"train": script}, **given)
    write(tmp_path / "disk/epoch-1/weights", "the script's")
    local(tmp_path / "out", {"train": script}, extra=["--fresh"], **given)
    assert files_of(tmp_path / "disk") == {}

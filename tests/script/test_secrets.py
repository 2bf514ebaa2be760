"""A script's hyperparameters may be secrets."""

import pytest

from mxtrain.script.secrets import Secrets
from tests.script.helpers import write_code
from tests.support.jobs import local

SCRIPT = """
import argparse, os
config = os.environ["SM_INPUT_CONFIG_DIR"]
print("mode", oct(os.stat(config + "/hyperparameters.json").st_mode & 0o777))
argparse.ArgumentParser().parse_args()
"""


def test_a_local_job_leaves_no_secret_behind(tmp_path, blobs):
    write_code(tmp_path / "code", {"train.py": SCRIPT})
    script = {"sagemaker_program": "train.py", "sagemaker_submit_directory": tmp_path / "code"}
    shown = local(tmp_path / "out", {"train": blobs}, expect=1, api_key="hunter2", **script)
    assert "mode 0o600" in shown
    assert "--api_key ***" in (tmp_path / "out/output/failure").read_text()
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("ValueError: 's3cret' was refused at 0.1", "ValueError: '***' was refused at 0.1"),
        (
            "unrecognized arguments: --lr 0.1 --pin=1234",
            "unrecognized arguments: --lr *** --pin=***",
        ),
        ("KeyError: hf_abcd", "KeyError: ***"),
    ],
)
def test_what_is_masked(text, masked):
    secrets = Secrets(
        {"DB_Password": '"s3cret"', "lr": "0.1"}, ["--token", "hf_abcd", "--pin=1234"]
    )
    assert secrets.masked(text) == masked

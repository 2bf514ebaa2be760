import contextlib
import os
import pty
import re
import shlex
import signal
import subprocess

import pytest

from tests.data.helpers import encoded, pixels, write
from tests.support.jobs import MXTRAIN, TIMEOUT, local


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_ctrl_c_says_how_to_resume(tmp_path, blobs):
    ours, theirs = pty.openpty()
    command = [*MXTRAIN, "local", f"--channel=train={blobs}", f"--output={tmp_path / 'my job'}"]
    command += ["--set=network=mlp", "--set=epochs=1000000", "--set=log_interval=5"]
    variables = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        shown, bar = b"", rb"Training steps .*[\d,]+ of 2,000,000 .*\d:\d\d:\d\d.* left"
        while not re.search(bar, shown[-20_000:]):
            shown += os.read(ours, 65536)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # a terminal's way to say that it has closed
            while more := os.read(ours, 65536):
                shown += more
        assert process.wait(TIMEOUT) == 143
    os.close(ours)
    text = shown.decode()
    assert "Epoch[0] Train-accuracy" in text
    assert not re.search("Batch|tick", text)
    assert text.rstrip().endswith("To resume, run the same command")
    assert list((tmp_path / "my job/checkpoints").glob("checkpoint-*"))


@pytest.mark.slow
def test_a_pipe_gets_plain_lines_and_a_next_command_that_works(tmp_path, blobs):
    log = local(tmp_path / "my job", {"train": blobs}, network="mlp", epochs=3, log_interval=4)
    assert "Batch [2] Speed" in log
    assert log.replace("\n", "").isprintable()
    *_, accuracy, _, _, _, report, following = log.splitlines()
    assert report == f"Report:  {tmp_path}/my job/output/data/report.html"
    command = [*MXTRAIN, *shlex.split(following)[2:-1], blobs]
    scored = subprocess.run(command, capture_output=True, text=True, check=True)
    assert scored.stderr.rstrip().endswith(accuracy.removeprefix("Validation accuracy:"))


@pytest.mark.slow
@pytest.mark.parametrize(("channel", "file"), [("photos", "photos/cat/1.jpg"), ("a.csv", "a.csv")])
def test_an_error_names_the_users_own_file(tmp_path, channel, file):
    write(tmp_path / "photos/dog/1.jpg", encoded(pixels(0)))
    bad = write(tmp_path / file, "x,label\n1,a\n2,b,3\n")
    assert str(bad) in local(tmp_path / "out", {"train": tmp_path / channel}, expect=1)

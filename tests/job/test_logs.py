import subprocess
import sys

PROGRAM = """
import contextlib, sys
from mxtrain.job.logs import log, start_logging

with open(sys.argv[1], "w") as file, contextlib.redirect_stdout(file):
    start_logging("algo-1")
    log.info("first")
log.info("second")
"""


def test_lines_follow_a_redirected_standard_output(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "log"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (tmp_path / "log").read_text().endswith("algo-1] first\n")
    assert (done.stdout.endswith("algo-1] second\n"), done.stderr) == (True, "")

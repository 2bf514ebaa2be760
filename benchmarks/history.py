"""Checks that a job's cost grows no faster than its number of epochs.

Run `python -m benchmarks.history`. It trains a tiny MLP for 100 and for 1,000 epochs of one step
each, and compares the time and the bytes written, as medians of 3 alternating rounds.
"""

import contextlib
import functools
import io
import re
import tempfile
import time
from pathlib import Path

import mxtrain
from benchmarks.rounds import medians, print_header, print_row
from tests.support.data import make_blobs


def bytes_written():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def cost(epochs):
    """The seconds and megabytes of a job whose epochs have one step each."""
    pair, start, before = make_blobs(40), time.perf_counter(), bytes_written()
    with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
        mxtrain.fit("mlp", pair, pair, output=output, epochs=epochs, hidden_units=4, report=False)
    return time.perf_counter() - start, (bytes_written() - before) / 1e6


cost(1)  # the imports
found = medians({epochs: functools.partial(cost, epochs) for epochs in (100, 1000)}, 3)
print_header()
for unit, many, few in zip(("seconds", "MB written"), found[1000], found[100], strict=True):
    what, ratio = f"1,000 epochs against 100, {unit}", many / few
    print_row(what, f"{many:.2f}", f"{few:.2f}", f"{ratio:.1f}", "≤ 12", ratio <= 12)

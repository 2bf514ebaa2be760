"""Times reading a large mixed table and serving its model, against an earlier commit of mxtrain.

Run `python -m benchmarks.table_reading COMMIT` in a git checkout. Release 0.1.0 is commit 3199841.
Each version reads 1,000,000 rows of the table from large_tables.py with `mxtrain inspect`, for time
and peak memory. Each then trains a model on 21,000 such rows, and answers requests of one row (as
CSV and as JSON) and of 1,000 rows (as CSV). Requests are timed inside a serving worker's handler.
Results are medians of 3 alternating rounds by default.
"""

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.large_tables import write_table
from benchmarks.rounds import medians, print_header, print_row

ROOT = Path(__file__).parents[1]
# Requests are timed in the worker's handler, which is all that differs between the commits.
SERVE = """
import json, statistics, sys, timeit
import mxtrain
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.built_in import BuiltInHandler
from mxtrain.serving.messages import Request

handler, times = BuiltInHandler(mxtrain.load(sys.argv[1]), HandlerConfig()), []
for content_type, bodies in json.load(sys.stdin):
    requests = [Request({"content-type": content_type}, body.encode()) for body in bodies]
    assert handler.handle(requests[:1])[0].status == 200
    seconds = [timeit.timeit(lambda: handler.handle([each]), number=1) for each in requests[1:]]
    times.append(1000 * statistics.median(seconds))
print(json.dumps(times))
"""


def environment(source):
    return os.environ | {"PYTHONPATH": str(source)}


def read(source, table):
    """The seconds and the peak MiB of `mxtrain inspect`, which reads a table as a job does."""
    start, command = time.perf_counter(), [sys.executable, "-m", "mxtrain", "inspect", table]
    process = subprocess.Popen(command, env=environment(source), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def serve(source, model, requests):
    command, given = [sys.executable, "-c", SERVE, model], json.dumps([*requests.values()])
    return json.loads(
        subprocess.check_output(command, input=given, env=environment(source), text=True)
    )


def requests_from(table):
    """Request bodies that never repeat a row, so that caching cannot flatter the result."""
    with table.open() as file:
        names, *rows = (line.rstrip().split(",")[:-1] for line in itertools.islice(file, 21_001))
    lines = list(map(",".join, rows))
    objects = [json.dumps(dict(zip(names, row, strict=True))) for row in rows[500:1000]]
    batches = ["\n".join(lines[first : first + 1000]) for first in range(1000, len(lines), 1000)]
    return {
        "One row as CSV": ("text/csv", lines[:500]),
        "One row as JSON": ("application/json", objects),
        "1,000 rows as CSV": ("text/csv", batches),
    }


def compare(what, ours, theirs, most):
    ratio = ours / theirs
    print_row(
        what, f"{ours:,.4g}", f"{theirs:,.4g}", f"{ratio:.2f}", f"≤ {most:.2f}", ratio <= most
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sources = {"ours": ROOT / "src", "theirs": folder / "src"}
        write_table(large := folder / "large.csv", options.rows)
        write_table(small := folder / "small.csv", 21_000)
        print_header()
        readers = {key: functools.partial(read, each, large) for key, each in sources.items()}
        figures = zip(*medians(readers, options.rounds).values(), strict=True)
        for what, most, pair in zip(("s", "MiB"), (1 / 3, 1), figures, strict=True):
            compare(f"Reading {options.rows:,} rows, {what}", *pair, most)
        requests, servers = requests_from(small), {}
        for key, source in sources.items():
            job = [
                sys.executable,
                "-m",
                "mxtrain",
                "local",
                small,
                "--epochs=1",
                "--validation-folds=0",
            ]
            subprocess.check_output([*job, "--output", folder / key], env=environment(source))
            servers[key] = functools.partial(serve, source, folder / key, requests)
        figures = zip(*medians(servers, options.rounds).values(), strict=True)
        for what, pair in zip(requests, figures, strict=True):
            compare(f"{what}, ms", *pair, 1)


if __name__ == "__main__":
    main()

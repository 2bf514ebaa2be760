"""How a job's time and memory grow with the number of rows in a table.

Run `python -m benchmarks.large_tables`. By default, it trains for one epoch on 100,000, 300,000 and
1,000,000 generated rows, once each. The 50 columns are an id, numbers with and without missing
values, booleans, dates, and categories of up to 1,000 values. The dates make the job
cross-validate, with three folds at 100,000 rows and one above that. It reports the time of the
whole job and of its epochs, the largest process's peak memory, and the training accuracy.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BLOCK = 50_000


def write_table(path, rows):
    """An id, 25 numbers, 5 more with missing values, 4 booleans, 13 categories and 2 dates."""
    random = np.random.default_rng(0)
    numbers = np.array([f"{value:.4f}" for value in np.sort(random.normal(size=50_000))], object)
    days = np.arange("2015-01-01", "2025-01-01", dtype="datetime64[D]").astype(str).astype(object)
    sizes = [3, 5, 8, 12, 20] * 2 + [50, 100, 1000]
    choices = [
        *[numbers] * 25,
        *[np.append(numbers, [""] * 5000)] * 5,
        *[np.array(["true", "false"], object)] * 4,
        *(np.array([f"c{n}" for n in range(size)], object) for size in sizes),
        *[days] * 2,
    ]
    with path.open("w") as file:
        print("id", *(f"x{n}" for n in range(len(choices))), "label", sep=",", file=file)
        for first in range(0, rows, BLOCK):
            count = min(BLOCK, rows - first)
            picks = [random.integers(len(each), size=count) for each in choices]
            ids = (f"u{number}" for number in range(first, first + count))
            # The label needs both a number and the column of 1,000 categories.
            labels = np.where((picks[0] > len(numbers) / 2) & (picks[-3] % 2 == 0), "yes", "no")
            cells = (each[pick].tolist() for each, pick in zip(choices, picks, strict=True))
            lines = map(",".join, zip(ids, *cells, labels.tolist(), strict=True))
            file.write("\n".join(lines) + "\n")


def run(rows, epochs):
    """Seconds for the job and for its epochs, its largest process in MiB, and its accuracy."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "train.csv", rows)
        command = [sys.executable, "-m", "mxtrain", "local", folder / "train.csv"]
        command += ["--output", folder / "job", f"--epochs={epochs}"]
        start = time.perf_counter()
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        history = json.loads((folder / "job/output/data/metrics.json").read_text())["history"]
    training = sum(entry["seconds"] for entry in history)
    return seconds, training, usage.ru_maxrss / 1024, history[-1]["train_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()
    print("| Rows | Job, s | Its epochs, s | Peak memory, MiB | Training accuracy |")
    print("|---" * 5 + "|")
    for rows in options.rows:
        seconds, training, memory, accuracy = run(rows, options.epochs)
        line = f"| {rows:,} | {seconds:.1f} | {training:.1f} | {memory:,.0f} | {accuracy:.3f} |"
        print(line, flush=True)


if __name__ == "__main__":
    main()

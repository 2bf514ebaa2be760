"""How often a default job's score on new data falls inside the interval that the job reported.

Run `python -m benchmarks.held_out [KIND...]`. For each of 10 seeds by default, it generates data,
trains a default job, and scores the model on new data from the same source, which the job never
sees. The kinds are 1,000 independent rows, 150 items photographed three times each, 500 days of a
random walk, and 300 rows of pure noise. The photos need the published DINOv2-small weights.

The table counts the seeds whose new score is inside the interval. Its other columns are medians
over the seeds: of RMSE for the dated rows, and of accuracy for the others.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

NEW_ROWS, NEW_ITEMS = 20_000, 400


def tables(folder, frame, rows):
    frame[:rows].to_csv(folder / "train.csv", index=False)
    frame[rows:].to_csv(folder / "new.csv", index=False)
    return folder / "train.csv", folder / "new.csv"


def independent_rows(folder, random):
    """1,000 rows whose class depends on three of eight numbers, and on chance."""
    x = random.normal(size=(1000 + NEW_ROWS, 8))
    labels = x[:, 0] + x[:, 1] * x[:, 2] + random.normal(0, 0.7, len(x)) > 0
    return tables(folder, pd.DataFrame(x).add_prefix("x").assign(label=labels), 1000)


def pure_noise(folder, random):
    """300 rows of 20 numbers, with random classes."""
    x = random.normal(size=(300 + NEW_ROWS, 20))
    return tables(
        folder, pd.DataFrame(x).add_prefix("x").assign(label=random.random(len(x)) > 0.5), 300
    )


def dated_rows(folder, random):
    """500 days of 4 sales, whose level is a random walk. The new data is the next 50 days."""
    days = np.arange(550).repeat(4)
    promotion = random.integers(0, 2, len(days))
    sales = (
        100
        + random.normal(size=550).cumsum()[days]
        + 5 * promotion
        + random.normal(0, 2, len(days))
    )
    dates = np.datetime64("2023-01-01") + days
    frame = pd.DataFrame({"date": dates, "promotion": promotion, "target": sales.round(1)})
    return *tables(folder, frame, 2000), "--algorithm=regress"


def grouped_photos(folder, random):
    """Three shots of each of 150 items. An item's class only tints it a little."""
    for part, items, shots in (("train", 150, 3), ("new", NEW_ITEMS, 1)):
        for item in range(items):
            colours = random.integers(0, 200, (4, 4, 3)) + np.array([40, 0, 0]) * (item % 2)
            whole = Image.fromarray(colours.astype(np.uint8)).resize((140, 140))
            (own := folder / part / "ab"[item % 2]).mkdir(parents=True, exist_ok=True)
            for shot in range(shots):
                left, top = random.integers(0, 11, 2).tolist()
                photo = whole.crop((left, top, left + 130, top + 130)).resize((70, 70))
                photo.save(own / f"{item * shots + shot}.jpg", quality=90)
    return folder / "train", folder / "new"


KINDS = {each.__name__: each for each in (independent_rows, grouped_photos, dated_rows, pure_noise)}


def mxtrain(*arguments):
    command = [sys.executable, "-m", "mxtrain", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def trial(kind, seed):
    """The job's estimate, the ends of its interval, and the score on new data."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, new, *flags = kind(folder, np.random.default_rng(seed))
        mxtrain(
            "local", train, *flags, "--seed", seed, "--report=false", "--output", folder / "job"
        )
        (found,) = json.loads((folder / "job/output/data/metrics.json").read_text())["held_out"]
        score = json.loads(mxtrain("evaluate", folder / "job", new))[found["metric"]]
    return found["value"], *found["interval"], score


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.held_out", description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"default: {', '.join(KINDS)}")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print(f"| Data | Inside | Reported | Interval | New data |\n{'|---' * 5}|")
    for name in options.kinds or KINDS:
        trials = np.array([trial(KINDS[name], seed) for seed in range(options.seeds)])
        inside = np.sum((trials[:, 1] <= trials[:, 3]) & (trials[:, 3] <= trials[:, 2]))
        value, low, high, score = np.median(trials, axis=0)
        print(
            f"| {name.replace('_', ' ').capitalize()} | {inside} of {len(trials)} | {value:.3f} "
            f"| {low:.3f} to {high:.3f} | {score:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

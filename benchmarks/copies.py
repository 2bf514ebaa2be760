"""Times the search for near-duplicate photos, at 10,000 and at 100,000 photos.

Run `python -m benchmarks.copies`. The photos are generated JPEGs of 96 pixels, with two shots of
each item, held in memory. Reading and decoding is timed separately from the search, as the median
of 3 alternating rounds by default. The table also gives the share of items whose two shots were
grouped, and the growth that n log n would predict.
"""

import argparse
import functools
import math
import time
from types import SimpleNamespace

import cv2
import numpy as np

from benchmarks.rounds import medians
from mxtrain.data.holdout import copies
from mxtrain.data.images.scan import Scanner
from mxtrain.data.loading.feed import DecodePool
from mxtrain.job.communicator import SingleHost
from mxtrain.runtime.cpus import usable_cpus


def photos(count):
    random = np.random.default_rng(0)
    for _ in range(count // 2):
        whole = cv2.resize(random.integers(0, 256, (5, 5, 3), np.uint8), (104, 104))
        for top, left in random.integers(0, 9, (2, 2)):
            yield cv2.imencode(".jpg", whole[top : top + 96, left : left + 96])[1].tobytes()


def measure(files):
    """Seconds to read, seconds to search, and the share of items whose shots were grouped."""
    started, count = time.perf_counter(), len(files)
    with DecodePool(usable_cpus()) as pool:
        images = SimpleNamespace(read=files.__getitem__)
        scan = Scanner(pool).scan(images, np.arange(count), SingleHost(), 0, decodes=True)
    scanned = time.perf_counter()
    likenesses = list(copies.of_images(scan.digests, scan.signatures, are_photos=True))
    groups = copies.grouped(likenesses, np.full(count, count)).numbers
    return scanned - started, time.perf_counter() - scanned, np.mean(groups[::2] == groups[1::2])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.copies", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    files, sizes = list(photos(100_000)), (10_000, 100_000)
    contenders = {size: functools.partial(measure, files[:size]) for size in sizes}
    figures = medians(contenders, parser.parse_args().rounds)
    print(f"| Photos | Reading, s | Searching, s | Items joined |\n{'|---' * 4}|")
    for size, (reading, searching, joined) in figures.items():
        print(f"| {size:,} | {reading:.1f} | {searching:.2f} | {joined:.3f} |")
    few, many = figures.values()
    print(f"| Ratio | {many[0] / few[0]:.1f} | {many[1] / few[1]:.1f} | |")
    print(
        f"\nn log n would give {sizes[1] * math.log(sizes[1]) / sizes[0] / math.log(sizes[0]):.1f}."
    )


if __name__ == "__main__":
    main()

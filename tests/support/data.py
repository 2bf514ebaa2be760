"""Small data sets that a network learns in a few steps."""

import numpy as np


def make_blobs(count, classes=3, shape=(1, 8, 8), seed=0):
    patterns = np.random.default_rng(99).uniform(60, 200, (classes, *shape))
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(0, 50, (count, *shape))
    return np.clip(patterns[labels] + noise, 0, 255).astype(np.uint8), labels


def write_blobs(folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    (x, y), (x_test, y_test) = make_blobs(101, **options), make_blobs(37, seed=1, **options)
    np.savez(folder / "blobs.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    return folder

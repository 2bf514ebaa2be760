"""Random numbers that depend only on the job's seed, with a separate stream per purpose."""

import numpy as np

SHUFFLE, AUGMENT, SPLIT = range(3)


def random_stream(seed: int, purpose: int, *counters: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *counters)))

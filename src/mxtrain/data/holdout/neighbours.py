"""Finds pairs of similar vectors in n log n time, at the price of missing a few."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ORDERS, _BITS, _BLOCK = 12, 24, 128
_BLOCKS_AT_ONCE = 64


def similar_pairs(vectors: NDArray[Any], cosines: Sequence[float]) -> list[NDArray[Any]]:
    """For each cosine threshold, (2, pairs) indices linking int8 vectors at least that similar.

    Each round sorts the vectors by which side of some random planes they lie on, which brings
    similar ones together. Only vectors in the same block of a round are compared.
    """
    kept = np.flatnonzero(vectors.any(axis=1))
    pairs: list[list[NDArray[Any]]] = [[np.empty((2, 0), np.int32)] for _ in cosines]
    if len(kept) < 2:
        return [each[0] for each in pairs]
    random, centre = np.random.default_rng(0), vectors[kept].mean(axis=0).round()
    rounds = 1 if len(kept) <= _BLOCK else _ORDERS
    planes = random.choice(np.array([-1, 1], np.float32), (vectors.shape[1], rounds * _BITS))
    codes = np.concatenate(
        [
            np.packbits((vectors[some] - centre.astype(np.float32)) @ planes > 0, axis=1)
            for some in np.array_split(kept, len(kept) // (_BLOCK * _BLOCKS_AT_ONCE) + 1)
        ]
    ).reshape(len(kept), rounds, -1)
    for round_ in range(rounds):
        order = kept[np.lexsort(codes[:, round_].T[::-1])].astype(np.int32)
        # The blocks start at a different offset each round, and the last one wraps around.
        indices = np.arange(-(-len(order) // _BLOCK) * _BLOCK) + round_ * _BLOCK // rounds
        blocks = order.take(indices, mode="wrap").reshape(-1, _BLOCK)
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            some = blocks[first : first + _BLOCKS_AT_ONCE]
            rows = vectors[some].astype(np.float32)
            products = rows @ rows.transpose(0, 2, 1)
            lengths = np.sqrt(products.diagonal(axis1=1, axis2=2))
            products /= lengths[:, :, None] * lengths[:, None, :]
            for found, least in zip(pairs, cosines, strict=True):
                # A vector's first match, which may be itself, is enough to connect a group.
                partners = np.take_along_axis(some, (products >= least).argmax(axis=2), axis=1)
                found.append(np.stack([some, partners])[:, some != partners])
    return [np.concatenate(each, axis=1) for each in pairs]

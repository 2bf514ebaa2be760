"""Groups samples that are duplicates or near duplicates. All hosts make the same calls."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.holdout.neighbours import similar_pairs
from mxtrain.data.images.signatures import unmirrored

_SHOTS, _BURST, _VIDEO = 12, 100, 1 << 30
"""Limits on group size: the weaker a likeness, the smaller the groups that it may form."""
_ALWAYS_A_GROUP = 4
_ROW_NEIGHBOURS, _PROBES = 4, 1000
_CHANCE_SHARE = 0.02


class Likeness(NamedTuple):
    pairs: NDArray[Any]
    """(2, pairs) indices of samples that are alike."""
    largest_group: int
    is_sure: bool = False
    """Whether the likeness is strong enough to drop a user's validation sample from the score."""


class Groups(NamedTuple):
    numbers: NDArray[Any]
    """For each sample, the index of the first sample of its group."""
    has_oversized: bool
    """Whether some duplicates were left ungrouped because they make up most of their class."""


def grouped(likenesses: Sequence[Likeness], class_sizes: NDArray[Any]) -> Groups:
    """Merge samples by each likeness in turn, wherever the resulting group is small enough.

    If all samples look alike, a likeness merges whole classes and so carries no information.
    `class_sizes` is the size of each sample's class.
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    count, has_oversized = len(class_sizes), False
    numbers, room = np.arange(count), np.maximum(class_sizes // 2, _ALWAYS_A_GROUP)
    for pairs, largest, is_sure in likenesses:
        ends = np.concatenate([pairs, [np.arange(count), numbers]], axis=1)
        links = coo_matrix((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
        _, firsts, parts, sizes = np.unique(
            connected_components(links, directed=False)[1],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        fits = (sizes <= np.minimum(room[firsts], largest))[parts]
        numbers = np.where(fits, firsts[parts], numbers)
        has_oversized |= is_sure and largest == _VIDEO and bool((sizes > room[firsts]).any())
    return Groups(numbers, has_oversized)


def with_same_key(groups: NDArray[Any], keys: NDArray[Any]) -> NDArray[Any]:
    """Group samples by key. A sample whose key is NaN keeps its current group."""
    _, firsts, same = np.unique(np.nan_to_num(keys, nan=-1), return_index=True, return_inverse=True)
    return np.where(np.isnan(keys), groups, firsts[same])


def of_equals(digests: NDArray[Any]) -> Iterator[Likeness]:
    """Exact duplicates, for inputs such as ids. Skipped if most repeat, since new data will too."""
    _, firsts, same = np.unique(digests, return_index=True, return_inverse=True)
    if len(firsts) >= len(digests) / 2:
        yield Likeness(np.stack([np.arange(len(digests)), firsts[same]]), _VIDEO, is_sure=True)


def of_images(
    digests: NDArray[Any], signatures: NDArray[Any] | None, *, are_photos: bool
) -> Iterator[Likeness]:
    """Likenesses of images, strongest first. Two digits or icons can look the same by chance."""
    _, firsts, same = np.unique(digests, return_index=True, return_inverse=True)
    yield Likeness(np.stack([np.arange(len(digests)), firsts[same]]), _VIDEO, is_sure=True)
    if signatures is None:
        return
    firsts = np.sort(firsts)  # equal files need no search

    def search(vectors: NDArray[Any], cosines: Sequence[float]) -> list[NDArray[Any]]:
        return [firsts.astype(np.int32)[pairs] for pairs in similar_pairs(vectors, cosines)]

    layouts = signatures["layout"][firsts]
    equal, close, alike, loose = search(layouts, (0.99, 0.95, 0.88, 0.8))
    yield Likeness(equal, _VIDEO, is_sure=are_photos)
    close_colours, alike_colours, loose_colours = search(
        signatures["colours"][firsts], (0.98, 0.96, 0.94)
    )
    close_mirrored, alike_mirrored = search(unmirrored(layouts), (0.95, 0.88))
    for pairs in (close, close_mirrored):
        yield Likeness(pairs, _BURST, is_sure=are_photos)
    for pairs in (close_colours, alike_colours, alike):
        yield Likeness(pairs, _BURST)
    for pairs in (loose_colours, alike_mirrored, loose):
        yield Likeness(pairs, _SHOTS)


def of_rows(points: NDArray[Any], labels: NDArray[Any]) -> Iterator[Likeness]:
    """Likenesses of table rows, each represented by one of the `points`.

    Rows count as duplicates only if they are much closer than they are with each column shuffled.
    Equal rows are natural in a table of few categories, and new data will have them too. The same
    is true if equal rows have different `labels`.
    """
    from scipy.spatial import KDTree

    if len(points) < 2:
        return
    shuffled = np.random.default_rng(0).permuted(points, axis=0)
    chance, _ = KDTree(shuffled, balanced_tree=False).query(shuffled[:_PROBES], 2)
    if not (reach := np.quantile(chance[:, 1], _CHANCE_SHARE) / 2) > 1e-6:
        return
    rows = np.ascontiguousarray(points).view(f"V{points[0].nbytes}").ravel()
    _, firsts, same = np.unique(rows, return_index=True, return_inverse=True)
    repeats = len(rows) - len(firsts)
    if repeats > len(rows) / 10 and np.sum(labels != labels[firsts[same]]) > repeats / 10:
        return
    yield Likeness(np.stack([np.arange(len(points)), firsts[same]]), _VIDEO, is_sure=True)
    tree = KDTree(points[firsts], balanced_tree=False)
    distances, found = tree.query(tree.data, _ROW_NEIGHBOURS, distance_upper_bound=reach)
    for share, largest in ((0.2, _BURST), (1, _SHOTS)):
        ours, column = np.nonzero(distances <= share * reach)
        yield Likeness(firsts[np.stack([ours, found[ours, column]])], largest)

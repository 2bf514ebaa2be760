"""Finds the images that a list names among the channel's own files, and nowhere else."""

import collections
import dataclasses
import itertools
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data import splits
from mxtrain.data.description import Findings
from mxtrain.data.formats.labels import label_rows
from mxtrain.data.formats.locations import ListedImages
from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.images.files import ImageFiles, is_image_name, without_extension, without_zeros
from mxtrain.data.samples import ABSENT, Samples
from mxtrain.data.splits import Role
from mxtrain.data.text import composed
from mxtrain.job.communicator import Communicator, all_gather_bytes
from mxtrain.job.errors import UserError, excerpt

_VOTING_REFERENCES = 200
_MAX_PATH = 4096


def with_image_files(
    samples: Samples,
    listed: ListedImages,
    files: Mapping[str, str],
    role: Role,
    shards: Communicator,
    options: ReadOptions,
    findings: Findings,
) -> Samples:
    """Replace a list's image names with files. `shards` share the list but divide its images."""
    names = [posixpath.normpath(composed(n.strip()).replace("\\", "/")) for n in listed.names]
    own_names = {path: name for name, path in files.items() if not is_image_name(name)}
    first = names[:_VOTING_REFERENCES]
    if not any(is_image_name(name) or name in files for name in first) and (by_id := _by_id(files)):
        names, files = list(map(without_zeros, names)), by_id
    folded = {name.casefold(): path for name, path in files.items()}
    by_base = collections.defaultdict(list)
    for name in files:
        by_base[name.rpartition("/")[2].casefold()].append(name)
    paths: list[str] = []
    for origin, part in listed.locations.by_file():
        if scattered := _scattered(names[part], by_base, role):
            paths.extend(files.get(name, "") for name in scattered)
            continue
        dropped, added = _path_rewrite(
            origin, own_names.get(origin, ""), names[part], by_base, role
        )
        for name in (added + name[dropped:] for name in names[part]):
            paths.append(files.get(name) or folded.get(name.casefold(), ""))
    here, positions, listed_at = (
        np.array([*map(bool, paths)], bool),
        samples.positions,
        samples.where,
    )
    copies = _hosts_that_have(here, shards)[positions]
    for position in positions[copies > 1][:1].tolist():
        raise UserError(
            f"{listed_at(position)} matches several files named {excerpt(names[position])}. List "
            "the images by their paths relative to the channel's root."
        )
    for position in positions[copies == 0].tolist():
        problem = f"the image {excerpt(names[position], 150)} is not in the channel"
        findings.add_bad(listed_at(position), problem)
    if shards.rank:  # the first host reports the list's bad lines for all
        findings.bad.clear()
    samples = samples.with_content(ImageFiles(paths)).select(here[positions])
    samples = _without_repeats(samples, paths, options, findings)
    return dataclasses.replace(samples, where=lambda at: f"{listed_at(at)} ({paths[at]})")


def _without_repeats(
    samples: Samples, paths: Sequence[str], options: ReadOptions, findings: Findings
) -> Samples:
    """Merge the labels of an image that is listed twice, or reject them if they conflict."""
    labels, kind, firsts = samples.labels, options.labels, dict[str, int]()
    owners = np.array([firsts.setdefault(paths[at], at) for at in samples.positions.tolist()], int)
    is_flags = labels.values.shape[1] > 1 and not (labels.names or labels.titles)
    if len(firsts) == len(samples) or options.is_old or kind.continuous or is_flags:
        return samples
    if not kind.several:
        differs = (labels.values[owners] != labels.values[samples.positions]).any(axis=1)
        for position in samples.positions[differs & kind.required].tolist():
            findings.add_bad(
                samples.where(position),
                f"{excerpt(paths[position].rpartition('/')[2])} has a different label on an "
                "earlier line (if both apply, set multi_label=true)",
            )
        return samples.select(~(differs & kind.required))
    rows, columns = np.nonzero(labels.values[samples.positions] != ABSENT)
    order = np.argsort(owners[rows], kind="stable")
    flat = labels.values[samples.positions[rows], columns][order]
    counts = np.bincount(owners[rows], minlength=len(labels.values))
    labels = dataclasses.replace(labels, values=label_rows(flat, counts, samples.where))
    return dataclasses.replace(samples, labels=labels).select(owners == samples.positions)


def _by_id(files: Mapping[str, str]) -> dict[str, str]:
    """Image paths by name without the extension. An id that two files share maps to no path."""
    found: dict[str, str] = {}
    for name in filter(is_image_name, files):
        key = without_extension(name)
        found[key] = "" if key in found else files[name]
    return found


def _may_serve(folder: str, role: Role) -> bool:
    split = splits.split_of(folder)
    return split is None or (split == "train") == (role == "train")


def _scattered(names: Sequence[str], by_base: Mapping[str, list[str]], role: Role) -> list[str]:
    """The file for each bare name, if the files are spread over folders and each name is unique."""
    if any("/" in name for name in names):
        return []
    found = [by_base.get(name.casefold(), []) for name in names]
    if any(len(files) > 1 for files in found):
        found = [[f for f in files if _may_serve(f.rpartition("/")[0], role)] for files in found]
    folders = collections.Counter(files[0].rpartition("/")[0] for files in found if files)
    is_in_one = max(folders.values(), default=0) >= 0.9 * folders.total()
    if is_in_one or any(len(files) > 1 for files in found):
        return []
    return ["".join(files) for files in found]


def _hosts_that_have(here: NDArray[Any], shards: Communicator) -> NDArray[Any]:
    masks = all_gather_bytes(shards, here.tobytes())
    if len(set(map(len, masks))) > 1:
        raise UserError(
            "The hosts have different image lists. Make the list channel FullyReplicated."
        )
    return np.sum([np.frombuffer(mask, np.uint8) for mask in masks], axis=0)


def _path_rewrite(
    origin: str,
    own_name: str,
    names: Sequence[str],
    by_base: Mapping[str, list[str]],
    role: Role,
) -> tuple[int, str]:
    """How many characters to drop from the start of a list's names, and what to put there.

    A list may have been made above or below the channel's folder, or use s3:// URIs. One rule
    applies to the whole list, so a missing cat/1.jpg can never turn into dog/1.jpg.
    """
    lowest, highest = min(names), max(names)
    ends = (index + 1 for index, letter in enumerate(lowest[:_MAX_PATH]) if letter == "/")
    drops = [0, *(end for end in ends if lowest[:end] == highest[:end])]
    known = (name for name in names if name.rpartition("/")[2].casefold() in by_base)
    votes: collections.Counter[tuple[int, str]] = collections.Counter()
    for name in itertools.islice(known, _VOTING_REFERENCES):
        for file, drop in itertools.product(by_base[name.rpartition("/")[2].casefold()], drops):
            added = file[: max(0, len(file) - len(name) + drop)]
            if added[-1:] in ("", "/") and file[len(added) :].casefold() == name[drop:].casefold():
                votes[drop, added] += 1
    if not votes:
        return 0, ""
    beside = own_name[: own_name.rfind("/") + 1]

    def score(rule: tuple[int, str]) -> tuple[Any, ...]:
        drop, added = rule
        suits_role = splits.split_of(added) is not None and _may_serve(added, role)
        return -drop, rule == (0, beside), rule == (0, ""), suits_role, votes[rule]

    # A few missing files must not redirect the whole list to a folder with the same file names.
    likely = [rule for rule, count in votes.items() if count * 2 >= max(votes.values())]
    best, *others = sorted(likely, key=score, reverse=True)
    if others and score(others[0]) == score(best):
        raise UserError(
            f"The images listed in {origin} could be the ones in {excerpt(best[1])} or in "
            f"{excerpt(others[0][1])}. List them by their paths relative to the channel's root."
        )
    return best

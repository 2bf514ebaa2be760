"""NPZ files, and pairs of NPY files. Nothing is ever unpickled."""

import contextlib
import math
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data import splits
from mxtrain.data.formats.arrays import array_samples, joined
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.limits import check_fits_memory
from mxtrain.data.skipped import NoLabels
from mxtrain.job.errors import UserError, some_of

_MAPPED_ABOVE_BYTES = 1 << 30
_UNNAMED = {"arr_0": "x", "arr_1": "y"}


def read_npz_files(source: Source, options: ReadOptions) -> Reading:
    findings, parts = options.new_findings(), []
    for path in map(Path, source.files.values()):
        with _errors_named(path), zipfile.ZipFile(path) as archive:
            members = _members(archive)
            pairs = _pairs(splits.choose(members, members, source.role), options.labels.required)
            if not pairs:
                raise NoLabels(
                    f"Cannot find samples and labels among the arrays in {path}: "
                    f"{some_of(list(members)) or '(none)'}. Name the samples x and the labels y: "
                    "numpy.savez(file, x=..., y=...)."
                )
            paired = {key for pair in pairs for key in pair}
            for key in (k for k in splits.choose(members, members, source.role) if k not in paired):
                findings.add_non_sample("other arrays", f"{path.name} ({key})")
            for pair in pairs:
                findings.label = f"the array {pair[1]}" if len(pair) > 1 else None
                arrays = (_read_member(path, archive, members[key]) for key in pair)
                parts.append(array_samples(f"{path} ({pair[0]})", *arrays, options=options))
    return Reading(joined(parts), findings)


def read_named_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Every array in an NPZ file, or an NPY file's array under the name `x`."""
    if path.suffix.lower() == ".npy":
        return {"x": _read_npy(path)}
    with _errors_named(path), zipfile.ZipFile(path) as archive:
        return {key: _read_member(path, archive, each) for key, each in _members(archive).items()}


def npz_holds_both_sets(path: str) -> bool:
    with _errors_named(Path(path)), zipfile.ZipFile(path) as archive:
        return splits.held_out_split(_members(archive)) is not None


def read_npy_files(source: Source, options: ReadOptions) -> Reading:
    findings = options.new_findings()
    paths = {name[: -len(".npy")]: Path(path) for name, path in source.files.items()}
    pairs = _pairs(paths, options.labels.required)
    paired = {name for pair in pairs for name in pair}
    if lone := [
        str(paths[name]) for name in paths if name not in paired and (_parse(name) or not pairs)
    ]:
        raise (UserError if pairs else NoLabels)(
            f"{some_of(lone, 4)}: NPY files come in pairs of samples and labels, such as x.npy and "
            "y.npy. Name the files that way, and do not shard them."
        )
    for name in paths.keys() - paired:
        findings.skip_file(str(paths[name]), "its name does not mark it as samples or labels")
    findings.label = some_of([f"{pair[1]}.npy" for pair in pairs if len(pair) > 1]) or None
    files_of = ([paths[name] for name in pair] for pair in pairs)
    parts = [
        array_samples(str(pair[0]), *map(_read_npy, pair), options=options) for pair in files_of
    ]
    return Reading(joined(parts), findings)


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.removesuffix(".npy"): member for member in archive.infolist()}


def _parse(name: str) -> tuple[tuple[str, ...], bool] | None:
    return splits.parse_pair_name(_UNNAMED.get(name, name))


def _pairs(names: Collection[str], needs_labels: bool) -> list[tuple[str, ...]]:
    """The names of the sample arrays, each paired with its label array if there is one."""
    y_last = sorted(names, key=lambda name: "y" in splits.words_of(name))  # `labels` may be names
    found = {parsed: name for name in y_last if (parsed := _parse(name))}
    if not found and not needs_labels:
        return [(name,) for name in names]
    return [
        (name, found[rest, True]) if (rest, True) in found else (name,)
        for (rest, is_labels), name in sorted(found.items())
        if not is_labels and ((rest, True) in found or not needs_labels)
    ]


def _read_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        formats: Any = np.lib.format
        first_version = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if first_version else formats.read_array_header_2_0
        shape, _, kind = read(file)
        check_fits_memory(path, math.prod(shape) * max(1, kind.itemsize))
        file.seek(0)
        return formats.read_array(file, allow_pickle=False)


def _read_npy(path: Path) -> NDArray[Any]:
    with _errors_named(path):
        mapped = np.lib.format.open_memmap(path, mode="r")
        return mapped if mapped.nbytes > _MAPPED_ABOVE_BYTES else np.array(mapped)


@contextlib.contextmanager
def _errors_named(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # numpy and zipfile raise many error types on corrupt files
        if re.search("allow_pickle|Python objects", str(error)):
            raise UserError(
                f"{path} contains pickled Python objects, which mxtrain never loads. Save arrays "
                "of numbers or strings, with the same shape for every sample."
            ) from None
        raise UserError(
            f"{path} is truncated or corrupt ({str(error)[:100]}). Save it again."
        ) from None

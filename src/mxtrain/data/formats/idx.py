"""IDX, the format of MNIST, gzipped or not."""

import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.formats.arrays import array_samples, joined
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.limits import check_fits_memory
from mxtrain.data.skipped import NoLabels
from mxtrain.data.splits import names_labels
from mxtrain.data.text import READ_ERRORS, decompressed
from mxtrain.job.errors import UserError

EXTENSIONS = r"(idx\d[-._]?(ubyte|byte|short|int|float|double)|-ubyte|\.idx\d)(\.gz)?"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NOT_THE_SET_NAME = re.compile(
    r"images?|labels?|idx\d?|u?byte|short|int|float|double|gz$|bin$|[-._ ]"
    r"|(?<![a-z])(x|y|data|targets?)(?![a-z])"
)


def read_idx_files(source: Source, options: ReadOptions) -> Reading:
    findings = options.new_findings()
    pairs: dict[str, dict[bool, Path]] = {}
    for name, path in source.files.items():
        pair = pairs.setdefault(_NOT_THE_SET_NAME.sub("", name.lower()), {})
        # A file and its gzipped copy are often both present.
        is_labels = bool(re.search(r"(label|idx1)[^/]*$", name.lower())) or names_labels(name)
        pair.setdefault(is_labels, Path(path))
    parts = []
    for pair in pairs.values():
        if False not in pair or (options.labels.required and True not in pair):
            raise (UserError if True in pair else NoLabels)(
                f"{next(iter(pair.values()))} has no matching "
                f"{'images' if True in pair else 'labels'} file. IDX files come in pairs, such as "
                "train-images-idx3-ubyte and train-labels-idx1-ubyte, and cannot be sharded."
            )
        labels = read_idx(pair[True]) if True in pair else None
        findings.label = pair[True].name if True in pair else None
        parts.append(array_samples(str(pair[False]), read_idx(pair[False]), labels))
    return Reading(joined(parts), findings)


def read_idx(path: Path) -> NDArray[Any]:
    try:
        with decompressed(path) as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _TYPES or not 1 <= rank <= 4:
                raise UserError(f"{path} has no valid IDX header. Upload it again.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            kind = np.dtype(_TYPES[code])
            check_fits_memory(path, math.prod(max(1, side) for side in shape) * kind.itemsize)
            size = math.prod(shape) * kind.itemsize
            content = file.read(size + 1)
    except (*READ_ERRORS, struct.error) as error:
        raise UserError(f"{path} is truncated or corrupt ({error}). Upload it again.") from None
    if len(content) != size:
        found = (
            "contains more"
            if len(content) > size
            else f"ends in sample {len(content) * shape[0] // size}"
        )
        raise UserError(f"{path} declares {shape[0]} samples but {found}. Upload it again.")
    return np.frombuffer(content, kind).reshape(shape).astype(kind.newbyteorder("="), copy=False)

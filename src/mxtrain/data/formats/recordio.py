"""Images in RecordIO: as im2rec packs them, or as an augmented manifest's pipe sends them."""

import functools
import itertools
import math
import struct
import zlib
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.description import Findings
from mxtrain.data.formats.labels import TextLabels, label_rows
from mxtrain.data.formats.manifests import label_texts, load_json
from mxtrain.data.formats.reader import Reading, ReadOptions, Source
from mxtrain.data.formats.record_framing import RecordFile, Records
from mxtrain.data.images.files import is_image_content
from mxtrain.data.samples import Labels, Samples
from mxtrain.data.skipped import BadSample
from mxtrain.data.tables.numbers import parse_number
from mxtrain.data.text import read_lines
from mxtrain.job.errors import UserError, some_of
from mxtrain.settings.samples import MAX_CLASSES

# How many labels follow (0: only the inline label), the inline label, the list index, a spare id.
_HEADER = struct.Struct("<IfQQ")
_MAX_LABEL_BYTES = 1 << 20
_FRAME_BYTES = 8


class _PackedImages(Records):
    def read(self, position: int) -> bytes:
        return unpacked(super().read(position))


def unpacked(record: bytes) -> bytes:
    """The image that follows the header and labels."""
    return record[_HEADER.size + 4 * int.from_bytes(record[:4], "little") :]


def read_records(source: Source, options: ReadOptions) -> Reading:
    """Read records in the order of their list index, even if the list was shuffled."""
    records, findings = _PackedImages(), options.new_findings()
    findings.label = "each record's header"
    labels, counts, indices = array("f"), array("I"), array("Q")
    for file in (RecordFile(path, source.pipe or path) for path in source.files.values()):
        first, first_label = len(indices), len(labels)
        imageless: list[tuple[int, int]] = []
        for number, offset, size, head in file.scan(findings.add_bad, _HEADER.size):
            try:
                if len(head) < _HEADER.size:
                    raise BadSample("it is too short to contain a label and an image")
                count, label, index, _ = _HEADER.unpack(head)
                if count == 2 and size == _FRAME_BYTES + _HEADER.size + 4 * count:
                    imageless.append((number, index))
                    continue
                if count:
                    labels.frombytes(_more_labels(file.read(offset, size), count))
                else:
                    labels.append(label)
            except BadSample as problem:
                findings.add_bad(f"{file.origin}, record {number}", problem)
                continue
            counts.append(count or 1)
            indices.append(index)
            records.add(file, number, offset, size)
        if _has_face_index(file, imageless, findings):
            # The label after the person's number says whether the face was aligned.
            starts = np.cumsum(counts[first:], dtype=np.int64) - counts[first:] + first_label
            labels[first_label:] = array("f", [labels[start] for start in starts.tolist()])
            counts[first:] = array("I", [1]) * len(starts)
        _report_lost_records(file, findings)
        path = Path(file.path).with_suffix(".lst")
        if not options.is_lenient and path.is_file():
            ends = itertools.accumulate(counts[first:], initial=first_label)
            packed = (labels[start:end] for start, end in itertools.pairwise(ends))
            _check_against_list(file, path, dict(zip(indices[first:], packed, strict=True)))
    values = label_rows(np.asarray(labels), np.asarray(counts), records.where)
    order = np.argsort(indices, kind="stable")
    if source.pipe and len(np.unique(indices)) < len(indices):
        order = np.lexsort((*values.T, _checksums(records), np.asarray(indices)))
    return Reading(Samples.of(records, Labels(values), records.where, order), findings)


def _has_face_index(file: RecordFile, imageless: list[tuple[int, int]], findings: Findings) -> bool:
    """Whether the file has InsightFace's index: image-less records, at index 0 and per person.

    `imageless` has the number and index of each such record. In other files they are bad samples.
    """
    found = any(index == 0 for _, index in imageless)
    for number, _ in imageless:
        if found:
            where = f"{Path(file.origin).name} record {number}"
            findings.add_non_sample("InsightFace's index records", where)
        else:
            findings.add_bad(f"{file.origin}, record {number}", "it contains no image")
    return found


def _check_against_list(
    file: RecordFile, path: Path, packed: Mapping[int, Sequence[float]]
) -> None:
    """Reject a mismatch with the list: it was edited later, or packed without --pack-label."""
    rows = (line.split("\t") for line in read_lines(str(path), "latin-1"))
    for index, *cells, _ in (row for row in rows if len(row) > 2 and row[0][:19].isdecimal()):
        listed = [number for cell in cells if (number := parse_number(cell)) is not None]
        if len(listed) < len(cells) or (stored := packed.get(int(index[:19]))) is None:
            continue
        is_close = functools.partial(math.isclose, rel_tol=1e-6)
        if len(listed) != len(stored) or not all(map(is_close, listed, stored)):
            ours, theirs = (some_of([f"{n:.7g}" for n in each]) for each in (stored, listed))
            raise UserError(
                f"The image with index {index} has the label {ours} in {file.origin}, but {theirs} "
                f"in {path.name}. Run im2rec again{' with --pack-label' * (len(listed) > 1)}, or "
                "remove whichever file is wrong."
            )


def _more_labels(record: bytes, count: int) -> bytes:
    if count > MAX_CLASSES or _HEADER.size + 4 * count > len(record):
        raise BadSample("it has no im2rec header (RecordIO-protobuf is a different format)")
    return record[_HEADER.size : _HEADER.size + 4 * count]


def _report_lost_records(file: RecordFile, findings: Findings) -> None:
    """Report the records missing from a truncated file, which only its .idx file reveals."""
    path = Path(file.path)
    index = next(filter(Path.is_file, map(path.with_suffix, (".idx", ".IDX"))), None)
    if index is None:
        return
    end = path.stat().st_size
    for number, line in enumerate(read_lines(str(index), "latin-1"), 1):
        offset = "".join(line.split()[1:2])
        if offset.isdecimal() and len(offset) < 20 and int(offset) >= end:
            problem = (
                f"the file is truncated at byte {end}, or {index.name} belongs to a different file"
            )
            findings.add_bad(f"{file.origin}, record {number}", problem)


def read_manifest_records(source: Source, options: ReadOptions) -> Reading:
    """Read pairs of records, which are an image and its label in either order."""
    (path,), findings = source.files.values(), options.new_findings()
    file, records, labels = RecordFile(path, source.pipe or path), Records(), TextLabels()
    findings.label = "the attribute paired with each image"
    image_first = None
    waiting: tuple[int, int, int] | None = None
    for number, offset, size, head in file.scan(findings.add_bad, 16):
        if image_first is None:
            image_first = is_image_content(head) == (number % 2 == 1)
        if number % 2:
            waiting = number, offset, size
            continue
        if waiting and waiting[0] == number - 1:  # else the scan has reported its partner
            pair = [waiting, (number, offset, size)]
            image, label = pair if image_first else reversed(pair)
            try:
                labels.add(_label_of(file, *label[1:]))
                records.add(file, *image)
            except BadSample as problem:
                findings.add_bad(f"{file.origin}, record {label[0]}", problem)
        waiting = None
    if waiting:
        findings.add_bad(
            f"{file.origin}, record {waiting[0]}",
            "the pipe ends before the record that pairs with it",
        )
    found, positions = labels.finish(np.arange(len(records)), records.where, options, findings)
    found = found.in_name_order()
    order = np.lexsort((*found.values[positions].T, _checksums(records)[positions]))
    return Reading(Samples.of(records, found, records.where, positions[order]), findings)


def _label_of(file: RecordFile, offset: int, size: int) -> list[str]:
    content = file.read(offset, size) if size <= _MAX_LABEL_BYTES else b"\0"
    if is_image_content(content) or b"\0" in content:
        raise BadSample("it should be a label (AttributeNames must be the image and the label)")
    text = content.decode(errors="backslashreplace").strip()
    return label_texts(load_json(text) if text.startswith(('"', "{")) else text)


def _checksums(records: Records) -> NDArray[Any]:
    """A stable sort key, because ShuffleConfig gives each host and each run a different order."""
    sums = (zlib.crc32(records.read(position)) for position in range(len(records)))
    return np.fromiter(sums, np.uint32, len(records))

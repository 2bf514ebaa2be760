"""RecordIO's framing: finds the records in a file, and reads one by its offset.

A part is a magic number, a word with its kind and length, the content, and padding to 4 bytes.
Content that contains the magic number is split there, so the number only ever marks a part's start.
"""

import bisect
import os
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from mxtrain.data.limits import MAX_SAMPLE_BYTES, check_plain_file
from mxtrain.data.skipped import BadSample
from mxtrain.job.errors import UserError

MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME = struct.Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_SEARCH_BYTES = 1 << 20

OnBad = Callable[[str, object], None]
"""Called with a damaged record's location and what is wrong with it."""


class RecordFile:
    def __init__(self, path: str, origin: str) -> None:
        self.path, self.origin = path, origin

    def scan(self, on_bad: OnBad, head_bytes: int) -> Iterator[tuple[int, int, int, bytes]]:
        """Yield each good record's 1-based number, offset, size in the file, and first bytes."""
        try:
            check_plain_file(self.path, self.origin)
            with Path(self.path).open("rb") as file:
                yield from self._scan(file, on_bad, head_bytes)
        except OSError as error:
            raise UserError(f"Cannot read {self.origin}: {error.strerror}.") from None

    def read(self, offset: int, size: int) -> bytes:
        try:
            # Not kept open: a channel can have more files than a process has descriptors.
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                stored = os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise BadSample(f"it cannot be read ({error.strerror})") from None
        parts, at = [], 0
        while at < size:
            if stored[at : at + 4] != MAGIC or at + _FRAME.size > len(stored):
                raise BadSample("the file changed while it was read")
            length = _FRAME.unpack_from(stored, at)[1] & _LENGTH_MASK
            parts.append(stored[at + _FRAME.size : at + _FRAME.size + length])
            at += _FRAME.size + (length + 3 & ~3)
        return MAGIC.join(parts)

    def _scan(
        self, file: BinaryIO, on_bad: OnBad, head_bytes: int
    ) -> Iterator[tuple[int, int, int, bytes]]:
        end = os.fstat(file.fileno()).st_size
        if not MAGIC.startswith(file.read(4)):
            raise UserError(f"{self.origin} is not a RecordIO file. Create it with im2rec.")
        offset = number = 0
        while offset < end:
            number += 1
            try:
                size, head = self._measure(file, offset, end, head_bytes)
            except BadSample as problem:
                on_bad(f"{self.origin}, record {number} (byte {offset})", problem)
                offset = _next_start(file, offset + 4, end)
                continue
            yield number, offset, size, head
            offset += size

    def _measure(self, file: BinaryIO, offset: int, end: int, head_bytes: int) -> tuple[int, bytes]:
        at, expected = offset, (_WHOLE, _FIRST)
        while True:
            file.seek(at)
            start = file.read(_FRAME.size + head_bytes)
            if len(start) < _FRAME.size:
                raise BadSample("the file is truncated there")
            magic, word = _FRAME.unpack_from(start)
            kind, length = word >> _LENGTH_BITS, word & _LENGTH_MASK
            if magic != MAGIC or kind not in expected:
                raise BadSample("the file is corrupt there")
            if at + _FRAME.size + length > end:
                raise BadSample("the file is truncated there")
            at += _FRAME.size + (length + 3 & ~3)
            if at - offset > MAX_SAMPLE_BYTES:
                raise BadSample(f"it is over the limit of {MAX_SAMPLE_BYTES >> 20} MiB")
            if kind == _WHOLE:
                return at - offset, start[_FRAME.size : _FRAME.size + length]
            if kind == _LAST:
                return at - offset, self.read(offset, at - offset)[:head_bytes]
            expected = (_MIDDLE, _LAST)


def _next_start(file: BinaryIO, offset: int, end: int) -> int:
    while offset < end:
        file.seek(offset)
        block, at = file.read(_SEARCH_BYTES + _FRAME.size), -1
        while 0 <= (at := block.find(MAGIC, at + 1)) <= len(block) - _FRAME.size:
            if _FRAME.unpack_from(block, at)[1] >> _LENGTH_BITS in (_WHOLE, _FIRST):
                return offset + at
        offset += _SEARCH_BYTES
    return end


class Records:
    """An index of the sample records in several files, at 16 bytes per record."""

    def __init__(self) -> None:
        self._files: list[RecordFile] = []
        self._firsts: list[int] = []
        self._numbers, self._offsets, self._sizes = array("I"), array("Q"), array("I")

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, file: RecordFile, number: int, offset: int, size: int) -> None:
        if not self._files or self._files[-1] is not file:
            self._files.append(file)
            self._firsts.append(len(self))
        self._numbers.append(number)
        self._offsets.append(offset)
        self._sizes.append(size)

    def read(self, position: int) -> bytes:
        return self._file(position).read(self._offsets[position], self._sizes[position])

    def sizes(self, positions: Iterable[int]) -> list[int]:
        return [self._sizes[position] for position in positions]

    def where(self, position: int) -> str:
        return f"{self._file(position).origin}, record {self._numbers[position]}"

    def _file(self, position: int) -> RecordFile:
        return self._files[bisect.bisect_right(self._firsts, position) - 1]

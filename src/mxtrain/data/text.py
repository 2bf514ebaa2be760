"""Reads text files line by line, compressed or not, in the encoding that was set or detected."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mxtrain.data.limits import check_plain_file, memory_limit, too_large
from mxtrain.job.errors import UserError

MAX_LINE_LENGTH = 8 << 20
COMPRESSED = r"(\.(gz|bz2|xz))?"
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_SAMPLE_BYTES = 1 << 16
# Detection is limited to these, since a table's few words often match some rare encoding.
_DETECTED = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932"),
)
# Only cells with two non-ASCII bytes in a row, or a Shift-JIS lead byte, distinguish encodings.
_TELLING = re.compile(rb"[\x80-\xff]{2}|[\x81-\x83]")


def composed(text: str) -> str:
    """Normalize to Unicode NFC, since macOS stores accents separately from their letters."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def decoded_name(name: bytes) -> str:
    """Decode a file name, which an old archive may have left in any encoding."""
    return name.decode() if name.isascii() else composed(name.decode(_detect(name), "replace"))


@contextlib.contextmanager
def decompressed(path: Path) -> Iterator[Any]:
    """Open a file that may be compressed. The name is no guide: browsers unpack downloads."""
    with path.open("rb") as raw:
        openers = (opener for start, opener in _OPENERS.items() if raw.peek(8).startswith(start))
        yield next(openers, lambda file: file)(raw)


class TextFile:
    """A file to read several times. Encoding detection may read all of it, so it is cached."""

    def __init__(self, path: str, encoding: str | None, origin: str | None = None) -> None:
        """`origin` is the file's name in messages."""
        self._path, self._stated, self.origin = path, encoding, origin or path

    @functools.cached_property
    def _detected(self) -> str:
        return detected_encoding(self._path)

    def lines(self) -> Iterator[str]:
        """Yield each line with a plain newline."""
        path, encoding, origin, number = self._path, self._stated, self.origin, 0
        errors = "strict" if encoding else "backslashreplace"
        try:
            check_plain_file(path, origin)
            left = limit = memory_limit(Path(path))
            encoding = encoding or self._detected
            with decompressed(Path(path)) as file:
                text = io.TextIOWrapper(file, encoding, errors)
                while line := text.readline(MAX_LINE_LENGTH + 1):
                    number += 1
                    left -= len(line)
                    if left < 0:
                        raise too_large(origin, limit)
                    if len(line) > MAX_LINE_LENGTH:
                        raise UserError(
                            f"{origin}, line {number} is over the limit of {MAX_LINE_LENGTH:,} "
                            "characters. Put each sample on a separate line."
                        )
                    if "\0" in line:
                        raise UserError(f"{origin}, line {number} is not text. Save it as UTF-8.")
                    # Concatenated files have byte order marks in the middle too.
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError as error:
            raise UserError(
                f"{origin} is not {encoding} text after line {number} ({str(error)[:100]}). Fix "
                "the encoding hyperparameter, or leave it out."
            ) from None
        except READ_ERRORS as error:
            raise UserError(
                f"{origin} cannot be read ({str(error)[:100]}). Save it again."
            ) from None


def read_lines(path: str, encoding: str | None) -> Iterator[str]:
    return TextFile(path, encoding).lines()


def detected_encoding(path: str) -> str:
    """The encoding of the first block that is not plain ASCII."""
    limit = memory_limit(Path(path))
    with decompressed(Path(path)) as file:
        while file.tell() < limit and (block := file.read(_SAMPLE_BYTES)):
            if not block.isascii() or b"\0" in block:
                return _detect(block)
    return "utf-8"


def _detect(sample: bytes) -> str:
    import chardet

    if b"\0" not in sample:  # UTF-16 cannot be split by its bytes
        sample = b" ".join(filter(_TELLING.search, dict.fromkeys(re.split(rb"[\n,;\t]", sample))))
    found = chardet.detect(sample, include_encodings=_DETECTED, empty_input_encoding="cp1252")
    return (found["encoding"] or "utf-8").lower()

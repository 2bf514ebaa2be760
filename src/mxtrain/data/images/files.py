"""Images stored as individual files: their names, ids and bytes."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence

from mxtrain.data.limits import MAX_SAMPLE_BYTES
from mxtrain.data.skipped import BadSample

IMAGE_EXTENSIONS = r"\.(jpe?g|jpe|jfif|png|bmp|webp|gif|tiff?|p[bgpn]m|heic|heif|avif|jp2|j2k|jpx)"
_IMAGE_NAME = re.compile(IMAGE_EXTENSIONS + "$", re.IGNORECASE)
_IMAGE_START = re.compile(
    rb"\xff\xd8|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0|II\*\0|MM\0\*"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|.{4}ftyp(hei[cx]|mif1|avif)",
    re.DOTALL,
)


class ImageFiles:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def sizes(self, positions: Iterable[int]) -> list[int]:
        return [_size_of(self.paths[position]) for position in positions]

    def read(self, position: int) -> bytes:
        try:
            # Opening a FIFO would otherwise wait for ever.
            descriptor = os.open(self.paths[position], os.O_RDONLY | os.O_NONBLOCK)
            with os.fdopen(descriptor, "rb") as file:
                size = os.fstat(descriptor).st_size
                if size > MAX_SAMPLE_BYTES:
                    raise BadSample(f"it is over the limit of {MAX_SAMPLE_BYTES >> 20} MiB")
                return file.read(size)
        except OSError as error:
            raise BadSample(f"it cannot be read ({error.strerror})") from None


def _size_of(path: str) -> int:
    with contextlib.suppress(OSError):  # reported when the file is read
        return os.stat(path).st_size  # noqa: PTH116
    return 0


def is_image_name(text: str) -> bool:
    return bool(_IMAGE_NAME.search(text.rstrip()[-6:]))


def is_image_content(start: bytes) -> bool:
    return bool(_IMAGE_START.match(start))


def without_zeros(name: str) -> str:
    """Strip a numeric id's leading zeros, as spreadsheets and pandas do."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + (base.lstrip("0") or "0") if base.isdecimal() else name


def without_extension(file: str) -> str:
    return without_zeros(file.rpartition(".")[0] if is_image_name(file) else file)


def image_id(name: str) -> str:
    """The key that matches a table cell to an image's file name."""
    return without_extension(name.strip().replace("\\", "/").rpartition("/")[2]).casefold()

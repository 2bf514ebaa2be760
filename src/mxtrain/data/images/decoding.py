"""Turns an image file into upright RGB or grey pixels, or says what is wrong with it."""

import contextlib
import functools
import io
import struct
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from mxtrain.data.skipped import BadSample
from mxtrain.model.input import FULL_RANGE, Levels

MAX_PIXELS = 120_000_000
_BAND_PIXELS = 1 << 20
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_PIXEL_COSTS = {"WEBP": 2, "JPEG2000": 3}
_GREY_MODES = ("1", "L", "LA", "I", "F")
_PLAIN_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_START_OF_SCAN = 0xDA
_JPEG_FLAGS = {
    (1, 1): cv2.IMREAD_GRAYSCALE,
    (1, 2): cv2.IMREAD_REDUCED_GRAYSCALE_2,
    (1, 4): cv2.IMREAD_REDUCED_GRAYSCALE_4,
    (1, 8): cv2.IMREAD_REDUCED_GRAYSCALE_8,
    (3, 1): cv2.IMREAD_COLOR,
    (3, 2): cv2.IMREAD_REDUCED_COLOR_2,
    (3, 4): cv2.IMREAD_REDUCED_COLOR_4,
    (3, 8): cv2.IMREAD_REDUCED_COLOR_8,
}

# The feed has its own threads, one image each.
cv2.setNumThreads(0)
# MAX_PIXELS is the limit that counts.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageShape(NamedTuple):
    channels: int
    height: int
    width: int


def decode(
    content: bytes,
    channels: int,
    levels: Levels = FULL_RANGE,
    spare: Callable[[int, int], float] | None = None,
) -> NDArray[Any]:
    """Decode to uint8: (height, width, 3) RGB or (height, width) grey.

    See `ModelInput` for `levels`. `spare(height, width)` returns how many times larger than needed
    the image is; a JPEG is then decoded at reduced size, down to an eighth.
    """
    shape = _plain_jpeg_shape(content)
    if shape is None:
        return _decode_with_pillow(content, channels, levels)
    _, height, width = shape
    # EXIF may turn the image on its side.
    times = min(spare(height, width), spare(width, height)) if spare else 1
    reduction = next((factor for factor in (8, 4, 2) if factor <= times), 1)
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), _JPEG_FLAGS[channels, reduction])
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(str(error)) from None
        pixels = None
    if pixels is None:
        raise BadSample("the JPEG is corrupt")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels) if channels == 3 else pixels


def read_shape(content: bytes) -> ImageShape:
    """The shape of the upright image."""
    _plain_jpeg_shape(content)
    with _opened(content) as image:
        width, height = image.size
        on_its_side = image.format != "TIFF" and image.getexif().get(0x0112) in (5, 6, 7, 8)
        channels = 1 if image.mode.partition(";")[0] in _GREY_MODES else 3
    return (
        ImageShape(channels, width, height) if on_its_side else ImageShape(channels, height, width)
    )


def stated_size(content: bytes) -> tuple[int, int, int]:
    """Height, width, and the format's memory cost per pixel relative to PNG.

    They come from the header alone. To find a PNG's orientation, Pillow would decode it.
    """
    if shape := _plain_jpeg_shape(content):
        return shape.height, shape.width, 1
    with _opened(content) as image:
        return image.height, image.width, _PIXEL_COSTS.get(image.format or "", 1)


def deep_range(content: bytes) -> tuple[int, int] | None:
    """The lowest and highest value of an image with 16 bits per channel; None for other images."""
    if content.startswith(b"\xff\xd8") or (
        content.startswith(b"\x89PNG") and content[24:25] != b"\x10"
    ):
        return None
    with _opened(content) as image:
        pixels = _deep_pixels(content, image, in_colour=True)
        return None if pixels is None else (int(pixels.min()), int(pixels.max()))


def levels_for(lowest: int, highest: int) -> tuple[int, int]:
    """The range to scale by: 0 to a power of two, unless offset or negative (thermal, CT)."""
    if lowest < 0 or highest - lowest < highest / 4:
        return lowest, max(highest + 1, lowest + 256)
    return 0, 1 << max(8, highest.bit_length())


def check_complete(content: bytes) -> None:
    """Raise BadSample for a truncated JPEG or a file that is not an image. Decodes nothing."""
    if _plain_jpeg_shape(content) is None:
        read_shape(content)


def _deep_pixels(content: bytes, image: Image.Image, *, in_colour: bool) -> NDArray[Any] | None:
    """The values of a 16-bit image. For colour images, Pillow reads only the high byte."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    if in_colour and image.mode.startswith("RGB") and image.format in ("PNG", "TIFF"):
        is_deep = content[24] == 16 if image.format == "PNG" else 16 in image.getexif().get(258, ())
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
        if (
            is_deep
            and (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None
        ):
            return pixels[..., ::-1]
    return None


def _plain_jpeg_shape(content: bytes) -> ImageShape | None:
    """The shape of a complete grey or colour JPEG; None leaves the file to Pillow.

    Pillow could do this too, but holds the GIL ten times as long.
    """
    if not content.startswith(b"\xff\xd8"):
        return None
    shape, at = None, 2
    with contextlib.suppress(struct.error):
        while True:
            lead, marker, length = struct.unpack_from(">BBH", content, at)
            if lead != 0xFF or marker == 0xFF:
                return None
            if marker == _START_OF_SCAN:
                # Decoders fill the rest of a truncated file with grey, so look for the end marker,
                # which never occurs in pixel data.
                if content.rfind(b"\xff\xd9", at) < 0:
                    break
                return shape
            if marker in _PLAIN_FRAMES:
                bits, height, width, channels = struct.unpack_from(">BHHB", content, at + 4)
                _check_size(height, width)
                if shape or bits != 8 or channels not in (1, 3):
                    return None
                shape = ImageShape(channels, height, width)
            at += 2 + length
    raise BadSample("the JPEG is truncated")


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise BadSample(f"the image is {width} by {height}; the limit is {MAX_PIXELS:,} pixels")


@functools.cache
def _with_heif() -> tuple[str, ...]:
    """Load HEIF support on demand: its libraries are large, and few jobs or endpoints need them."""
    import pillow_heif

    pillow_heif.register_heif_opener(decode_threads=1, thumbnails=False, depth_images=False)
    return _FORMATS


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    try:
        formats = _with_heif() if content[4:8] == b"ftyp" else _FORMATS[:-1]
        with Image.open(io.BytesIO(content), formats=formats) as image:
            _check_size(image.height, image.width)
            yield image
    except (BadSample, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadSample(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        problem = f"it is not a readable image ({', '.join(_FORMATS)})"
        raise BadSample(problem if content else "it is empty") from None
    except Exception as error:  # Pillow's parsers raise many error types on corrupt files
        raise BadSample(f"the image is corrupt ({str(error)[:100]})") from None


def _decode_with_pillow(content: bytes, channels: int, levels: Levels) -> NDArray[Any]:
    with _opened(content) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            raise BadSample("its pixels are floating-point numbers with an unknown range")
        if (deep := _deep_pixels(content, image, in_colour=levels != FULL_RANGE)) is not None:
            low, high = levels or levels_for(0, int(deep.max()))
        width, height = image.size if deep is None else deep.shape[1::-1]
        pixels = np.empty((height, width, 3) if channels == 3 else (height, width), np.uint8)
        # In bands, since each step makes a copy, and a small file may hold very many pixels.
        rows = max(1, _BAND_PIXELS // width)
        for top in range(0, height, rows):
            if deep is None:
                band = _on_white(image.crop((0, top, width, min(top + rows, height))))
            else:  # Pillow's own conversion clips 16-bit values instead of scaling them
                scaled = (deep[top : top + rows].astype(np.int64) - low) * 256 // (high - low)
                band = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
            pixels[top : top + rows] = np.asarray(band.convert("RGB" if channels == 3 else "L"))
        return pixels


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode not in ("RGBA", "LA", "PA") and "transparency" not in image.info:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))

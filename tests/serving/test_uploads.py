"""Images as clients really send them, and images that would fill a worker's memory."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import requests
from PIL import Image

from mxtrain.data.images.decoding import decode
from tests.data.helpers import encoded, pixels
from tests.serving.helpers import (
    CSV,
    JSON,
    as_csv,
    as_npy,
    ask,
    handler_of,
    rows,
    write_dense_model,
)

PHOTO = encoded(pixels(0, 8, 8))


@pytest.fixture(scope="module")
def handler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_dense_model(folder, shape=(3, 8, 8))
    return handler_of(folder)


def form(files, **fields):
    request = requests.Request("POST", "http://127.0.0.1", files=files, data=fields).prepare()
    return request.body, request.headers["Content-Type"]


def png(image):
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


@pytest.mark.parametrize(
    "upload",
    [
        form({"data": ("leaf.jpg", PHOTO, "image/jpeg")}),
        form({"file": ("blätter.jpg", PHOTO)}, note="from my phone"),
        form({"body": (None, PHOTO)}),
        (PHOTO, "application/x-www-form-urlencoded"),
        (PHOTO, "file-path/raw-bytes"),
    ],
    ids=["form", "form with a field", "field", "curl", "DataSerializer"],
)
def test_an_image_is_taken_however_it_is_posted(handler, upload):
    assert ask(handler, *upload).json == ask(handler, PHOTO, "image/jpeg").json


def test_a_form_may_hold_other_data(handler):
    body = as_npy(rows(2, (3, 8, 8)))
    assert ask(handler, *form({"data": ("x.npy", body)})).json == ask(handler, body, "").json
    text = as_csv(rows(2, (3, 8, 8)))
    assert ask(handler, *form({"data": ("x.CSV", text)})).json == ask(handler, text, CSV).json


def test_a_refusal_says_what_to_send(handler):
    assert "image/jpeg" in ask(handler, PHOTO, "text/plain").refusal(415)
    assert JSON in ask(handler, "[1]", "application/x-www-form-urlencoded").refusal(400)
    assert "2 files" in ask(handler, *form({"a": PHOTO, "b": PHOTO})).refusal(400)
    assert "16 fields" in ask(handler, *form(dict.fromkeys("abcdefghijklmnopq", "1"))).refusal(400)
    body, content_type = form({"a": PHOTO})
    for cut in (body[:-50], b"", PHOTO):
        assert "cut short" in ask(handler, cut, content_type).refusal(400)


def test_too_many_pixels_are_refused_from_the_header_alone(handler):
    small = png(Image.new("1", (1, 1)))
    for size in ((1, 30_000_000), (9000, 9000)):
        chunk = b"IHDR" + struct.pack("!II", *size) + small[24:29]
        header = small[:12] + chunk + struct.pack("!I", zlib.crc32(chunk)) + small[33:]
        assert f"is {size[0]} by {size[1]}" in ask(handler, header, "image/png").refusal(413)


def test_a_format_that_takes_more_memory_has_a_lower_limit(tmp_path):
    write_dense_model(tmp_path, shape=(3, 8, 8))
    handler = handler_of(tmp_path, max_pixels=600)
    for kind, height in (("PNG", 60), ("WEBP", 30), ("JPEG2000", 20)):
        for extra, status in ((0, 200), (1, 413)):
            Image.new("RGB", (10, height + extra)).save(stream := io.BytesIO(), kind)
            assert ask(handler, stream.getvalue(), "").status == status


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_decoding_in_bands_gives_the_whole_image(mode):
    values = np.random.default_rng(0).integers(0, 256, (1100, 1000, 4), np.uint8)
    image = Image.fromarray(values)
    if mode == "P":
        image = Image.fromarray(values[..., 0]).convert("P")
        image.info["transparency"] = 7
    colours = np.asarray(image.convert("RGBA")) / 255
    on_white = 255 * (colours[..., :3] * colours[..., 3:] + 1 - colours[..., 3:])
    np.testing.assert_allclose(decode(png(image), 3), on_white, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["RGBA", "I;16"])
def test_a_blank_image_takes_memory_in_proportion_to_its_pixels(mode):
    program = """if True:
        import re, sys
        from mxtrain.data.images.decoding import decode
        def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        decode(sys.stdin.buffer.read(), 3)
        print((peak() - before) << 10)
    """
    image = png(Image.new(mode, (6000, 6000)))
    used = int(subprocess.check_output([sys.executable, "-c", program], input=image))
    assert used / 6000**2 < 9

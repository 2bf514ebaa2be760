import io
import json
import os
import struct
import tarfile
import unicodedata
import zipfile
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mxtrain.data.images.decoding import decode
from mxtrain.data.images.transforms import prepare_image
from mxtrain.data.skipped import BadSample
from mxtrain.model.input import ModelInput
from tests.data.helpers import (
    CLASSES,
    encoded,
    epoch,
    images,
    logged,
    opened,
    pixels,
    quick,
    read,
    real_rows,
    refusal,
    smooth,
    write,
    write_folders,
)

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Image size")

PICTURE = smooth(48, 64)
GREY = PICTURE[..., 0].copy()
GREY_AS_RGB = np.stack([GREY] * 3, axis=-1)


def turned(kind, orientation=6):
    """PICTURE as a camera held on its side stores it."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = {3: np.rot90(PICTURE, 2), 6: np.rot90(PICTURE), 8: np.rot90(PICTURE, -1)}[orientation]
    return encoded(stored, kind, exif=exif, quality=98, lossless=True)


def palette():
    image = Image.fromarray(GREY)
    image.putpalette([level for n in range(256) for level in (n, 255 - n, 7)])
    return encoded(image), np.stack([GREY, 255 - GREY, GREY * 0 + 7], axis=-1)


FILES = {
    "jpeg": (encoded(PICTURE, "JPEG", quality=98), PICTURE),
    "progressive": (encoded(PICTURE, "JPEG", quality=98, progressive=True), PICTURE),
    "jpeg with a trailer": (encoded(PICTURE, "JPEG", quality=98) + b"video" * 99, PICTURE),
    "grey jpeg": (encoded(GREY, "JPEG", quality=98), GREY_AS_RGB),
    "cmyk": (encoded(Image.fromarray(PICTURE).convert("CMYK"), "JPEG", quality=98), PICTURE),
    "grey": (encoded(GREY), GREY_AS_RGB),
    "palette": palette(),
    "opaque alpha": (encoded(np.dstack([PICTURE, GREY * 0 + 255])), PICTURE),
    "clear alpha": (encoded(np.dstack([PICTURE, GREY * 0])), PICTURE * 0 + 255),
    "grey and alpha": (encoded(np.dstack([GREY, GREY * 0 + 255])), GREY_AS_RGB),
    "16-bit grey": (encoded(GREY.astype(np.uint16) * 257), GREY_AS_RGB),
    "16-bit colour": (
        cv2.imencode(".png", PICTURE[..., ::-1].astype("u2") * 257)[1].tobytes(),
        PICTURE,
    ),
    "webp": (encoded(PICTURE, "WEBP", lossless=True), PICTURE),
    "bmp": (encoded(PICTURE, "BMP"), PICTURE),
    "tiff": (encoded(PICTURE, "TIFF"), PICTURE),
    **{f"exif {turn}": (turned("JPEG", turn), PICTURE) for turn in (3, 6, 8)},
    **{f"exif {kind}": (turned(kind), PICTURE) for kind in ("PNG", "WEBP", "TIFF")},
}


@pytest.mark.parametrize("name", FILES)
def test_training_validation_and_prediction_see_the_picture_that_a_viewer_shows(tmp_path, name):
    content, expected = FILES[name]
    write(tmp_path / "a/1.jpg", content)
    write(tmp_path / "b/1.png", encoded(PICTURE))
    data = opened(tmp_path, tmp_path)
    assert (data.input.shape, data.input.is_scaled) == ((3, 48, 64), False)
    trained = np.array(epoch(data)[0][0])
    lossy = content.startswith(b"\xff\xd8")
    assert np.abs(trained - expected.transpose(2, 0, 1)).max() <= (8 if lossy else 0)
    assert (trained == next(data.validation.batches()).inputs["data"][0]).all()
    assert (trained == prepare_image(content, data.input)).all()


def test_validation_follows_the_documented_steps(tmp_path):
    photo = encoded(pixels(0, 150, 233), "JPEG")
    write(tmp_path / "a/1.jpg", photo)
    write(tmp_path / "b/1.jpg", encoded(pixels(1, 90, 80), "JPEG"))
    data = opened(tmp_path, tmp_path, image_shape=(56,), image_fit="crop")
    assert data.input == ModelInput((3, 56, 56), "uint8", 64, levels=None)
    image = cv2.imread(str(tmp_path / "a/1.jpg"))[..., ::-1]
    image = cv2.resize(image, (99, 64), interpolation=cv2.INTER_AREA)[4:60, 21:77]
    assert (next(data.validation.batches()).inputs["data"][0] == image.transpose(2, 0, 1)).all()
    assert (prepare_image(photo, data.input) == image.transpose(2, 0, 1)).all()


def test_large_jpegs_are_decoded_small_and_give_the_same_picture(tmp_path):
    photo = encoded(smooth(400, 600), "JPEG", quality=95)
    assert decode(photo, 3, spare=lambda height, width: 7.9).shape == (100, 150, 3)
    write_folders(tmp_path, [("a/1.jpg", 0, photo), ("b/1.jpg", 1, turned("JPEG"))])
    data = opened(tmp_path, tmp_path, image_shape=(20,))
    assert np.abs(np.array(epoch(data)[0]) - real_rows(data.validation.batches())[0]).max() <= 10


@pytest.mark.parametrize(
    ("shapes", "given", "shape", "resize"),
    [
        ([(9, 7), (9, 7)], {}, (1, 9, 7), None),
        ([(9, 7), (9, 7, 3)], {}, (3, 9, 7), None),
        ([(9, 9), (9, 9)], {"image_shape": (3, 16, 16)}, (3, 16, 16), 16),
        ([(30, 34, 3), (40, 32, 3)], {}, (3, 32, 32), 32),
        ([(100, 80), (70, 90)], {}, (3, 224, 224), 256),
        ([(256, 256, 3), (256, 256, 3)], {}, (3, 224, 224), 256),
        (
            [(100, 80, 3), (1, 9000, 3)],
            {"image_shape": (1, 20, 40), "resize": 300},
            (1, 20, 40),
            300,
        ),
    ],
)
def test_the_input_is_found_from_the_images(tmp_path, shapes, given, shape, resize):
    for name, size in zip("ab", shapes, strict=True):
        write(tmp_path / name / "1.png", encoded(np.full(size, 50, np.uint8)))
    data = opened(tmp_path, tmp_path, batch_size=2, image_fit="crop", **given)
    assert data.input == ModelInput(shape, "uint8", resize, levels=None)
    for batch in (*data.feed.batches(0, 1), *data.validation.batches()):
        assert batch.inputs["data"].shape == (2, *shape)
        assert (batch.inputs["data"] == 50).all()


def test_class_folders_give_their_pixels_and_classes(tmp_path):
    samples, labels, classes = read(write_folders(tmp_path, images()))
    assert samples == [pixels(n).transpose(2, 0, 1).tolist() for n in range(12)]
    assert (labels, classes) == ([0] * 4 + [1] * 4 + [2] * 4, CLASSES)


def test_litter_wrapping_links_and_capitals_change_nothing(tmp_path):
    clean = read(write_folders(tmp_path / "clean", images()))
    renamed = [(name.replace(".png", " copy.PNG"), *rest) for name, *rest in images()]
    root = write_folders(tmp_path / "messy/My Photos", renamed)
    for litter in ("__MACOSX/ant/0.png", ".ipynb_checkpoints/0.png", "ant/._0.png", ".DS_Store"):
        write(root / litter, b"\0litter")
    for litter in ("ant/Thumbs.db", "README.txt", "../__MACOSX/x/0.png", "notes.csv"):
        write(root / litter, b"litter")
    (root / "bee/loop").symlink_to(root)
    (tmp_path / "link").symlink_to(tmp_path / "messy")
    before = sorted(tmp_path.rglob("*"))
    assert read(tmp_path / "link") == clean
    assert sorted(tmp_path.rglob("*")) == before


def test_names_match_whether_composed_or_not_and_validation_may_lack_a_class(tmp_path):
    for form, root, names in (
        ("NFD", "train", ("café", "zèbre", "猫")),
        ("NFC", "val", ("zèbre",)),
    ):
        for name in names:
            write(tmp_path / root / unicodedata.normalize(form, f"{name}/é 1.png"), encoded(GREY))
    data = opened(tmp_path / "train", tmp_path / "val")
    assert data.classes == ("café", "zèbre", "猫")
    assert real_rows(data.validation.batches())[1].tolist() == [1]
    assert "its class 'café' is not in the training data" in refusal(
        write_folders(tmp_path / "other", images()), tmp_path / "train"
    )


def test_a_channel_may_hold_both_sets_or_a_class_called_train(tmp_path):
    for name, count in (("train", 12), ("val", 6), ("test", 3)):
        write_folders(tmp_path / "sets/all" / name, images(count))
    for validation in (None, tmp_path / "sets"):
        data = opened(tmp_path / "sets", validation)
        assert (data.classes, data.train.size, data.validation.size) == (CLASSES, 12, 6)
    write_folders(tmp_path / "contest/train", images())
    write(tmp_path / "contest/test/unlabelled.png", encoded(GREY))
    data = opened(tmp_path / "contest")
    assert (data.classes, data.train.size, data.validation.size) == (CLASSES, 12, 0)
    vehicles = [(f"{name}/1.png", 0, encoded(GREY)) for name in ("car", "train")]
    assert opened(write_folders(tmp_path / "flat", vehicles)).classes == ("car", "train")


def huge_png():
    content = bytearray(encoded(GREY))
    content[16:24] = struct.pack(">II", 12_000, 12_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def huge_jpeg():
    content = encoded(GREY, "JPEG")
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + b"\xf0\0\xf0\0" + content[at + 4 :]


DAMAGED = {
    "the JPEG is truncated": encoded(pixels(0), "JPEG")[:-20],
    "the image is corrupt": encoded(pixels(0))[:-200],
    "it is empty": b"",
    "it is not a readable image": b"<html>404</html>",
    "it is not a readable image (JPEG, PNG, BMP, WEBP, GIF, TIFF, PPM, JPEG2000, AVIF, HEIF)": (
        b"\0\0\0\x18ftypheic" + bytes(40)
    ),
    "the image is 12000 by 12000; the limit": huge_png(),
    "the image is 61440 by 61440; the limit": huge_jpeg(),
}


@pytest.mark.parametrize("problem", DAMAGED)
def test_a_damaged_image_is_named_or_skipped_and_listed(tmp_path, problem):
    root = write_folders(tmp_path / "train", images())
    clean, bad = read(root), write(root / "bee/0.jpg", DAMAGED[problem])
    assert f"{bad}: {problem}" in refusal(root)
    assert read(root, max_bad_samples=1, output=tmp_path) == clean
    listed = json.loads((tmp_path / "skipped-samples.jsonl").read_text())
    assert (listed["sample"], listed["problem"][: len(problem)]) == (str(bad), problem)


def test_layouts_that_cannot_work_are_explained(tmp_path):
    assert "contains no usable samples" in refusal(tmp_path)
    assert "does not exist" in refusal(tmp_path / "nowhere")
    assert "no data in a supported format, only a.feather" in refusal(
        write(tmp_path / "a.feather", b"\0")
    )
    assert "have no labels" in refusal(write(tmp_path / "flat/1.png", encoded(GREY)).parent)
    assert "2 or more classes" in refusal(write_folders(tmp_path / "one", images()[:3]))
    assert "32 folders deep" in refusal(write(tmp_path / ("d/" * 40) / "1.png", b"").parents[39])
    root = write_folders(tmp_path / "ok", images())
    assert "num_classes=5, but the training data has 3" in refusal(root, num_classes=5)
    with logged() as lines:
        assert opened(root, num_training_samples=99).train.size == 12
    assert any("num_training_samples is 99" in line for line in lines)
    (root / "ant/link.png").symlink_to("gone")
    assert "link.png: it cannot be read" in refusal(root)
    os.mkfifo(root / "ant/pipe.png")
    assert "more bad samples than max_bad_samples=1" in refusal(root, max_bad_samples=1)
    write(root / "loose.png", encoded(GREY))
    assert "loose.png: it is not inside a class folder" in refusal(root)


@quick
@given(
    st.sampled_from(sorted(FILES)), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)))
)
def test_no_damage_to_an_image_crashes_the_decoder(name, changes):
    content = bytearray(FILES[name][0])
    for at, value in changes[:4]:
        content[at % len(content)] = value
    try:
        assert decode(bytes(content), 3).shape[2] == 3
    except BadSample as problem:
        assert str(problem).startswith(("it", "the"))


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files:
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_archives_are_unpacked_and_cannot_write_outside(tmp_path, monkeypatch, suffix):
    clean = read(write_folders(tmp_path / "clean", images()))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    files = [(name, content) for name, _, content in images()]
    whole = write_archive(tmp_path / f"whole/all{suffix}", [(f"x/{n}", c) for n, c in files])
    assert read(whole.parent) == clean
    for name in CLASSES:
        own = [(path[4:], content) for path, content in files if path.startswith(name)]
        write_archive(tmp_path / f"each/{name}{suffix}", own)
    assert read(tmp_path / "each") == clean

    escaping = write_archive(tmp_path / f"bad{suffix}", [("../../out.png", b"x")])
    assert "outside the archive" in refusal(escaping)
    assert f"cut{suffix}" in refusal(write(tmp_path / f"cut{suffix}", whole.read_bytes()[:900]))
    assert not list(scratch.iterdir())


def test_a_zip_that_expands_too_far_is_refused_unread(tmp_path):
    content = bytearray(write_archive(tmp_path / "a.zip", [("a/1.png", b"x")]).read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 1 << 30)
    assert "expands beyond the limit" in refusal(write(tmp_path / "a.zip", bytes(content)))

import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mxtrain.data.formats import numpy_files
from mxtrain.data.formats.idx import read_idx
from mxtrain.model.input import ModelInput
from tests.data.helpers import logged, opened, pixels, quick, read, read_or_refused, refusal, write

NHWC = np.stack([pixels(n, 6, 5) for n in range(9)])
NCHW, NHW = NHWC.transpose(0, 3, 1, 2), NHWC[..., 0]
LABELS = np.arange(9, dtype=np.uint8) % 3
COLOUR = (NCHW.tolist(), LABELS.tolist(), ("0", "1", "2"))
GREY = (NCHW[:, :1].tolist(), *COLOUR[1:])
IDX_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def idx(array):
    kind = array.dtype.str[1:]
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_CODES[kind], array.ndim, *array.shape)
    return header + array.astype(f">{kind}").tobytes()


def npz(path, **content):
    np.savez_compressed(path / "data.npz", **content)
    return path


@pytest.mark.parametrize(
    ("images", "labels", "pack"),
    [
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", bytes),
        ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz", gzip.compress),
        ("raw/IMAGES.IDX3-UBYTE.GZ", "raw/LABELS.IDX1-UBYTE.GZ", bytes),
    ],
)
def test_idx_pairs_are_read_zipped_or_not(tmp_path, images, labels, pack):
    write(tmp_path / images, pack(idx(NHW)))
    assert "has no matching labels file" in refusal(tmp_path)
    write(tmp_path / labels, pack(idx(LABELS)))
    assert read(tmp_path) == GREY


def test_a_folder_with_both_idx_sets_serves_either_channel(tmp_path):
    for name, count in (("train", 9), ("t10k", 4)):
        for suffix, pack in (("", bytes), (".gz", gzip.compress)):
            write(tmp_path / f"{name}-images-idx3-ubyte{suffix}", pack(idx(NHW[:count])))
            write(tmp_path / f"{name}-labels-idx1-ubyte{suffix}", pack(idx(LABELS[:count])))
    with logged() as lines:
        for data in (opened(tmp_path), opened(tmp_path, tmp_path)):
            assert (data.train.size, data.validation.size) == (9, 4)
    assert sum("using the held-out set" in line for line in lines) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(NHW)[:-40], "declares 9 samples but ends in sample 7"),
        (idx(NHW) + b"x", "but contains more"),
        (gzip.compress(idx(NHW))[:-30], "truncated or corrupt"),
        (idx(NHW[:8]), "has 8 samples, but labels of shape (9,)"),
        (b"<html>", "has no valid IDX header"),
        (struct.pack(">4I", 0x803, 1 << 30, 99, 99), "expands beyond the limit"),
    ],
    ids=range(6),
)
def test_a_bad_idx_file_is_named(tmp_path, content, message):
    write(tmp_path / "labels-idx1-ubyte", idx(LABELS))
    file = write(tmp_path / "images-idx3-ubyte", content)
    assert str(file) in refusal(tmp_path)
    assert message in refusal(tmp_path)


@pytest.mark.slow
@quick
@given(arrays(st.sampled_from(sorted(IDX_CODES)), array_shapes(max_dims=4, min_side=0)))
def test_any_array_survives_idx(tmp_path, array):
    np.testing.assert_array_equal(read_idx(write(tmp_path / "file", idx(array))), array)


@pytest.mark.slow
@quick
@given(st.integers(0, 15), st.binary(max_size=3), st.integers(0, 600), st.booleans())
def test_no_damage_to_idx_crashes(tmp_path, at, junk, length, in_labels):
    files = [bytearray(idx(NHW)), bytearray(idx(LABELS))]
    files[in_labels][at : at + len(junk)] = junk
    write(tmp_path / "images-idx3-ubyte", bytes(files[0][:length]))
    write(tmp_path / "labels-idx1-ubyte", bytes(files[1]))
    read_or_refused(tmp_path)


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("X", "Y"), ("data", "label"), ("images", "labels"), ("arr_0", "arr_1")]
)
def test_npz_and_npy_take_the_usual_names(tmp_path, keys):
    assert read(npz(tmp_path, **dict(zip(keys, (NHWC, LABELS), strict=True)))) == COLOUR
    (tmp_path / "data.npz").unlink()
    for key, array in zip(keys, (NHWC, LABELS), strict=True):
        np.save(tmp_path / key, array)
    assert read(tmp_path) == COLOUR


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (NCHW, LABELS[:, None], COLOUR),
        (NHWC.astype(">f8"), np.eye(3)[LABELS], COLOUR),
        (np.asfortranarray(NHW), LABELS.astype(float), GREY),
        (NHW[..., None].astype(np.int64), LABELS.astype("S1"), GREY),
        (
            NHW[:, 0],
            np.array(list("bac"))[LABELS],
            (NHW[:, 0].tolist(), [1, 0, 2] * 3, tuple("abc")),
        ),
    ],
)
def test_layouts_types_and_kinds_of_label(tmp_path, x, y, expected):
    assert read(npz(tmp_path, x=x, y=y)) == expected


def test_keras_files_hold_their_own_validation_set(tmp_path):
    data = opened(npz(tmp_path, x_train=NHW, y_train=LABELS, x_test=NHW[:2], y_test=LABELS[:2]))
    assert (data.train.size, data.validation.size) == (9, 2)


def test_several_files_are_one_data_set_and_large_npy_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_files, "_MAPPED_ABOVE_BYTES", 0)
    for part, rows in (("0", slice(4)), ("1", slice(4, 9))):
        np.save(tmp_path / f"x_{part}", NHWC[rows])
        np.save(tmp_path / f"y_{part}", LABELS[rows])
        assert read(tmp_path)[:2] == (COLOUR[0][: rows.stop], COLOUR[1][: rows.stop])
    (tmp_path / "y_1.npy").unlink()
    assert "x_1.npy: NPY files come in pairs" in refusal(tmp_path)


def test_arrays_take_the_given_shape_and_fractions_stay_fractions(tmp_path):
    assert read(npz(tmp_path, x=NHW.reshape(9, 30), y=LABELS), image_shape=(6, 5)) == GREY
    assert "does not match image_shape=7,7" in refusal(tmp_path, image_shape=(7,))
    npz(tmp_path, x=np.full((2, 4, 4), 0.5), y=[0, 1])
    assert opened(tmp_path).input == ModelInput((1, 4, 4), "float32", levels=None)
    assert read(tmp_path, image_shape=(3, 8, 8))[0] == np.full((2, 3, 8, 8), 0.5).tolist()
    (tmp_path / "val").mkdir()
    assert "on another scale" in refusal(
        tmp_path / "data.npz", npz(tmp_path / "val", x=NHW, y=LABELS % 2)
    )


def test_multi_label_rows_may_be_flags_or_class_numbers(tmp_path):
    flags = [[1, 0, 1], [0, 1, 1], [1, 1, 0]]
    for y in (flags, [[0, 2], [2, 1], [0, 1]]):
        data = opened(npz(tmp_path, x=np.eye(3), y=y), multi_label=True)
        assert (data.class_counts, next(data.feed.batches(0, 1)).targets["label"].dtype) == (
            (2, 2, 2),
            "u1",
        )
        assert read(tmp_path, multi_label=True)[1] == flags
        assert "sample 0: it has 2 labels, which needs multi_label=true" in refusal(tmp_path)


def test_a_larger_num_classes_is_allowed(tmp_path):
    assert opened(npz(tmp_path, x=NHW, y=LABELS), num_classes=4).class_counts == (3, 3, 3, 0)


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, {}, "pickled Python objects"),
        ({"a": NHW, "b": LABELS}, {}, "data.npz: a, b. Name the samples x"),
        (
            {"x": NHW, "y": LABELS},
            {"num_classes": 2},
            "sample 2: its label 2 is not a whole number",
        ),
        ({"x": np.eye(3), "y": [0, -1, 1]}, {}, "sample 1: its label -1"),
        ({"x": np.eye(3), "y": [0, 1, 0.5]}, {}, "sample 2: its label 0.5"),
        ({"x": np.eye(3), "y": [0, 1, 1e12]}, {}, "sample 2: its label 1e+12"),
        ({"x": np.eye(3), "y": [0, 1, np.nan]}, {}, "sample 2: its label nan"),
        ({"x": [[1], [np.nan], [1e99]], "y": [0, 1, 0]}, {}, "sample 1: it contains NaN"),
        ({"x": np.zeros((2, 9, 9, 9)), "y": [0, 1]}, {}, "the channel axis is unclear"),
    ],
)
def test_bad_arrays_are_named(tmp_path, content, given, message):
    assert message in refusal(npz(tmp_path, **content), **given)


@pytest.mark.slow
@quick
@given(st.integers(0, 1200), st.binary(min_size=1, max_size=3))
def test_no_damage_to_npz_crashes(tmp_path, at, junk):
    content = bytearray((npz(tmp_path, x=NHWC, y=LABELS) / "data.npz").read_bytes())
    content[at : at + len(junk)] = junk
    read_or_refused(write(tmp_path / "data.npz", bytes(content)))


def test_a_file_with_both_sets_beside_one_with_a_training_set(tmp_path):
    x, y = np.arange(8.0).reshape(4, 2), np.arange(4) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    np.savez(tmp_path / "b.npz", x=x, y=y, labels=np.array(["cat", "dog"]))
    data = opened(tmp_path)
    assert (data.train.size, data.validation.size) == (8, 2)


def test_files_of_images_on_different_scales_are_refused(tmp_path):
    x, y = np.full((2, 8, 8), 200, np.uint8), np.arange(2)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    np.savez(tmp_path / "b.npz", x=x / 255, y=y)
    assert "from 0 to 255 and from 0 to 1" in refusal(tmp_path)

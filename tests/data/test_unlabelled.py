"""Every data format without labels, as clustering reads it."""

import json
import struct

import numpy as np
import pytest

from mxtrain.job.channels import Channel, Channels
from tests.data.helpers import encoded, pixels, write, write_records
from tests.support.datasets import open_data

ROWS = [[1, 2, 3], [4, 5, 6], [7, 8, 10]]
NONE = [-1, -1, -1]


def read(folder, **given):
    channels = Channels(folder, {"train": Channel("train", folder)})
    data = open_data(channels, labelled=False, batch_size=3, **given)
    batch = next(data.train.batches())
    names = [data.train.name(index) for index in range(data.train.size)]
    data.close()
    return batch.inputs["data"].tolist(), batch.targets["label"].tolist(), names


@pytest.mark.parametrize(
    ("text", "given", "labels"),
    [
        ("1,2,3\n4,5,6\n7,8,10\n", {}, NONE),
        ("\ufeffx;y;z\r\n1;2;3,0\r\n\r\n4;5;6\r\n7;8;10\r\n", {}, NONE),
        ("name,a,b,c\nann,1,2,3\nbo,4,5,6\ncy,7,8,10\n", {}, NONE),
        ("a,b,c,kind\n1,2,3,cat\n4,5,6,dog\n7,8,10,cat\n", {}, [0, 1, 0]),
        ("label,a,b,c\n1,1,2,3\n,4,5,6\n0,7,8,10\n", {}, [1, -1, 0]),
        ("1,1,2,3\n0.5,4,5,6\n0,7,8,10\n", {"label_column": "0"}, [1, -1, 0]),
    ],
)
def test_a_table_loses_no_feature_to_a_guessed_label(tmp_path, text, given, labels):
    write(tmp_path / "rows.csv", text)
    assert read(tmp_path, **given)[:2] == (ROWS, labels)


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: np.save(folder / "vectors.npy", ROWS),
        lambda folder: np.save(folder / "x_train.npy", ROWS),
        lambda folder: np.savez(folder / "a.npz", ROWS),
        lambda folder: np.savez(folder / "a.npz", embeddings=ROWS),
        lambda folder: write(
            folder / "a-idx2-ubyte", struct.pack(">III", 0x802, 3, 3) + np.uint8(ROWS).tobytes()
        ),
        lambda folder: write(
            folder / "a.jsonl", "\n".join(json.dumps({"id": 7, "features": row}) for row in ROWS)
        ),
    ],
)
def test_arrays_and_manifests(tmp_path, save):
    save(tmp_path)
    assert read(tmp_path)[:2] == (ROWS, NONE)


def test_images_are_named_within_their_channel(tmp_path):
    for number in range(3):
        write(tmp_path / f"flat/{number}.png", encoded(pixels(number)))
    data, labels, names = read(tmp_path / "flat")
    assert (labels, names) == (NONE, ["0.png", "1.png", "2.png"])
    write_records(tmp_path / "packed/a.rec", [("", -1, encoded(pixels(n))) for n in range(3)])
    assert read(tmp_path / "packed")[:2] == (data, NONE)

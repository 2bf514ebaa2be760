"""A new data format needs only a reader and a line in the table of formats."""

import numpy as np

import mxtrain
from mxtrain.data.formats.arrays import array_samples, joined
from mxtrain.data.formats.reader import Reading
from mxtrain.data.formats.registry import FORMATS, Format


def read_rows(source, options):
    rows = {path: np.fromfile(path).reshape(-1, 3) for path in source.files.values()}
    parts = [array_samples(path, each[:, 1:], each[:, 0]) for path, each in rows.items()]
    return Reading(joined(parts), options.new_findings())


def test_a_new_format_trains_validates_and_predicts(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "rows", Format("raw rows", read_rows, r"\.f64"))
    x = np.random.default_rng(0).normal(size=(120, 2))
    rows = np.column_stack([x[:, 0] > 0, x])
    (data := tmp_path / "data").mkdir()
    rows[:100].tofile(data / "train.f64")
    rows[100:].tofile(data / "validation.f64")
    result = mxtrain.fit("mlp", data, output=tmp_path / "out", epochs=10, batch_size=10)
    scores = mxtrain.load(tmp_path / "out").predict(data / "validation.f64")
    accuracy = np.mean(scores.argmax(axis=1) == rows[100:, 0])
    assert (result.final["validation_samples"], accuracy >= 0.9) == (20, True)

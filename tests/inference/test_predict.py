import csv
import functools
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mxtrain
from mxtrain.runtime.mxnet_import import mx
from tests.data.helpers import list_text, write, write_folders, write_records
from tests.support.data import make_blobs


@pytest.fixture
def predict(command):
    return functools.partial(command, "predict")


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_every_form_gets_the_jobs_own_figures(job, predict, tmp_path):
    root, entries, final = job
    write_records(tmp_path / "held.rec", entries)
    write_folders(tmp_path / "listed", entries)
    write(tmp_path / "listed/held.lst", list_text(entries))
    with tarfile.open(archive := tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.add(root / "out/model", ".")
    for model, source in (
        (root / "out/model", root / "held"),
        (root / "out", tmp_path / "held.rec"),
        (archive, tmp_path / "listed/held.lst"),
    ):
        out, err = predict(model, source, "--format=jsonl", "--probabilities")
        lines = list(map(json.loads, out.splitlines()))
        loss = -np.mean([np.log(line["probabilities"][line["label"]]) for line in lines])
        assert loss == pytest.approx(final["validation_loss"], rel=1e-4)
        assert err == f"{source}: accuracy {final['validation_accuracy']:.4f} on 21 samples\n"


def test_loose_files_and_other_folders_have_no_labels(job, predict, tmp_path):
    root, entries, _ = job
    known = {row["sample"]: row for row in rows_of(predict(root / "out", root / "held").out)}
    files = [root / "held" / name for name, _, _ in entries[:2]]
    write(tmp_path / "monday/é.JPG", entries[2][2])
    out, err = predict(root / "out", *files, tmp_path)
    rows = rows_of(out)
    assert (list(rows[0]), err) == (["sample", "prediction", "confidence"], "")
    assert [row["sample"] for row in rows] == [*map(str, files), str(tmp_path / "monday/é.JPG")]
    expected = [known[str(root / "held" / name)]["confidence"] for name, _, _ in entries[:3]]
    assert [row["confidence"] for row in rows] == expected


def test_names_stay_text_in_the_csv(job, predict, tmp_path):
    predict(job[0] / "out", job[0] / "held", "--output", tmp_path / "p.csv", "--probabilities")
    rows = rows_of((tmp_path / "p.csv").read_text())
    assert {row["label"] for row in rows} == {"-1", '<b>&"', "'=1+1"}
    assert list(rows[0])[-1] == "p(=1+1)"


def test_tables_are_matched_to_the_training_columns(predict, tmp_path):
    x, y = make_blobs(30, shape=(3,))
    lines = [f"{n},{a},{b},{c},{y[n]}" for n, (a, b, c) in enumerate(x)]
    write(tmp_path / "t.csv", "\n".join(["id,a,b,c,kind", *lines]))
    given = {"label_column": "kind", "ignore_columns": "id", "epochs": 2, "report": False}
    mxtrain.fit("mlp", tmp_path / "t.csv", output=tmp_path / "out", **given)
    files = [str(tmp_path / "out/model" / n) for n in ("model-symbol.json", "model-0000.params")]
    expected = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(x)).asnumpy()
    for text, labelled in (
        (["id,a,b,c,kind", *lines], True),
        (lines, True),
        (["c;A;note;b", *(f"{c};{a};hm;{b}" for a, b, c in x)], False),
        ([line.rpartition(",")[0] for line in lines], False),
        ([f"{a},{b},{c}" for a, b, c in x], False),
    ):
        out, err = predict(tmp_path / "out", write(tmp_path / "new.csv", "\n".join(text)))
        found = [float(row["confidence"]) for row in rows_of(out)]
        assert found == pytest.approx(expected.max(axis=1), abs=2e-6)
        assert ("accuracy" in err) == labelled
    lacking = write(tmp_path / "new.csv", "a,c\n1,2\n")
    assert "exactly one column for each of 'b'" in predict(tmp_path / "out", lacking, code=1).err


def test_training_and_held_out_sets_are_scored_apart(predict, blobs, tmp_path):
    tiny = {"encoder_units": "8,2", "autoencoder_steps": 20, "refine_steps": 0, "report": False}
    final = mxtrain.fit(None, blobs, output=tmp_path, algorithm="dec", num_clusters=3, **tiny).final
    out, err = predict(tmp_path, blobs)
    assert f"(held-out set): accuracy {final['validation_accuracy']:.4f}, nmi" in err
    assert f"(training set): accuracy {final['train_accuracy']:.4f}, nmi" in err
    written = rows_of((tmp_path / "output/data/clusters.csv").read_text())
    assert [row["cluster"] for row in rows_of(out)[:101]] == [row["cluster"] for row in written]


def test_multi_label(predict, tmp_path):
    x, y = make_blobs(20)
    np.savez(data := tmp_path / "d.npz", x=x, y=np.stack([y == 0, y < 2, y > 0], axis=1))
    given = {"multi_label": True, "report": False}
    final = mxtrain.fit("mlp", data, data, output=tmp_path / "out", **given).final
    out, err = predict(tmp_path / "out", data)
    assert [row["label"] for row in rows_of(out)[:3]] == ["0|1", "1|2", "2"]
    assert f"accuracy {final['validation_accuracy']:.4f} on 20" in err


@pytest.fixture(scope="module")
def table_job(tmp_path_factory):
    """A model of the columns a, b and c, with decimal commas; and its scores for `rows`."""
    root, (x, y) = tmp_path_factory.mktemp("table"), make_blobs(30, shape=(3,))
    x = 1 + x / 1000
    rows = [[f"{value:.3f}".replace(".", ",") for value in row] for row in x]
    lines = [";".join([*row, str(kind)]) for row, kind in zip(rows, y, strict=True)]
    write(root / "t.csv", "\n".join(["a;b;c;kind", *lines]))
    given = {"label_column": "kind", "decimal_mark": "comma", "report": False}
    mxtrain.fit("mlp", root / "t.csv", output=root / "out", **given)
    return root, rows, y, mxtrain.load(root / "out").predict(x).max(axis=1)


@pytest.mark.parametrize(
    ("header", "line", "options", "labelled"),
    [
        ("a;b;c;kind", "{a};{b};{c};{y}", (), True),
        ("id;c;a;b;kind", "{n};{c};{a};{b};{y}", ("--set=ignore_columns=id",), True),
        ("truth;c;a;b", "{y};{c};{a};{b}", ("--set=label_column=truth",), True),
        ("c;ID;a;b", "{c};00{n};{a};{b}", ("--id-column=id",), False),
        ("", "00{n};{a};{b};{c}", ("--id-column=0",), False),
        ("", "{n};{a};{b};{c};{y}", ("--set=ignore_columns=0", "--set=label_column=4"), True),
        ("", "{y};{a};{b};{c}", ("--set=label_column=0",), True),
    ],
)
def test_a_table_is_read_as_in_training(
    table_job, predict, tmp_path, header, line, options, labelled
):
    root, rows, y, expected = table_job
    lines = [line.format(n=n, y=y[n], a=a, b=b, c=c) for n, (a, b, c) in enumerate(rows)]
    file = write(tmp_path / "t.csv", "\n".join([header, *lines]))
    out, err = predict(root / "out", file, *options)
    found = rows_of(out)
    assert [float(row["confidence"]) for row in found] == pytest.approx(expected, abs=1e-5)
    assert ("accuracy" in err) == labelled
    if any("id-column" in option for option in options):
        assert [row["id"] for row in found] == [f"00{n}" for n in range(30)]


def test_ids_come_from_json_lines_too(table_job, predict, tmp_path):
    file = write(tmp_path / "t.jsonl", '{"key": "=x", "features": [1, 1.1, 1.2]}\n')
    out, _ = predict(table_job[0] / "out", file, "--id-column=key", "--format=jsonl")
    assert json.loads(out)["id"] == "=x"
    assert "no 'name'" in predict(table_job[0] / "out", file, "--id-column=name", code=1).err


@pytest.mark.parametrize("name", ["predictions.csv", "predictions.jsonl"])
def test_predictions_saved_among_the_photos_are_never_input(job, predict, tmp_path, name):
    arguments = (job[0] / "out", write_folders(tmp_path, job[1]), "--output", tmp_path / name)
    assert "on 21 samples" in predict(*arguments).err
    write(tmp_path / "-1/new.jpg", job[1][0][2])
    assert "on 22 samples" in predict(*arguments).err
    assert "new.jpg" in (tmp_path / name).read_text()


def test_no_input_is_overwritten_and_a_full_disk_is_named(table_job, predict, tmp_path):
    model, table = table_job[0] / "out", Path(shutil.copy(table_job[0] / "t.csv", tmp_path))
    for output in (table, model / "model/model.json"):
        before = output.read_bytes()
        assert "would overwrite" in predict(model, tmp_path, "--output", output, code=1).err
        assert output.read_bytes() == before
    assert "No space left" in predict(model, table, "--output", "/dev/full", code=1).err


def test_mistakes_are_named_and_cost_no_earlier_result(job, predict, tmp_path):
    root, entries, _ = job
    model, kept = root / "out/model", write(tmp_path / "kept.csv", "earlier")
    write(tmp_path / "photos/good.jpg", entries[0][2])
    write(tmp_path / "photos/cut.jpg", entries[0][2][:700])
    np.save(tmp_path / "rows.npy", np.eye(3))
    np.save(tmp_path / "scaled.npy", np.full((2, 3, 9, 9), 0.5))
    shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*symbol.json"))
    for arguments, message in (
        ((model, tmp_path / "photos"), "cut.jpg"),
        ((model, tmp_path / "absent"), "absent does not exist"),
        ((model, tmp_path / "rows.npy"), "has the shape 3, but the network's input is 3,8,8"),
        ((model, tmp_path / "scaled.npy"), "is on another scale"),
        ((tmp_path / "bare", tmp_path / "photos"), "no -symbol.json"),
        ((model, kept), "would overwrite an input"),
        ((model, tmp_path / "photos", "--set=resize=3"), "does not take resize"),
    ):
        assert message in predict(*arguments, "--output", kept, code=1).err
    assert kept.read_text() == "earlier"
    out, err = predict(model, tmp_path / "photos", "--set=max_bad_samples=1")
    assert (len(rows_of(out)), "Skipped" in err) == (1, True)

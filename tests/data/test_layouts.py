"""Data as competitions, labelling jobs, pandas, R and older MXNet code lay it out."""

import contextlib
import gzip
import itertools
import json
import re
import struct
import zipfile

import numpy as np
import pytest

import mxtrain
from mxtrain.job.channels import Channel
from tests.data.helpers import (
    CLASSES,
    images,
    list_text,
    on_hosts,
    opened,
    read,
    real_rows,
    refusal,
    warnings_of,
    write,
    write_folders,
)
from tests.support.datasets import read_for_prediction

ENTRIES = images()
CONTENTS, LABELS = [entry[2] for entry in ENTRIES], [entry[1] for entry in ENTRIES]


@pytest.fixture
def clean(tmp_path):
    return read(write_folders(tmp_path / "clean", ENTRIES))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def label_table(ids, header="id,breed\n"):
    return header + "".join(f"{key},{CLASSES[y]}\n" for key, y in zip(ids, LABELS, strict=True))


@pytest.mark.parametrize(
    ("file", "key", "header", "has_test"),
    [
        ("train/c0ffee{n}.png", "c0ffee{n}", "id,breed\n", True),
        ("train/c0ffee{n}.png", "c0ffee{n}", "", False),
        ("train/{n}.png", "{n}", "id,label\n", True),
        ("train/{n}.png", "{n}", "", False),
        ("train/train/{n:05}.PNG", "{n}", ",0\n", True),
        ("images_part_{half}/im{n}.png", "im{n}", "image_id,dx\n", False),
        ("images_part_{half}/im{n}.png", "im{n}.png", "image_id,dx\n", False),
    ],
)
def test_a_table_names_images_by_id(root, clean, file, key, header, has_test):
    for n, content in enumerate(CONTENTS):
        write(root / file.format(n=n, half=n % 2), content)
        if has_test:
            write(root / file.format(n=n, half=0).replace("train", "test"), CONTENTS[0])
    write(root / "labels.csv", label_table([key.format(n=n) for n in range(12)], header))
    assert read(root) == clean
    assert ["12 images" in warning for warning in warnings_of(root)] == [True] * has_test


def test_a_competitions_download(root, clean):
    write(root / "train.csv", label_table(f"im{n}" for n in range(12)))
    write(root / "test.csv", "id\nt0\nt1\n")
    write(root / "sample_submission.csv", "id,breed\nt0,ant\nt1,ant\n")
    for split, prefix, contents in (("train", "im", CONTENTS), ("test", "t", CONTENTS[:2])):
        with zipfile.ZipFile(root / f"{split}.zip", "w") as archive:
            for n, content in enumerate(contents):
                archive.writestr(f"{split}_images/{prefix}{n}.png", content)
    assert read(root) == clean
    passed = {each.files.first[0]: each.reason for each in opened(root).description.unused_files}
    assert "template" in passed["sample_submission.csv"]
    assert passed["test.csv"] == "it has no labels"


@pytest.mark.slow
def test_a_test_table_is_scored_on_the_test_images(root, tmp_path):
    for n, content in enumerate(CONTENTS):
        write(root / f"train/{n}.png", content)
        write(root / f"test/{n}.png", CONTENTS[11 - n])
    write(root / "train.csv", label_table(range(12)))
    write(root / "test.csv", "id\n" + "".join(f"{n}\n" for n in range(12)))
    model = mxtrain.load(mxtrain.fit("mlp", root, output=tmp_path / "out", report=False).model_dir)
    expected = model.predict(CONTENTS)
    np.testing.assert_allclose(model.predict(root / "train.csv"), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(root / "test.csv"), expected[::-1], atol=1e-6)


def test_a_competitions_tables_of_features(root):
    write(root / "train.csv", "label,p,q\n" + "".join(f"{n % 2},{n},7\n" for n in range(6)))
    write(root / "test.csv", "p,q\n1,2\n")
    write(root / "gender_submission.csv", "ImageId,Label\n1,0\n")
    write(root / "stores.csv", "store,city\n1,Oslo\n2,Rome\n")
    data = opened(root)
    assert (data.train.size, data.validation.size, data.input.shape) == (6, 0, (2,))
    (warning,) = data.description.warnings
    assert "stores.csv, because its columns differ" in warning
    assert "must have exactly one column for each of 'label'" in refusal(root, root / "test.csv")


def test_a_table_of_features_beside_its_images_stays_one(root, clean):
    for n, content in enumerate(CONTENTS):
        write(root / f"images/{n}.png", content)
    rows = (f"{n},{CLASSES[y]},{n / 7}\n" for n, y in enumerate(LABELS))
    write(root / "train.csv", "id,species,margin\n" + "".join(rows))
    (warning,) = warnings_of(root, ignore_columns="id")
    assert "12 images (12 in images/)" in warning
    assert "set image_column" in warning
    assert read(root, image_column="id") == clean


def test_sets_are_never_classes(root):
    write_folders(root, [("train_images/a.png", 0, CONTENTS[0]), ("test/b.png", 0, CONTENTS[1])])
    write(root / "labels.csv", "key,label\nx,0\ny,1\n")
    assert "are dataset splits, not classes" in refusal(root)
    assert "To join a table to the images, set image_column" in refusal(root)


def test_images_that_a_list_leaves_out_are_counted(root):
    write(write_folders(root, ENTRIES) / "a.lst", list_text(ENTRIES[:8]))
    (warning,) = warnings_of(root)
    assert "4 images (4 in cat/)" in warning


def test_one_folder_copied_to_both_channels_leaves_nothing_unused(tmp_path):
    for copy in "ab":
        write_folders(tmp_path / copy / "train", ENTRIES)
        write_folders(tmp_path / copy / "val", ENTRIES)
    assert warnings_of(tmp_path / "a", tmp_path / "b") == []


@pytest.mark.parametrize(
    ("name", "line", "first_label"),
    [
        ("a.lst", "{n}\t{y}\t{file}", 2),
        ("a.csv", "{file},{label}", 2),
        ("a.csv", "{n:03},{label}", 0),
    ],
)
def test_file_names_in_a_list_override_the_folders_and_ids_do_not(root, name, line, first_label):
    pairs = enumerate(zip(ENTRIES, [2, *LABELS[1:]], strict=True))
    lines = (line.format(n=n, y=y, label=CLASSES[y], file=e[0]) for n, (e, y) in pairs)
    write(write_folders(root, ENTRIES) / name, "\n".join(lines))
    assert read(root)[1] == [first_label, *LABELS[1:]]
    assert ["set image_column" in each for each in warnings_of(root)] == [True] * (not first_label)


def record(index, labels, image=b""):
    many = labels if len(labels) > 1 else []
    body = struct.pack(f"<IfQQ{len(many)}f", len(many), labels[0], index, 0, *many) + image
    return struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4)


def test_records_and_their_list_disagree(root):
    write(root / "a.rec", b"".join(record(n, [y], CONTENTS[n]) for n, y in enumerate(LABELS)))
    write(write_folders(root, ENTRIES) / "a.lst", list_text(ENTRIES))
    assert warnings_of(root) == []
    write(root / "a.lst", list_text([(ENTRIES[0][0], 1, b""), *ENTRIES[1:]]))
    assert re.search(r"index 0 has the label 0 in \S+a.rec, but 1 in a.lst", refusal(root))


@pytest.mark.parametrize("more", [[], [1]])
def test_insightfaces_records(root, clean, more):
    faces = [record(n + 1, [y, *more], CONTENTS[n]) for n, y in enumerate(LABELS)]
    people = [record(13 + y, [1 + 4 * y, 5 + 4 * y]) for y in range(3)]
    write(root / "train.rec", b"".join([*faces, record(0, [13, 16]), *people]))
    assert read(root)[:2] == clean[:2]
    assert opened(root).description.sets[0].not_samples["InsightFace's index records"].count == 4
    write(root / "train.rec", b"".join([*faces, *people]))
    assert "record 13: it contains no image" in refusal(root)


BIRDS = ("heron", "crow", "finch")


def manifest(root, attributes, name="output.manifest", rows=range(12)):
    write_folders(root / "images", [(f"{n}.png", 0, CONTENTS[n]) for n in rows])
    lines = ({"source-ref": f"s3://b/images/{n}.png", **attributes(LABELS[n])} for n in rows)
    write(root / name, "\n".join(map(json.dumps, lines)))
    return root


def labelled(key, number, name):
    return {key: number, f"{key}-metadata": {"class-name": name, "confidence": 1}}


def test_ground_truths_numbers_get_their_names(root, tmp_path):
    unnamed = opened(manifest(root, lambda y: {"birds": y}))
    manifest(root, lambda y: labelled("birds", y, BIRDS[y]))
    manifest(root, lambda y: {}, "input.manifest")
    assert read(root)[1:] == (LABELS, BIRDS)
    assert opened(root).fingerprint.items() > unnamed.fingerprint.items()
    other = manifest(tmp_path / "other", lambda y: labelled("job2", 2.0 - y, BIRDS[y]))
    with contextlib.closing(opened(root, other)) as data:
        assert real_rows(data.validation.batches())[1].tolist() == LABELS


def test_ground_truths_class_map(root):
    def attributes(y):
        numbers = [0, 1] if y < 2 else [2]
        return {"j": numbers, "j-metadata": {"class-map": {str(n): BIRDS[n] for n in numbers}}}

    _, labels, classes = read(manifest(root, attributes), multi_label=True)
    assert (labels[0], labels[-1], classes) == ([1, 1, 0], [0, 0, 1], BIRDS)


@pytest.mark.parametrize(
    "attributes",
    [lambda y: labelled("set", 1, CLASSES[y]), lambda y: labelled(f"set_{y}", y + 1, CLASSES[y])],
)
def test_rekognitions_names_count_and_its_numbers_do_not(root, clean, attributes):
    assert read(manifest(root, attributes)) == clean


def test_rekognitions_several_labels(root):
    manifest(root, lambda y: labelled("a", 1, "all") | labelled(f"b{y}", 1, CLASSES[y]))
    _, labels, classes = read(root, multi_label=True)
    assert (labels[-1], classes) == ([1, 0, 0, 1], ("all", *CLASSES))
    assert "multi_label=true" in refusal(root)


def test_shards_of_a_manifest_agree_on_names(tmp_path):
    for rank, rows in enumerate((range(4), range(4, 8))):
        manifest(tmp_path / str(rank), lambda y: labelled("set", 1, BIRDS[y]), rows=rows)

    def host(comm):
        return opened(Channel("train", tmp_path / str(comm.rank), sharded=True), comm=comm)

    assert [data.classes for data in on_hosts(2, host)] == [("crow", "heron")] * 2


ROWS = [[0.5, 1], [1.5, 0], [2.5, 1], [3.5, 2]]
KINDS = ["big cat", "dog", "dog", "big cat"]


def lines(template, header=None, order=range(4)):
    rows = (
        template.format(n=n, r=n + 1, a=ROWS[n][0], b=ROWS[n][1], k=KINDS[n], y=[0, 1, 1, 0][n])
        for n in order
    )
    return "\n".join([*filter(None, [header]), *rows]) + "\n"


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": lines('"{r}" {a} {b} "{k}"', '"a" "b" "kind"')},
        {"t.tsv": lines("car{r}\t{a}\t{b}\t{k}", "a\tb\tkind")},
        {"t.csv": lines('"{r}",{a},{b},"{k}"', '"","a","b","kind"')},
        {"t.csv": lines("{n},{a},{b},{k}", ",0,1,2")},
        {"data.csv": lines("{a},{b}"), "label.csv": lines("{y}")},
        {"X_train.csv": lines("{a},{b}", "a,b"), "y_train.csv": lines("{k}", "kind")},
        {"X_train.csv": lines("{a},{b}", "a,b"), "y_train.csv": lines("{y}", "0")},
        {"X.csv": lines("{n},{a},{b}", ",a,b"), "y.csv": lines("{n},{k}", ",kind", [3, 1, 0, 2])},
        {"train.csv": lines("{a},{b}"), "trainLabels.csv": lines("{r},{y}", "Id,Solution")},
        {
            "train_values.csv": lines("{a},p{n},{b}", "a,patient,b"),
            "train_labels.csv": lines("p{n},{y}", "patient,sick", [2, 3, 1, 0]),
            "test_values.csv": lines("{a},q{n},{b}", "a,patient,b"),
        },
    ],
    ids=range(10),
)
def test_tables_from_r_and_pandas_and_labels_in_their_own_file(root, files):
    for name, text in files.items():
        write(root / name, text)
    assert read(root)[:2] == (ROWS, [0, 1, 1, 0])
    features = next(iter(files))
    assert read_for_prediction(root / features, opened(root).schema) == ROWS


def test_labels_in_their_own_file_must_match_the_rows(root):
    write(root / "data.csv", lines("{a},{b}"))
    write(root / "label.csv", "0\n1\n1\n")
    assert "label.csv has 3 labels, but" in refusal(root)
    write(root / "label.csv", "0\n1\n0\n1\n")
    write(root / "data.csv", lines("{a},{b}").replace("1.5,0", "1.5"))
    assert read(root, max_bad_samples=1)[:2] == ([ROWS[0], *ROWS[2:]], [0, 0, 1])


def test_idx_files_named_as_in_awss_examples(root):
    for split, count in (("train", 4), ("test", 2)):
        content = struct.pack(">4I", 0x803, count, 2, 2) + bytes(range(4 * count))
        write(root / split / "images.gz", gzip.compress(content))
        content = struct.pack(">2I", 0x801, count) + bytes([0, 1] * (count // 2))
        write(root / split / "labels.gz", gzip.compress(content))
    assert read(root / "test")[:2] == ([[[[0, 1], [2, 3]]], [[[4, 5], [6, 7]]]], [0, 1])
    assert (opened(root).train.size, opened(root).validation.size) == (4, 2)


@pytest.mark.parametrize("text", ["1.5\n2\n3\n", "height\n1.5\n2\n3\n"])
def test_a_table_of_one_column(root, text):
    assert read(write(root / "t.csv", text), labelled=False)[0] == [[1.5], [2], [3]]


@pytest.mark.slow
def test_exactly_as_many_features_as_the_limit(root):
    def table(width):
        return write(root / "t.csv", "".join(f"{y}{',5' * width}\n" for y in range(2)))

    assert np.shape(read(table(200_000), batch_size=2)[0]) == (2, 200_000)
    assert "over the limit of 200,000 features" in refusal(table(200_001))


@pytest.mark.slow
def test_thousands_of_class_folders_are_all_used(tmp_path):
    (_, _, content), *_ = images(3)
    for name in itertools.product(("train", "val"), range(1050)):
        write(tmp_path / "{}/c{}/1.png".format(*name), content)
    data = opened(tmp_path, num_classes=1050)
    assert (len(data.classes), data.train.size, data.validation.size) == (1050, 1050, 1050)

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.helpers import (
    CLASSES,
    images,
    list_text,
    opened,
    quick,
    read,
    read_or_refused,
    refusal,
    write,
    write_folders,
)
from tests.support.marks import slow_except

ENTRIES = [(name.replace("/", "/é "), *rest) for name, *rest in images(6)]
TEXT = list_text(ENTRIES)
VARIANTS = {
    "plain": TEXT,
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-be"),
    "windows-1252": TEXT.encode("cp1252"),
    "decomposed": unicodedata.normalize("NFD", TEXT),
    "blank rows": "\n\t\t\n" + TEXT.replace("\n", "\n \n"),
    "title and header": "My list\nindex\tlabel\tpath\n" + TEXT,
    "semicolons and decimal commas": TEXT.replace("\t", ";").replace(".000000", ",000000"),
    "commas": TEXT.replace("\t", ","),
    "spaces": TEXT.replace("\t", "  "),
    "backslashes": TEXT.replace("/", "\\"),
    "whole labels": TEXT.replace(".000000", "").rstrip(),
    "capitals": TEXT.upper(),
    "dot slash": TEXT.replace("000\t", "000\t./"),
    "another machine's paths": TEXT.replace("000\t", "000\tC:\\Users\\me\\train\\"),
    "reversed": "".join(reversed(TEXT.splitlines(keepends=True))),
}


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "train/wrapping", ENTRIES).parent


@pytest.mark.parametrize(
    "name",
    slow_except(
        VARIANTS, "plain", "title and header", "spaces", "another machine's paths", "reversed"
    ),
)
def test_a_list_as_people_save_it_equals_the_folders(root, name):
    clean = read(root)[:2]
    lists = write(root.parent / "lists/TRAIN.LST", VARIANTS[name]).parent
    assert read(root, lists=lists) == (*clean, ("0", "1", "2"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("9\t0\tant/gone.png", "the image 'ant/gone.png' is not in the channel"),
        ("9\t0\tcat/é 000.png", "the image 'cat/é 000.png' is not in the channel"),
        ("9\t0\t../../outside.png", "the image '../../outside.png' is not in the channel"),
        ("9\tant\tant/é 000.png", "its label 'ant' is text, while most labels are numbers"),
        ("9\t7\tant/é 000.png", "has a different label on an earlier line"),
        ("9\t0\t2\tant/é 000.png", "it has 2 labels"),
        ("ant/é 000.png\t0", "expected an index, a label and a path"),
    ],
)
def test_a_bad_line_is_named_or_skipped(root, line, message):
    write(root.parent / "outside.png", ENTRIES[0][2])
    clean, path = read(root)[:2], write(root / "wrapping/a.lst", f"{TEXT}\n{line}\n")
    found = refusal(root, num_classes=3)
    assert found.startswith(f"{path}, line 8")
    assert message in found
    assert read(root, num_classes=3, max_bad_samples=1)[:2] == clean


def test_each_list_finds_its_own_sets_folder(tmp_path):
    for name, entries in (("train", ENTRIES), ("val", [(*e[:2], ENTRIES[0][2]) for e in ENTRIES])):
        write_folders(tmp_path / name, entries)
        write(tmp_path / f"pets_{name}.lst", TEXT)
    data = opened(tmp_path)
    assert len({row.tobytes() for row in next(data.feed.batches(0, 1)).inputs["data"]}) == 6
    assert len({row.tobytes() for row in next(data.validation.batches()).inputs["data"]}) == 1
    (tmp_path / "train").rename(tmp_path / "a")
    (tmp_path / "val").rename(tmp_path / "b")
    assert "could be the ones in 'a/' or in 'b/'" in refusal(tmp_path)


def test_multi_label_lists(root):
    flags = [[n & 1, n >> 1 & 1, 0] for n in range(6)]
    lines = ["\t".join(map(str, [n, *flags[n], ENTRIES[n][0]])) for n in range(6)]
    write(root / "a.lst", "\n".join(lines))
    assert read(root, multi_label=True)[1] == flags
    write(root / "a.lst", "\n".join([*lines, f"9\t0\t1\t{ENTRIES[0][0]}"]))
    assert "should be 3 flags of 0 or 1" in refusal(root, multi_label=True)


@pytest.mark.parametrize(
    "entry",
    [
        lambda name, label: {"source-ref": f"s3://bucket/data/{name}", "class": str(label)},
        lambda name, label: {"source-ref": name, "id": 7, "pets": label, "pets-metadata": {}},
        lambda name, label: {"Label": CLASSES[label], "image": name.replace("/", "\\")},
    ],
)
def test_manifests_equal_the_folders(root, entry):
    clean = read(root)[:2]
    text = "\r\n\r\n".join(json.dumps(entry(name, label)) for name, label, _ in ENTRIES)
    write(root / "train.manifest", text.encode("utf-8-sig"))
    assert read(root)[:2] == clean


def test_a_table_may_list_images(root):
    clean = read(root)
    write(
        root / "labels.csv", "file,kind\n" + "".join(f"{n},{CLASSES[y]}\n" for n, y, _ in ENTRIES)
    )
    assert read(root) == clean
    write(root / "labels.csv", "".join(f"{n},{CLASSES[y]}|ant\n" for n, y, _ in ENTRIES))
    assert read(root, multi_label=True)[1][::2] == [[1, 0, 0], [1, 1, 0], [1, 0, 1]]


def test_json_lines_may_hold_features(tmp_path):
    lines = '{"features": [1, 2.5], "label": "b"}\n{"features": [3, 4], "label": "a"}\n'
    assert read(write(tmp_path / "a.jsonl", lines)) == ([[1, 2.5], [3, 4]], [1, 0], ("a", "b"))
    write(tmp_path / "a.jsonl", lines + '{"features": [3], "label": "a"}')
    assert "line 3: it has 1 features, not 2" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"source-ref": "a.png", "class": ', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[1]", "not a JSON object"),
        ('{"class": 1}', "it has no 'source-ref'"),
        ('{"source-ref": "a.png", "a": 1, "b": 2}', "set label_column"),
        ('{"source-ref": "a.png", "class": {"box": 1}}', "is not a number, a name or a list"),
    ],
    ids=range(6),
)
def test_a_bad_manifest_line_is_named(root, line, message):
    path = write(root / "a.manifest", f"\n{line}\n")
    assert f"{path}, line 2: " in refusal(root)
    assert message in refusal(root)


@pytest.mark.slow
@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=2, unique_by=lambda p: p[0]
    ).filter(lambda picks: len({label for _, label in picks}) > 1),
    st.sampled_from("\t;, "),
)
def test_any_list_gives_its_own_images_and_labels(root, picks, gap):
    lines = [gap.join([str(n), str(y), ENTRIES[image][0]]) for n, (image, y) in enumerate(picks)]
    lists = write(root.parent / "lists/a.lst", "\n".join(lines)).parent
    samples, labels, _ = read(root, lists=lists, num_classes=4, batch_size=4)
    pictures = read(root, batch_size=6)[0]
    assert list(zip(samples, labels, strict=True)) == [(pictures[n], y) for n, y in picks]


@pytest.mark.slow
@quick
@given(st.integers(0, len(TEXT)), st.binary(max_size=6) | st.text('\t\n"-.,;e9 ').map(str.encode))
def test_no_damage_to_a_list_crashes(root, at, junk):
    write(root / "a.lst", TEXT.encode()[:at] + junk + TEXT.encode()[at:])
    read_or_refused(root, max_bad_samples=2, batch_size=6)

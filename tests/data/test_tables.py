import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.data import limits
from tests.data.helpers import (
    opened,
    quick,
    read,
    read_or_refused,
    real_rows,
    refusal,
    write,
)
from tests.support.marks import slow_except

ROWS = [[1.5, -2.25, 1000], [0.125, 4, 12500], [3, 0.5, 7], [8.75, 1, 2]]
NAMES = ["thé", "café", "thé", "big cat"]
BY_NAME = (ROWS, [2, 1, 2, 0], ("big cat", "café", "thé"))
BY_NUMBER = (ROWS, [2, 1, 2, 0], ("0", "1", "2"))
BODY = "".join(f"{a},{b},{c},{name}\n" for (a, b, c), name in zip(ROWS, NAMES, strict=True))
NAMED = "a,b,c,kind\n" + BODY
PLAIN = "".join(f"{y},{a},{b},{c}\n" for (a, b, c), y in zip(ROWS, BY_NUMBER[1], strict=True))

SAVED = {
    "as it is": str,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16 tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "a title": lambda text: "Measurements, spring\n\n" + text,
    "a padded title": lambda text: "Measurements,,,\nExported,2024-01-31,,\n" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands": lambda text: text.replace(",", ";").replace(".", ",").replace("12500", "12.500"),
    "quoted thousands": lambda text: text.replace("12500", '"12,500"'),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "comments": lambda text: f"# made by hand\n{text}# the end",
}


@pytest.mark.parametrize(
    "saved",
    slow_except(
        SAVED, "as it is", "utf-16 tabs", "a padded title", "thousands", "quotes", "comments"
    ),
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, saved):
    for text, expected in ((NAMED, BY_NAME), (BODY, BY_NAME), (PLAIN, BY_NUMBER)):
        assert read(write(tmp_path / "DATA.CSV", SAVED[saved](text))) == expected


def indexed(header):
    return header + "".join(f"{n},{line}\n" for n, line in enumerate(PLAIN.splitlines()))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("y,a,b,c\n" + PLAIN, {}),
        ("label,0,1,2\n" + PLAIN, {}),
        ("0,1,2,3\n" + PLAIN, {}),
        ("# y,a,b,c\n" + PLAIN, {}),
        (PLAIN.replace(",", " "), {}),
        ("".join(f"{line[0]}.000000{line[1:]}\n" for line in PLAIN.splitlines()), {}),
        ("".join(f"{line[2:]},{line[0]}\n" for line in PLAIN.splitlines()), {"label_column": "-1"}),
        (indexed(",Target,a,b,c\n"), {}),
        (
            indexed("id,Grade Point,a,b,c\n"),
            {"label_column": "grade point", "ignore_columns": "id"},
        ),
        (indexed(""), {"ignore_columns": "0"}),
    ],
    ids=range(10),
)
def test_the_label_is_first_or_named(tmp_path, text, given):
    assert read(write(tmp_path / "a.csv", text), **given) == BY_NUMBER


def test_parts_and_validation_follow_the_first_table(tmp_path):
    write(tmp_path / "train/part-0", "a,label\n5,0\n" * 2)
    write(tmp_path / "train/part-1", "label,a\n1,6\n")
    write(tmp_path / "train/_SUCCESS", "")
    assert read(tmp_path / "train")[:2] == ([[5], [5], [6]], [0, 0, 1])
    data = opened(tmp_path / "train", write(tmp_path / "val.csv", "0,1\n"))
    assert [part.tolist() for part in real_rows(data.validation.batches())[:2]] == [[[0]], [1]]
    other = write(tmp_path / "val.csv", "b,label\n1,1\n")
    assert "val.csv must have exactly one column for each of 'a'" in refusal(
        tmp_path / "train", other
    )
    assert "has the shape 2" in refusal(tmp_path / "train", write(other, "0,1,2\n"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,two,3,thé", "column 'b' contains 'two', which is not a number"),
        ("1,1_0,3,thé", "column 'b' contains '1_0'"),
        ("1,1e99,3,thé", "column 'b' contains too large a number"),
        ('1,"2,5",3,thé', "column 'b' contains '2,5', in which the decimal mark is not clear"),
        ("1,2,3,", "its label is missing"),
        ("1,2,thé", "it has 3 cells, but the table has 4 columns"),
        ("1,2,3,4,thé", "it has 5 cells"),
    ],
)
def test_a_bad_row_is_named_or_skipped(tmp_path, row, message):
    for text, line in ((f"{NAMED}\n{row}\n", 7), (f"a,b,c,kind\n{row}\n{BODY}", 2)):
        path = write(tmp_path / "a.csv", text)
        assert f"{path}, line {line}: {message}" in refusal(path)
        assert read(path, max_bad_samples=1) == BY_NAME


@pytest.mark.parametrize("row", ["NA,NA,NA,thé", "1,,3,thé", "1,NaN,3,thé", "1,inf,3,thé"])
def test_a_row_with_missing_values_is_kept(tmp_path, row):
    for text in (f"{NAMED}\n{row}\n", f"a,b,c,kind\n{row}\n{BODY}"):
        path = write(tmp_path / "a.csv", text)
        assert len(read(path)[0]) == 5
        assert read(path, max_bad_samples=1) == read(path)


def test_an_ambiguous_comma_is_not_guessed(tmp_path):
    path = write(tmp_path / "a.csv", "0;1,250\n1;2,500\n")
    assert "decimal_mark" in refusal(path)
    assert read(path, decimal_mark="comma")[0] == [[1.25], [2.5]]
    assert read(path, decimal_mark="point")[0] == [[1250], [2500]]


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("1.5,0\n2.5,1\n", {}, "Set label_column"),
        (NAMED, {"label_column": "knid"}, "label_column names 'knid'"),
        ("name,a,kind\nAda,1,x\nBo,2,y\n", {}, "text in the columns 'name', 'kind'"),
        ("a.jpg,0,1\nb.jpg,1,2\n", {}, "put that column in ignore_columns"),
        (
            "-1,5\n",
            {"multi_label": True, "max_bad_samples": 1, "validation_split": 0.5},
            "no class",
        ),
        ("1\n2\n", {}, "has one column"),
        (NAMED + '1,2,3,"open\n', {}, "line 6 cannot be split"),
        (b"PK\3\4\0\0", {}, "a.csv cannot be read"),
        (b"\1\2\0\0\3", {}, "line 1 is not text"),
        ("1," * (5 << 20), {}, "line 1 is over the limit"),
    ],
    ids=range(10),
)
def test_a_table_that_cannot_work_is_explained(tmp_path, text, given, message):
    assert message in refusal(write(tmp_path / "a.csv", text), **given)


def test_a_zipped_table_may_not_expand_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(limits, "MAX_EXPANSION", 10)
    path = write(tmp_path / "a.csv.gz", gzip.compress(PLAIN.encode() * 999))
    assert "expands beyond the limit" in refusal(path)


def test_multi_label_columns_and_cells(tmp_path):
    flags = [[1, 0], [1, 1], [0, 0]]
    path = write(tmp_path / "a.csv", "x,p,q\n5,1,0\n6,1,1\n7,0,0\n")
    assert read(path, multi_label=True, label_column="p,q")[1] == flags
    write(path, "x,labels\n5,p\n6,q|p\n7,\n")
    assert read(path, multi_label=True)[1:] == (flags, ("p", "q"))


def test_labels_stay_text(tmp_path):
    classes = read(write(tmp_path / "a.csv", "1.5,=SUM(A1)\n2.5,NA\n3,Cat\n"), num_classes=3)[2]
    assert classes == ("=SUM(A1)", "Cat", "NA")


NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.mark.slow
@quick
@given(
    st.integers(1, 4).flatmap(lambda n: st.lists(st.tuples(*[NUMBERS] * n), min_size=2)),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.booleans(),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, rows, gap, encoding, header, commas):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=gap)
    if header:
        writer.writerow(["label", *"abcd"[: len(rows[0])]])
    for n, row in enumerate(rows):
        writer.writerow([n % 2, *(f"{x:.9e}".replace(".", "," if commas else ".") for x in row)])
    samples, labels, _ = read(write(tmp_path / "a.csv", text.getvalue().encode(encoding)))
    assert samples == np.float32(rows).tolist()
    assert labels == [n % 2 for n in range(len(rows))]


JUNK = st.binary(max_size=8) | st.text('\t\n\r"-.,;e19 #é').map(str.encode)


@pytest.mark.slow
@quick
@given(st.sampled_from([NAMED, PLAIN, ""]), st.integers(0, 90), JUNK)
def test_no_damage_to_a_table_crashes(tmp_path, text, at, junk):
    path = write(tmp_path / "a.csv", text.encode()[:at] + junk + text.encode()[at:])
    read_or_refused(path, max_bad_samples=2)

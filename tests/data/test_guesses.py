"""Data that is rejected because it is wrong or ambiguous."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.job.errors import UserError
from tests.data.helpers import (
    images,
    opened,
    quick,
    read,
    real_rows,
    refusal,
    warnings_of,
    write,
    write_folders,
)
from tests.support.datasets import read_for_prediction

RANDOM = np.random.default_rng(0)


def table(folder, header, row, count=60, name="t.csv"):
    lines = [header] * bool(header) + [row(n) for n in range(count)]
    return write(folder / name, "\n".join(lines) + "\n")


def noise():
    return f"{RANDOM.random():.4f}"


def validation_labels(*arguments, **options):
    data = opened(*arguments, **options)
    return [data.classes[label] for label in real_rows(data.validation.batches())[1]]


@pytest.mark.parametrize(
    ("header", "row", "taken", "other"),
    [
        (
            "Pclass,Sex,Age,Fare,Survived",
            lambda n: f"{n % 3 + 1},{'fm'[n % 2]},{n * 7 % 50},{noise()},{n // 40}",
            "'sex'",
            "'survived', 'pclass'",
        ),
        (
            "Pregnancies,Glucose,Outcome",
            lambda n: f"{n % 6},{noise()},{n % 2}",
            "'pregnancies'",
            "'outcome'",
        ),
        ("", lambda n: f"{n % 6},{noise()},{n % 2}", "0", "2"),
        ("Class,Age,Survived", lambda n: f"{n % 3},{noise()},{n % 2}", "'class'", "'survived'"),
    ],
    ids=range(4),
)
def test_a_doubtful_label_is_refused_with_its_rivals(tmp_path, header, row, taken, other):
    path = table(tmp_path, header, row)
    assert f"the label could be column {taken} (" in refusal(path)
    assert f"or column {other}. Set label_column" in refusal(path)
    assert warnings_of(path, label_column=-1, ignore_columns=1) == []


def test_a_rival_label_is_seen_in_a_table_that_is_sorted_by_it(tmp_path):
    path = table(tmp_path, "", lambda n: f"{n % 6},{noise()},{n // 2500}", 5000)
    assert "or column 2" in refusal(path)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("a,b,species", lambda n: f"{noise()},{noise()},{'xyz'[n % 3]}"),
        ("label,a,response", lambda n: f"{n % 3},{n % 4},{n % 2}"),
        ("doors,size,kind", lambda n: f"{n % 4},{noise()},{'xyz'[n % 3]}"),
        ("", lambda n: f"{n % 5},{noise()},{n % 2},{n // 2 % 2}"),
        ("", lambda n: f"{n % 2},{noise()},{n % 5}"),
        ("paid,valid,label", lambda n: f"{n * 37 % 41},{noise()},{n % 2}"),
    ],
    ids=range(6),
)
def test_a_plain_table_gets_no_warning(tmp_path, header, row):
    assert warnings_of(table(tmp_path, header, row)) == []


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("id,a,b,outcome", lambda n: f"{n},{noise()},{noise()},{n % 2}", "or column 'outcome'"),
        ("a,b,label", lambda n: f"{noise()},{noise()},n{n}", "never repeat"),
        ("name,a,outcome", lambda n: f"p{n},{noise()},{n % 2}", "Set label_column"),
        ("a,target", lambda n: f"{noise()},{25 + n * n % 321}", "regression target"),
        ("a,target", lambda n: f"{noise()},{noise()}", "regression target"),
        ("a,target", lambda n: f"{noise()},{200_000 + n % 50 * 1000}", "regression target"),
        ("", lambda n: f"{noise()},{n % 2}", "regression target"),
        ("a,label", lambda n: f"{noise()},1", "2 or more classes"),
        (
            "a,outcome,set",
            lambda n: f"{noise()},1,{('train', 'test')[n % 2]}",
            "dataset splits, not classes",
        ),
        ("id,label", lambda n: f"{n * 7},{n % 2}", "features ('id') are all ids"),
        ("", lambda n: f"{n + 1},{'ab'[n % 2]}", "features (0) are all ids"),
    ],
    ids=range(11),
)
def test_what_cannot_be_right_is_refused(tmp_path, header, row, message):
    assert message in refusal(table(tmp_path, header, row, 300))


def test_what_could_be_right_trains(tmp_path):
    ages = table(tmp_path, "a,target", lambda n: f"{noise()},{18 + n % 40}", 400)
    assert "algorithm=regress. If they are classes, set num_classes=40" in refusal(ages)
    assert read(ages, num_classes=40)[2] == tuple(map(str, range(18, 58)))
    ids = table(tmp_path, "a,target", lambda n: f"{noise()},{n}")
    assert len(read(ids, num_classes=60)[2]) == 60
    cards = [(f"card {n}/0.png", 0, content) for n, (*_, content) in enumerate(images())]
    assert len(read(write_folders(tmp_path / "cards", cards))[2]) == 12


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("species,400,410,420", noise),
        ("Cultivar,400.5,401.25,403", noise),
        ("country,2019,2020,2021", lambda: str(RANDOM.integers(5000))),
    ],
)
def test_a_header_may_name_its_columns_by_numbers(tmp_path, header, cell):
    path = table(tmp_path, header, lambda n: ",".join(["ab"[n % 2], cell(), cell(), cell()]))
    samples, _, classes = read(path)
    assert (len(samples), classes) == (60, ("a", "b"))
    assert len(read(path, header=False)[0]) == 61
    assert read_for_prediction(path, opened(path).schema) == samples


def test_no_first_row_of_data_is_treated_as_a_title_or_header(tmp_path):
    path = write(tmp_path / "t.csv", "cat,1,\ncat,1,2\ndog,3,4\ndog,5,6\n")
    assert read(path)[0][0] == [1, 4, 1]
    assert read_for_prediction(path, opened(path).schema)[0] == [1, 4, 1]

    write(path, "Year,2024\ncat,1,2\ndog,3,4\ndog,5,6\n")
    assert "line 1 ('Year,2024') was treated as a title" in warnings_of(path)[0]

    write(path, "0,1,2,3\n1,4,0,6\n0,2,8,1\n1,0,3,3\n")
    assert read(path)[0][0] == [1, 2, 3]
    assert "line 1 ('0,1,2,3') was treated as a sample" in warnings_of(path)[0]
    assert read_for_prediction(path, opened(path).schema) == read(path)[0]
    assert read(path, header=True, label_column=0)[0][0] == [4, 0, 6]


@pytest.mark.parametrize(("row", "rest"), [("NA,,,0", "1,2,3,1"), ("NA,,", "1,2,3")])
def test_a_first_row_of_missing_values_is_not_a_title(tmp_path, row, rest):
    schema = opened(write(tmp_path / "t.csv", "a,b,c,label\n4,5,6,0\n7,8,9,1\n")).schema
    new = write(tmp_path / "p.csv", f"{row}\n{rest}\n{rest}\n")
    assert read_for_prediction(new, schema) == [[4, 5, 6], [1, 2, 3], [1, 2, 3]]


def test_in_training_a_first_row_with_no_value_is_a_title(tmp_path):
    path = write(tmp_path / "t.csv", "-,,,\n4,5,6,0\n7,8,9,1\n1,3,2,1\n")
    assert opened(path, label_column="-1").train.size == 3


def test_class_names_that_are_numbers_are_matched_as_names(tmp_path):
    train = table(tmp_path, "a,label", lambda n: f"{noise()},{'123AJAJ'[n % 7]}")
    for labels in ("123", "1233A"):
        held = write(tmp_path / "v.csv", "a,label\n" + "".join(f"0.5,{y}\n" for y in labels))
        assert validation_labels(train, held) == list(labels)
    assert "its class '4' is not" in refusal(train, write(held, "a,label\n0.5,1\n0.5,4\n"))
    assert validation_labels(train, write(held, "a,label\n0.5,0\n0.5,4\n")) == ["1", "J"]
    cards = table(tmp_path, "a,label", lambda n: f"{noise()},{'234567JQ'[n % 8]}")
    assert read(cards)[2] == tuple("234567JQ")


def test_a_label_that_stands_for_none(tmp_path):
    path = table(tmp_path, "a,label", lambda n: f"{noise()},{('EU', 'NA', 'AS')[n % 3]}")
    assert "The label 'NA' on 20 samples could be a class" in refusal(path)
    assert read(path, num_classes=3)[2] == ("AS", "EU", "NA")
    write(path, path.read_text().replace("NA", "<NA>"))
    assert "line 3: its label is missing ('<NA>')" in refusal(path)


def test_the_first_tables_decimal_mark_serves_all(tmp_path):
    train = write(tmp_path / "t.csv", "a;label\n1.250;x\n1,5;y\n")
    data = opened(train, write(tmp_path / "v.csv", "a;label\n1.250;x\n"))
    assert read(train)[0] == [[1250], [1.5]]
    assert real_rows(data.validation.batches())[0].tolist() == [[1250]]
    assert read_for_prediction(write(tmp_path / "p.csv", "1,5\n2,25\n"), data.schema) == [
        [1.5],
        [2.25],
    ]


def test_a_guessed_encoding_is_described_and_can_be_set(tmp_path):
    path = write(tmp_path / "t.csv", "1.5,кошка\n2.5,собака\n".encode("cp1251"))
    assert read(path)[2] == ("кошка", "собака")
    guesses = {each.setting: each.choice for each in opened(path).description.sets[0].guesses}
    assert guesses["encoding"] == "windows-1251"
    assert read(path, encoding="cp1252")[2] == ("êîøêà", "ñîáàêà")


CELLS = st.sampled_from(["0", "1", "2", "3", "1.5", "", "cat", "dog", "NA", "#", "label", "x y"])


@quick
@given(st.lists(st.lists(CELLS, max_size=5), max_size=6), st.integers(0, 4), st.booleans())
def test_no_row_vanishes_without_a_count_or_an_error(tmp_path, odd, at, has_header):
    rows = [[name, str(n * 3 % 7), "2.5"] for n, name in enumerate(["cat", "dog"] * 6)]
    rows = [["kind", "a", "b"]] * has_header + rows
    rows[at:at] = odd
    path = write(tmp_path / "t.csv", "".join(",".join(row) + "\n" for row in rows))
    try:
        description = opened(path, max_bad_samples=99).description
    except UserError as error:
        assert "t.csv" in str(error) or "2 or more classes" in str(error)
        return
    (training,) = description.sets
    others = sum(lines.count for lines in training.not_samples.values())
    assert training.samples + description.bad_samples + others == len(rows)
    assert training.samples >= 12


NUMBERS = st.integers(0, 4).map(str) | st.sampled_from(["1.250", "0.5", "-3.75", "1e3"])


@pytest.mark.slow
@quick
@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.tuples(*[NUMBERS] * n), min_size=4, max_size=9)
    ),
    st.sampled_from([None, "abcd", ["400", "410", "420", "430"]]),
    st.sampled_from([("0", "1"), ("cat", "dog")]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_prediction_reads_the_features_that_training_read(
    tmp_path, rows, names, classes, is_last, commas, keeps_labels
):
    def text(with_labels):
        lines = [("label", names[: len(rows[0])])] if names else []
        lines += [(classes[n % 2], row) for n, row in enumerate(rows)]
        labelled = ([*row, y] if is_last else [y, *row] for y, row in lines)
        cells = labelled if with_labels else (row for _, row in lines)
        written = "".join(";".join(row) + "\n" for row in cells)
        return written.replace(".", ",") if commas else written

    path = write(tmp_path / "t.csv", text(True))
    given = {"label_column": -1 if is_last else 0, "decimal_mark": "comma" if commas else None}
    features = read(path, **given)[0]
    assert features == np.float32(rows).tolist()
    columns = opened(path, **given).schema
    assert read_for_prediction(write(tmp_path / "p.csv", text(keeps_labels)), columns) == features

"""Tables with categories, missing values, dates and ids: the schema, and how it is applied."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, RobustScaler

from mxtrain.data.formats.table import csv_file
from mxtrain.data.quantiles import quantiles
from mxtrain.data.tables import column_types
from mxtrain.data.tables.dates import days_since_1970
from mxtrain.job.channels import Channel
from mxtrain.job.errors import UserError
from tests.data.helpers import epoch, on_hosts, opened, quick, read, real_rows, refusal, write
from tests.support.datasets import mixed_table, read_for_prediction


def saved(frame, path):
    return write(path, frame.to_csv(index=False))


def with_column(folder, cells, name="x"):
    rows = np.arange(len(cells))
    frame = pd.DataFrame({"a": rows * 7 % 5 + 0.5, name: cells, "label": rows % 2})
    return saved(frame, folder / "t.csv")


def treatments(data):
    return {name.strip("'"): text for name, text in data.description.sets[0].columns}


def test_the_input_is_scikit_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK_CELLS", 500)
    frame = mixed_table(101).drop(columns="joined")
    path = saved(frame, tmp_path / "t.csv")
    data, found = opened(path), np.array(read(path)[0])
    numbers = SimpleImputer(strategy="median", add_indicator=True).fit_transform(
        frame[["age", "member"]].astype(float)
    )
    cities = list(data.schema.columns[2].names)
    flags = OneHotEncoder(categories=[cities]).fit_transform(frame[["city"]].fillna("")).toarray()
    np.testing.assert_allclose(found, np.hstack([numbers, flags]))
    scaler = RobustScaler().fit(numbers[:, :1])
    assert data.normalization.mean[0] == scaler.center_[0]
    assert data.normalization.std == (scaler.scale_[0], 1, 1, 1, 1, 1, 1)
    assert data.description.warnings == []
    assert treatments(data)["customer_id"] == "an id; not used"
    assert "hardly repeat; not used" in treatments(data)["note"]
    assert "missing values are flagged" in treatments(data)["age"]


def test_later_tables_follow_the_training_table_and_always_get_an_answer(tmp_path):
    train = write(tmp_path / "t.csv", "a,c,label\n1,red,0\n2,blue,1\n9,red,1\n")
    held = write(tmp_path / "v.csv", "label,c,a\n0, RED ,\n1,green,NA\n1,,7\n0,blue,4\n")
    data, expected = opened(train, held), [[2, 1, 0], [2, 0, 0], [7, 0, 0], [4, 0, 1]]
    assert data.schema == opened(train).schema
    assert real_rows(data.validation.batches())[0].tolist() == expected
    assert data.description.sets[1].unknown_cells == "'a' (2), 'c' (2)"
    assert read_for_prediction(held, data.schema) == expected
    for text, row in ((",red\n", [2, 1, 0]), ("5,\n", [5, 0, 0]), ("5,green\n", [5, 0, 0])):
        assert read_for_prediction(write(held, text), data.schema) == [row]
    with pytest.raises(UserError, match="line 2: column 'a' contains 'x', which is not a number"):
        read_for_prediction(write(held, "a,c\nx,red\n"), data.schema)
    swapped = write(held, "a,c,label\n1,2,0\n")
    assert (
        "not seen in training, in column 'c' (1)" in opened(train, swapped).description.warnings[0]
    )


def test_a_later_table_may_lack_the_unused_columns(tmp_path):
    frame = mixed_table(30)
    train = saved(frame, tmp_path / "t.csv")
    held = saved(frame.drop(columns=["customer_id", "note"]), tmp_path / "v.csv")
    data = opened(train, held)
    assert real_rows(data.validation.batches())[0].tolist() == read(train)[0]
    assert read_for_prediction(held, data.schema) == read(train)[0]


def test_the_encoding_depends_on_neither_shards_nor_order(tmp_path):
    frame = mixed_table(90)
    frame["late"] = [None] * 60 + ["a", "b"] * 15
    whole = opened(saved(frame.sample(frac=1, random_state=0), tmp_path / "all.csv"))
    for rank, shard in ((1, frame[:7]), (2, frame[7:])):
        saved(shard, tmp_path / f"{rank}/t.csv")
    (tmp_path / "0").mkdir()

    def host(comm):
        channel = Channel("train", tmp_path / str(comm.rank), sharded=True)
        return opened(channel, comm=comm, batch_size=8)

    for data in on_hosts(3, host):
        assert (data.schema, data.normalization) == (whole.schema, whole.normalization)


VALUES = st.floats(width=32, allow_infinity=False) | st.sampled_from([0, 1, np.nan])


@pytest.mark.slow
@quick
@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.just(2)), elements=VALUES), st.integers(0, 9)
)
def test_quantiles_over_shards_are_numpys(content, cut):
    shards, shares = np.split(np.arange(len(content)), [cut]), (0, 0.25, 0.5, 1)
    expected = [
        np.quantile(filled, shares, method="lower") if len(filled) else np.zeros(4)
        for filled in (column[~np.isnan(column)] for column in content.T)
    ]
    for found in on_hosts(2, lambda comm: quantiles(content, shards[comm.rank], shares, comm)):
        np.testing.assert_allclose(found.T, expected, atol=1e-37)


@pytest.mark.parametrize("numbers", [[0, 1], [n / 4 for n in range(50)]])
@pytest.mark.parametrize("typo", ["1O", "1..5", "12 kg"])
def test_a_typo_makes_no_categories(tmp_path, numbers, typo):
    cells = numbers * (300 // len(numbers))
    cells[250] = typo
    assert f"line 252: column 'x' contains '{typo}', which is not" in refusal(
        with_column(tmp_path, cells)
    )


@pytest.mark.parametrize(
    ("cells", "treatment", "warning"),
    [
        (["0", "1", "2", "3+"] * 15, "4 categories", "read as categories"),
        (
            [f"{n / 7:.2f}" if n % 9 else "T" for n in range(60)],
            "missing values are",
            "read as a missing value",
        ),
        ([f"{n % 40} kg" for n in range(120)], "a number in 'kg'", ""),
        ([None] * 250 + ["a", "b"] * 5, "2 categories ('a', 'b') and missing values", ""),
        (["None", "Some", ""] * 9, "('None', 'Some') and missing values", ""),
        ([None] * 9, "empty", ""),
        (
            [n / 7 if n % 3 == 0 else "unknown" for n in range(120)],
            "missing values are",
            "read as a missing value",
        ),
        (["2024-01-05", "9999-12-31", "9999-12-31", "0001-01-01"], "a date; missing values", ""),
    ],
    ids=range(8),
)
def test_what_a_column_is_treated_as(tmp_path, cells, treatment, warning):
    data = opened(with_column(tmp_path, cells))
    assert treatment in treatments(data)["x"]
    found = [each for each in data.description.warnings if "may leak the label" not in each]
    assert [warning in each for each in found] == [True] * bool(warning)


def test_money_stated_missing_values_and_stated_categories(tmp_path):
    money = with_column(tmp_path, ["$1,200", "$7", "-$3", "12"])
    assert [row[1] for row in read(money)[0]] == [1200, 7, -3, 12]
    missing = with_column(tmp_path, ["1", "-999", "3", "n.d.", "8"])
    assert [row[1:] for row in read(missing, missing_values="-999,N.D.")[0]] == [
        *([1, 0], [3, 1], [3, 0], [3, 1], [8, 0])
    ]
    codes = with_column(tmp_path, ["1000000001", "1000000002", "007"])
    table = opened(codes, categorical_columns="x").schema
    assert table.columns[1].names == ("1000000001", "1000000002", "7")
    new = write(tmp_path / "p.csv", "a,x\n1,1000000002\n1,7.0\n")
    assert read_for_prediction(new, table) == [[1, 0, 1, 0], [1, 0, 0, 1]]


def test_only_the_most_frequent_categories_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(column_types, "MAX_CATEGORIES", 40)
    cells = [f"c{n}" for n in range(60) for _ in range(5 if n >= 20 else 3)]
    data = opened(with_column(tmp_path, cells))
    assert data.schema.columns[1].names == tuple(f"c{n}" for n in range(20, 60))


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.250+02:00", "%Y-%m-%d %H:%M:%S UTC"),
        *("%d.%m.%Y", "%m/%d/%y", "%m/%d/%Y %I:%M %p", "%d-%b-%y", "%B %d, %Y", "%d %b %Y %H:%M"),
    ],
)
def test_dates_as_people_write_them(tmp_path, form):
    start = datetime.datetime(2023, 12, 25)
    times = [start + datetime.timedelta(days=9 * n, hours=n * ("%M" in form)) for n in range(20)]
    found = np.array(read(with_column(tmp_path, [time.strftime(form) for time in times]))[0])
    days = [(time - start) / datetime.timedelta(days=1) for time in times]
    np.testing.assert_allclose(found[:, 1], days, atol=1e-4)
    thursdays = np.array([time.weekday() - 3 for time in times])  # 1970 began with one
    np.testing.assert_allclose(found[:, 3], np.sin(thursdays * 2 * np.pi / 7), atol=1e-5)


def test_an_ambiguous_date_is_not_guessed(tmp_path):
    path = with_column(tmp_path, ["01/02/2024", "01/03/2024"])
    assert "Set date_order" in refusal(path)
    assert [row[1] for row in read(path, date_order="day_first")[0]] == [0, 29]
    assert [row[1] for row in read(path, date_order="month_first")[0]] == [0, 1]
    table = opened(with_column(tmp_path, ["01/02/2024", "13/02/2024"])).schema
    later = write(tmp_path / "p.csv", "a,x\n1,02/03/2024\n1,2024-02-03\n")
    assert [row[1] for row in read_for_prediction(later, table)] == [30, 2]
    table = opened(with_column(tmp_path, ["2024-02-01", "2024-02-13"])).schema
    with pytest.raises(UserError, match=r"line 2: .* day and month are not clear"):
        read_for_prediction(later, table)
    assert read_for_prediction(write(later, "a,x\n1,2/27/2024\n"), table)[0][1] == 26
    wrong = with_column(tmp_path, ["2024-02-01", "2024-02-30", "2024-03-01"])
    assert "line 3: column 'x' contains '2024-02-30', which is not a date" in refusal(wrong)


@quick
@given(st.lists(st.text("0123456789-/.: TZ+apmJan{", max_size=22)))
def test_any_text_is_a_date_or_not(texts):
    for text in texts:
        assert isinstance(days_since_1970(text, "day_first", 2068, None), float | None)


@pytest.mark.parametrize(
    ("name", "cells"), [("day", range(1, 61)), ("covid", [n * n for n in range(60)])]
)
def test_a_time_and_a_count_that_never_repeat_are_features(tmp_path, name, cells):
    assert [row[1] for row in read(with_column(tmp_path, cells, name))[0]] == list(cells)


def test_an_outlier_does_not_flatten_a_rare_count(tmp_path):
    assert opened(with_column(tmp_path, [0] * 90 + [1] * 9 + [5000])).normalization.std[1] == 1


def test_a_table_of_numbers_loses_its_id_too(tmp_path):
    data = opened(with_column(tmp_path, range(100, 160), "PassengerId"))
    assert (data.input.shape, data.description.warnings) == ((1,), [])


def test_a_table_of_nothing_but_categories_or_ids(tmp_path):
    path = write(
        tmp_path / "t.csv", "cap,odor,spam\nflat,none,spam\nbell,foul,ham\nflat,foul,ham\n"
    )
    assert read(path, label_column="spam")[0] == [[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0]]
    table = opened(path, label_column="spam").schema
    assert read_for_prediction(write(path, "bell,none\n"), table) == [[0, 1, 0, 1]]
    assert "nothing to learn from" in refusal(write(path, "name,label\nAda,0\nBo,1\nCy,0\n"))


CELLS = st.sampled_from(["", "NA", "red", "Red", "a b", "a,b", "é"])


@quick
@given(
    st.lists(st.tuples(st.sampled_from(["", "NA", "1", "2.5"]), CELLS, CELLS), max_size=12),
    st.permutations(range(4)),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_prediction_reads_a_mixed_table_as_training_did(tmp_path, rows, order, gap, has_header):
    rows = [("3", "red", "a b"), ("4", "red", "é"), *rows]
    frame = pd.DataFrame(rows, columns=["x", "p", "q"]).assign(label=np.arange(len(rows)) % 2)
    frame = frame.iloc[:, order]
    path = write(tmp_path / "t.csv", frame.to_csv(index=False, sep=gap))
    data = opened(path)
    features, table = epoch(data)[0], data.schema
    assert len(features) == len(rows)
    again = frame[::-1].to_csv(index=False, sep=gap, header=has_header)
    assert read_for_prediction(write(path, again), table) == features[::-1]

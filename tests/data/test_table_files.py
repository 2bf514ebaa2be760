"""A table is the same whatever type of file holds it, and wherever it is read."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.table_rows import table_decoder
from tests.data.helpers import opened, quick, read, refusal, write
from tests.support.datasets import mixed_table, read_for_prediction
from tests.support.table_files import WRITERS, save_as


@pytest.mark.parametrize("name", WRITERS)
def test_every_type_of_file_gives_the_samples_of_the_plain_csv(tmp_path, name):
    frame = mixed_table(60).assign(size=np.arange(60) % 9 / 4)
    assert read(save_as(frame, tmp_path, name).parent) == read(save_as(frame, tmp_path, "t.csv"))


ROWS = st.tuples(
    st.none() | st.integers(-(10**6), 10**6).map(lambda n: n / 100),
    st.none() | st.integers(0, 9),
    st.sampled_from([None, "Köln", "a, b", 'a "b"', "007", "x;y"]),
    st.booleans(),
    st.none() | st.datetimes(pd.Timestamp("1950"), pd.Timestamp("2040")),
    st.none() | st.integers(0, 10**6).map(lambda cents: f"${cents / 100:,.2f}"),
)
FIRST_ROWS = [
    (0.25, 1, "Köln", True, pd.Timestamp("2001-02-03 04:05"), "$1,200.50"),
    (1.5, 1, "Köln", False, pd.Timestamp("2001-02-13 04:05"), "$3.25"),
] * 2


@settings(quick, max_examples=6)
@given(st.lists(ROWS, max_size=8))
@pytest.mark.parametrize("name", WRITERS)
def test_training_predict_and_serve_read_a_row_alike(tmp_path, name, rows):
    frame = pd.DataFrame([*FIRST_ROWS, *rows], columns=["x", "n", "town", "member", "seen", "fee"])
    frame["seen"] = pd.to_datetime(frame["seen"]).dt.floor("min")
    path = save_as(frame.assign(label=np.arange(len(frame)) % 2), tmp_path, name)
    trained, schema = read(path)[0], opened(path).schema
    fill = np.float32(frame["x"].quantile(0.5, interpolation="lower"))
    assert [row[0] for row in trained] == frame["x"].astype(np.float32).fillna(fill).tolist()

    for new in (path, save_as(frame, tmp_path, name), frame, frame.to_dict("records")):
        assert read_for_prediction(new, schema) == trained
    decode, as_json = table_decoder(schema, HandlerConfig()), {"date_format": "iso"}
    for body, content_type in (
        (frame.to_csv(index=False), "text/csv"),
        (frame.to_csv(index=False, sep=";", decimal=","), "text/csv"),
        (frame.to_csv(index=False, sep="\t", header=False), "text/csv"),
        (frame.to_json(orient="values", **as_json), "application/json"),
        (frame.to_json(orient="records", lines=True, **as_json), "application/jsonlines"),
    ):
        assert decode(body.encode(), content_type).array.tolist() == trained
    for row, line in zip(trained, frame.to_csv(index=False).splitlines()[1:], strict=True):
        assert decode(line.encode(), "text/csv").array.tolist() == [row]


@pytest.mark.parametrize("header", ["preis;ort;label\n", "preis, netto;ort;label\n", ""])
def test_semicolons_are_not_split_at_the_decimal_comma(tmp_path, header):
    rows = "".join(f"{n},50;{('Bonn', 'Ulm')[n % 2]};{('ja', 'nein')[n > 9]}\n" for n in range(30))
    samples, _, classes = read(write(tmp_path / "t.csv", header + rows), label_column="-1")
    assert (samples[12], classes) == ([12.5, 1, 0], ("ja", "nein"))


def test_the_delimiter_can_be_set(tmp_path):
    path = write(tmp_path / "t.csv", "x~label\n1.5~a\n2.5~b\n")
    assert "see delimiter" in refusal(path)
    assert read(path, delimiter="~") == ([[1.5], [2.5]], [0, 1], ("a", "b"))


@pytest.mark.parametrize(
    ("names", "encoding"), [(["Казань", "Москва"], "cp1251"), (["大阪", "東京"], "shift_jis")]
)
def test_russian_and_japanese_tables(tmp_path, names, encoding):
    frame = pd.DataFrame({"x": np.arange(40) / 4, "label": names * 20})
    path = write(tmp_path / "t.csv", frame.to_csv(index=False).encode(encoding))
    assert read(path)[2] == tuple(names)


def test_a_workbook_names_a_bad_cell_by_its_row(tmp_path):
    frame = pd.DataFrame({"x": [n / 4 for n in range(40)], "label": [0, 1] * 20}, dtype=object)
    frame.loc[10, "x"] = "1O"
    assert "row 15: column 'x' holds '1O'" in refusal(save_as(frame, tmp_path, "titled.xlsx"))


def test_a_workbook_with_two_tables_is_not_guessed(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        mixed_table(30).to_excel(book, sheet_name="2023", index=False)
        mixed_table(20).to_excel(book, sheet_name="2024", index=False)
    assert "on the sheets '2023' and '2024'" in refusal(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.bz2", "t.jsonl", "records.json"])
def test_a_cut_file_is_named(tmp_path, name):
    path = save_as(mixed_table(60), tmp_path, name)
    write(path, path.read_bytes()[:-40])
    assert name in refusal(path)


def test_a_file_with_the_wrong_extension_is_read_by_its_content(tmp_path):
    frame, book = mixed_table(30), io.BytesIO()
    frame.to_excel(book, index=False)
    clean = read(save_as(frame, tmp_path, "t.csv"))
    assert read(write(tmp_path / "book.csv", book.getvalue())) == clean
    assert read(write(tmp_path / "text.xls", frame.to_csv(index=False, sep="\t"))) == clean


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_last_row_of_totals_is_no_sample(tmp_path, name):
    frame = pd.DataFrame({"shop": ["a", "b"] * 6, "size": np.arange(12) / 4, "target": range(12)})
    totals = pd.DataFrame([["Total", *frame.iloc[:, 1:].sum()]], columns=frame.columns)
    data = opened(save_as(pd.concat([frame, totals]), tmp_path, name), algorithm="regress")
    assert (data.train.size, data.description.sets[0].not_samples["totals"].count) == (12, 1)
    frame["shop"] = ["Women", "Men", "Total"] * 4
    assert opened(save_as(frame, tmp_path, name), algorithm="regress").train.size == 12

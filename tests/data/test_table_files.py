"""A table is the same whatever type of file holds it, and wherever it is read."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.table_rows import table_decoder
from tests.data.helpers import opened, quick, read, refusal, write
from tests.support.datasets import mixed_table, read_for_prediction
from tests.support.marks import slow_except
from tests.support.table_files import WRITERS, save_as


@pytest.mark.parametrize(
    "name",
    slow_except(
        WRITERS, "t.csv.gz", "german.csv", "titled.xlsx", "t.parquet", "t.jsonl", "split.json"
    ),
)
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


@settings(quick, max_examples=6, phases=[Phase.generate])  # shrinking would take minutes
@given(st.lists(ROWS, max_size=8))
@pytest.mark.parametrize("name", slow_except(WRITERS, "german.csv"))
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
        assert decode(body.encode(), content_type).inputs().tolist() == trained
    for row, line in zip(trained, frame.to_csv(index=False).splitlines()[1:], strict=True):
        assert decode(line.encode(), "text/csv").inputs().tolist() == [row]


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
    assert "row 15: column 'x' contains '1O'" in refusal(save_as(frame, tmp_path, "titled.xlsx"))


def test_a_workbook_with_two_tables_is_not_guessed(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        mixed_table(30).to_excel(book, sheet_name="2023", index=False)
        mixed_table(20).to_excel(book, sheet_name="2024", index=False)
    assert "on the sheets '2023' and '2024'" in refusal(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.bz2", "t.jsonl", "records.json"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = save_as(mixed_table(60), tmp_path, name)
    write(path, path.read_bytes()[:-40])
    assert name in refusal(path)


def test_a_file_with_the_wrong_extension_is_read_by_its_content(tmp_path):
    frame, book = mixed_table(30), io.BytesIO()
    frame.to_excel(book, index=False)
    clean = read(save_as(frame, tmp_path, "t.csv"))
    assert read(write(tmp_path / "book.csv", book.getvalue())) == clean
    assert read(write(tmp_path / "text.xls", frame.to_csv(index=False, sep="\t"))) == clean


SALES = pd.DataFrame({"shop": ["a", "b"] * 6, "size": np.arange(12) / 4, "target": range(12)})


def with_rows(*rows):
    return pd.concat([SALES, pd.DataFrame(rows, columns=SALES.columns)])


@pytest.mark.parametrize("name", ["t.csv", "german.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("rows", "samples"),
    [
        ([("Total", 16.5, 66)], 12),
        ([(None, 16.5, 66)], 12),
        ([("Total", 16.5, 66), ("Average", 1.375, 5.5)], 12),
        ([("sum", 1.5, 7)], 13),
    ],
)
def test_a_last_row_of_sums_is_no_sample(tmp_path, name, rows, samples):
    data = opened(save_as(with_rows(*rows), tmp_path, name), algorithm="regress")
    assert data.train.size == samples


def test_subtotals_are_refused(tmp_path):
    frame = with_rows(("a Total", 7.5, 30), ("b Total", 9, 36), ("Grand Total", 16.5, 66))
    assert "rows of subtotals" in refusal(save_as(frame, tmp_path, "t.csv"), algorithm="regress")


def test_merged_cells_and_hidden_sheets(tmp_path):
    frame = SALES.sort_values("shop").assign(target=[0, 1] * 6)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame.set_index(["shop", "size"]).to_excel(book)
        mixed_table(100).to_excel(book, sheet_name="Lookup")
        book.sheets["Lookup"].sheet_state = "hidden"
    assert read(tmp_path / "t.xlsx") == read(save_as(frame, tmp_path, "t.csv"))


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_typed_durations_are_seconds(tmp_path, name):
    seconds = [9.75, 10.25, 3600, 45_000.5]
    frame = pd.DataFrame({"lap": pd.to_timedelta(seconds, "s"), "label": [0, 1] * 2})
    path = save_as(frame, tmp_path, name)
    if name == "t.xlsx":  # pandas writes plain numbers of days
        book = openpyxl.Workbook()
        for row in [("lap", "label"), *frame.to_numpy().tolist()]:
            book.active.append(row)
        book.save(path)
    assert read(path)[0] == [[each] for each in seconds]


def test_json_as_pandas_and_web_services_write_it(tmp_path):
    frame = mixed_table(30).rename(columns={"joined": "joined_at"})
    clean, records = read(save_as(frame, tmp_path, "t.csv")), frame.to_json(orient="records")
    for text in (records, frame.to_json(orient="index"), f'{{"count": 30, "results": {records}}}'):
        assert read(write(tmp_path / "t.json", text)) == clean


@pytest.mark.parametrize("other", ["age", "sex"])
def test_a_column_named_after_one_of_its_values_has_a_header(tmp_path, other):
    cells = {"age": [30.5, 41.5], "sex": ["m", "f"]}[other]
    frame = pd.DataFrame(
        {"smoker": ["smoker", "no"] * 5, other: cells * 5, "label": ["a", "b"] * 5}
    )
    samples, _, classes = read(save_as(frame, tmp_path, "t.csv"))
    assert (len(samples), classes) == (10, ("a", "b"))


def test_labels_are_joined_by_ids_that_have_another_name(tmp_path):
    write(tmp_path / "data.csv", "customer_id,x\nu1,1.5\nu2,2.5\nu3,3.5\n")
    write(tmp_path / "labels.csv", "id,label\nu3,1\nu1,0\nu2,0\n")
    assert read(tmp_path)[:2] == ([[1.5], [2.5], [3.5]], [0, 0, 1])

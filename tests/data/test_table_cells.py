"""Amounts, dates, codes and counters as spreadsheets hold them."""

import datetime

import numpy as np
import pandas as pd
import pytest

from mxtrain.job.errors import UserError
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.table_rows import table_decoder
from tests.data.helpers import opened, read, refusal, write
from tests.data.test_mixed_tables import saved, treatments, with_column
from tests.support.datasets import read_for_prediction

AMOUNTS = np.random.default_rng(0).uniform(-9000, 900_000, 60).round(2)
AMOUNTS[:3] = 12.5, -3430.85, 0.75
DAYS = [datetime.date(1948, 3, 26) + datetime.timedelta(n * 331) for n in range(60)]
GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"


def values_of(folder, cells, name="x", **given):
    return [row[1] for row in read(with_column(folder, cells, name), **given)[0]]


def served(schema, line):
    return table_decoder(schema, HandlerConfig())(line.encode(), "text/csv").inputs().tolist()


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "form",
    [
        *map(getattr, ["USD {:,.2f}", "{:.2f} EUR", "£{:,.2f}", "{:.2f}°C"], ["format"] * 4),
        *map(getattr, ["{:.2f} kg", "{:.2f} km/h", "{:.2f} m²", "{:.2f}%"], ["format"] * 4),
        lambda value: f"R$ {german(value)}",
        lambda value: f"{german(value)}\xa0€",
        lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
        lambda value: f"($ {-value:,.2f})" if value < 0 else f" $ {value:,.2f} ",
        lambda value: f"{-value:.2f}-" if value < 0 else f"{value:.2f}",
        lambda value: f"{value:.2f}".replace("-", "\u2212"),
        lambda value: f"CHF {value:,.2f}".replace(",", "'"),
        lambda value: german(value).replace(".", "\u202f"),
    ],
    ids=lambda form: ascii(form(-3430.85)),
)
def test_amounts(tmp_path, form):
    assert values_of(tmp_path, list(map(form, AMOUNTS))) == AMOUNTS.astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["26:34:08", "0:00:30", "1:00:00"], [95_648, 30, 3600]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3]),
        (["5:45", "1:06:41", "\u22120:30"], [345, 4001, -30]),
        (["12,34,567", "1,000.50", "12"], [1_234_567, 1000.5, 12]),
        (["1,204,000", "31,884", "950"], [1_204_000, 31_884, 950]),
        (["1.204.000", "31.884", "950"], [1_204_000, 31_884, 950]),
        (["1", "#DIV/0!", "3", "#VALUE!", "#REF!", "inf", "8"], [1, 3, 3, 3, 3, 3, 8]),
    ],
)
def test_durations_thousands_and_excels_errors(tmp_path, cells, values):
    frame = pd.DataFrame({"x": cells, "label": np.arange(len(cells)) % 2})
    assert [row[0] for row in read(saved(frame, tmp_path / "t.csv"))[0]] == values


def test_a_quoted_comma_is_read_only_where_the_table_settles_it(tmp_path):
    cells = ["31,884", "2,500", "7,125", "1,001"]
    assert values_of(tmp_path, cells) == [31_884, 2500, 7125, 1001]  # its other column has points
    alone = saved(pd.DataFrame({"x": cells, "label": [0, 1] * 2}), tmp_path / "t.csv")
    assert "set decimal_mark" in refusal(alone)


@pytest.mark.parametrize(
    ("usual", "other"), [("${}", "¥1500"), ("{}.8%", "0.638"), ("{} kg", "300 g")]
)
def test_a_column_in_two_units_is_refused(tmp_path, usual, other):
    cells = [usual.format(n) if n % 5 else other for n in range(1, 80)]
    message = refusal(with_column(tmp_path, cells))
    assert f"line 6: column 'x' contains '{other}'" in message
    assert "Write them all in one unit" in message


@pytest.mark.parametrize(
    "form",
    [
        "{:%A, %B %d, %Y}".format,
        "{:%a %b %d 00:00:00 PST %Y}".format,
        "{:%m/%d/%y}".format,
        "{:%d-%b-%y}".format,
        "{:%Y%m%d}".format,
        lambda day: f"{day:%d%b%Y}".upper(),
        lambda day: f"{day.day}. {GERMAN.split()[day.month - 1]} {day.year}",
        lambda day: f"{day.year}年{day.month}月{day.day}日",
        lambda day: str((day - datetime.date(1899, 12, 30)).days),
    ],
    ids=lambda form: ascii(form(DAYS[0])),
)
def test_dates(tmp_path, form):
    path = with_column(tmp_path, list(map(form, DAYS)), "birth_date")
    assert [row[1] for row in read(path)[0]] == [(day - DAYS[0]).days for day in DAYS]
    assert opened(path).schema.columns[1].origin == (DAYS[0] - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    "name", ["income", "sales_to_date", "candidate_votes", "days_since_last_date", "followers_num"]
)
def test_a_name_alone_makes_no_date_or_id_of_a_quantity(tmp_path, name):
    cells = [3000 + 61 * n * n for n in range(40)]
    assert values_of(tmp_path, cells, name) == cells


@pytest.mark.parametrize("name", ["customerid", "Invoice #", "account_number"])
def test_random_numbers_of_one_length_named_like_ids_are_ids(tmp_path, name):
    cells = np.random.default_rng(0).integers(10**6, 10**7, 40)
    assert list(treatments(opened(with_column(tmp_path, cells, name))).values())[1:] == [
        "an id; not used"
    ]


@pytest.mark.parametrize(
    "cells", [["5200-08", "4100-05", "1900-5"] * 9, ["4GB", "8GB", "16GB"] * 9 + ["other"]]
)
def test_codes_that_look_like_months_or_amounts_are_categories(tmp_path, cells):
    assert "categories" in treatments(opened(with_column(tmp_path, cells)))["x"]


def test_three_decimals_are_thousands_only_beside_several_hundreds(tmp_path):
    def values(cells):
        frame = pd.DataFrame({"x": cells, "label": np.arange(len(cells)) % 2})
        return [row[0] for row in read(saved(frame, tmp_path / "t.csv"))[0]]

    cells = [f"{n}.125" for n in range(1, 40)]
    assert values([*cells, "7"])[0] == 1.125
    assert values([*cells, "950", "720", "310"])[0] == 1125


def test_dates_that_may_start_with_a_short_year_are_refused(tmp_path):
    cells = pd.date_range("2023-01-01", periods=90).strftime("%y-%m-%d")
    assert "years with four digits" in refusal(with_column(tmp_path, cells))


def test_one_new_row_does_not_change_how_another_is_read(tmp_path):
    schema = opened(with_column(tmp_path, ["01/04/2024", "13/04/2024"])).schema
    new = write(tmp_path / "p.csv", "a,x\n1,03/04/2024\n1,12/25/2024\n")
    with pytest.raises(UserError, match=r"line 3: .* not a date in the order day_first"):
        read_for_prediction(new, schema)


def test_predict_and_serve_group_thousands_as_training_did(tmp_path):
    train = "preis;label\n3.500,00;a\n1.250,50;b\n980,00;a\n"
    schema = opened(write(tmp_path / "t.csv", train)).schema
    assert read_for_prediction(write(tmp_path / "p.csv", "preis\n3.500\n"), schema) == [[3500]]
    assert served(schema, "3.500") == [[3500]]
    assert served(schema, "3.5") == [[3.5]]


def test_new_rows_may_settle_their_own_date_order(tmp_path):
    schema = opened(with_column(tmp_path, ["2023-11-01", "2024-06-01"])).schema
    new = write(tmp_path / "p.csv", "a,x\n1,25/05/2024\n1,03/11/2023\n")
    assert [row[1] for row in read_for_prediction(new, schema)] == [206, 2]


def test_infinity_in_a_new_row_is_a_missing_value(tmp_path):
    schema = opened(write(tmp_path / "t.csv", "a,b,label\n1,5,0\n2,7,1\n9,6,0\n")).schema
    new = write(tmp_path / "p.csv", "a,b\ninf,4\n1,-Infinity\n")
    for rows in (new, np.array([[np.inf, 4], [1, -np.inf]])):
        assert read_for_prediction(rows, schema) == [[2, 4], [1, 6]]
    assert served(schema, "inf,4") == [[2, 4]]
    with pytest.raises(UserError, match="too large a number"):
        read_for_prediction(write(new, "a,b\n1e99,4\n"), schema)


def test_repeating_numbers_named_like_a_code_are_categories(tmp_path):
    cells = [10_001 + 37 * (n % 150) for n in range(600)]
    path = with_column(tmp_path, cells, "zip_code")
    assert treatments(opened(path))["zip_code"].startswith("150 categories")
    assert values_of(tmp_path, cells, "zip_code", numeric_columns="zip_code") == cells
    assert values_of(tmp_path, cells, "income") == cells


@pytest.mark.parametrize(("name", "warns"), [("patient_number", False), ("visit", True)])
def test_a_row_counter_is_no_feature(tmp_path, name, warns):
    rising = np.cumsum(np.random.default_rng(0).integers(1, 4, 200))
    frame = pd.DataFrame({name: rising, "a": rising % 7 / 2, "label": rising > 200})
    data = opened(saved(frame, tmp_path / "t.csv"))
    assert data.input.shape == (1,)
    assert data.description.sets[0].ignored_columns.first == [f"'{name}'"]
    assert ["looks like a row number" in each for each in data.description.warnings] == [
        True
    ] * warns


@pytest.mark.slow
def test_two_columns_of_thousands_of_categories_are_both_used(tmp_path):
    rows = np.arange(60_000)
    frame = pd.DataFrame({"customer": rows % 4200, "product": rows % 6000}).astype(str).radd("k")
    schema = opened(saved(frame.assign(label=rows % 2), tmp_path / "t.csv")).schema
    assert [len(column.names) for column in schema.columns] == [4200, 6000]

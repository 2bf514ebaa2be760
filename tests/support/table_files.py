"""Saves a DataFrame in every type of table file, as pandas and Excel would."""


def _csv(**options):
    return lambda frame, path: frame.to_csv(path, index=False, **options)


def _json(orient, **options):
    return lambda frame, path: frame.to_json(
        path, orient=orient, date_format="iso", double_precision=15, **options
    )


def _titled_workbook(frame, path):
    import pandas as pd

    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Exported on Monday"]]).to_excel(book, sheet_name="Notes", header=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["B1"] = "Customers"


WRITERS = {
    "t.csv": _csv(),
    "t.tsv": _csv(sep="\t"),
    "t.csv.gz": _csv(),
    "t.csv.bz2": _csv(),
    "t.csv.xz": _csv(),
    "german.csv": _csv(sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"),
    "unicode.csv": _csv(sep="\t", encoding="utf-16"),
    "quoted.csv": _csv(quoting=1, encoding="utf-8-sig"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "titled.xlsx": _titled_workbook,
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.jsonl": _json("records", lines=True),
    "t.jsonl.gz": _json("records", lines=True),
    "records.json": _json("records"),
    "columns.json": _json("columns"),
    "split.json": _json("split"),
}


def save_as(frame, folder, name):
    path = folder / name.replace(".", "_") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[name](frame, path)
    return path

"""Hyperparameters for reading tables and other text files."""

from typing import Literal

from pydantic import field_validator

from mxtrain.settings.declare import Condition, Group, setting


def _reading(text: str, *formats: str) -> Condition:
    return Condition(text, lambda config: config.facts.data.formats.intersection(formats))


_TABLES = ("table", "image table")
_OF_FEATURES = _reading("to tables of features", "table")


class TableSettings(Group):
    label_column: str | None = setting(
        None,
        "The table column that contains the label (a name or a zero-based index; -1 is the last), "
        "or the label's attribute in a manifest. For regression it can list several, separated by "
        "commas. Default: the column named `label`, `labels`, `class` or `target`; then the only "
        "text column; then `y` or `category`; then the first. The job stops if another column is "
        "as likely.",
        only=_reading("to tables and manifests", *_TABLES, "manifest"),
    )
    ignore_columns: str | None = setting(
        None,
        "Table columns to exclude from the features, as comma-separated names or indices.",
        only=_reading("to tables", *_TABLES),
    )
    image_column: str | None = setting(
        None,
        "The table column that contains image paths or ids, with or without file extensions. "
        "Default: detected from the data.",
        only=_reading("to tables of images", "image table"),
    )
    header: bool | None = setting(
        None,
        "Whether the table's first full row contains column names. Default: detected from the "
        "data.",
        only=_reading("to tables", *_TABLES),
    )
    delimiter: str | None = setting(
        None,
        "The table's delimiter: one ASCII character, `tab` or `space`. Default: detected from the "
        "first rows, among comma, semicolon, tab, vertical bar and spaces.",
        only=_reading("to tables", *_TABLES),
    )
    decimal_mark: Literal["point", "comma"] | None = setting(
        None,
        "The table's decimal separator. Set it if the only commas are in ambiguous cells such as "
        "`1,250`. Default: detected from each column, or else from the other columns.",
        only=_reading("to tables", *_TABLES),
    )
    categorical_columns: str | None = setting(
        None,
        "Table columns to treat as categorical whatever they contain, such as postal codes, as "
        "comma-separated names or indices. Default: text columns, and repeating integers in a "
        "column named like `zip_code` or `store_id`.",
        only=_OF_FEATURES,
    )
    numeric_columns: str | None = setting(
        None,
        "Table columns to treat as numeric features even if they look like ids, codes or dates, "
        "as comma-separated names or indices.",
        only=_OF_FEATURES,
    )
    missing_values: str | None = setting(
        None,
        "Extra strings or numbers that mark a missing value in a table's features, such as "
        "`-999`, separated by commas. Empty cells, `NA`, `N/A`, `NaN`, `null` and `?` are "
        "recognized already.",
        only=_OF_FEATURES,
    )
    date_order: Literal["day_first", "month_first"] | None = setting(
        None,
        "How to read a table's ambiguous dates, such as 1/2/2024. Default: detected from dates "
        "such as 13/02/2024.",
        only=_OF_FEATURES,
    )
    encoding: str | None = setting(
        None,
        "The text encoding of all tables, lists and manifests: any Python codec, such as `cp1250` "
        "or `gbk`. Default: detected for each file, among UTF-8, UTF-16, UTF-32, Windows-1252, "
        "Windows-1251 and Shift-JIS.",
        only=_reading("to text files", *_TABLES, "list", "manifest"),
    )

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = {"tab": "\t", "\\t": "\t", "space": " "}.get((text or "").lower(), text)
        if text and (len(text) > 1 or not text.isascii() or text in '"\r\n'):
            raise ValueError("should be one ASCII character, or tab or space")
        return text

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(
                "is not a known encoding; try utf-8, cp1252, cp1251 or shift_jis"
            ) from None
        return name

    @property
    def missing_texts(self) -> tuple[str, ...]:
        # SageMaker's clients send a list as "['a', 'b']".
        parts = (self.missing_values or "").strip("[]").split(",")
        return tuple(filter(None, (part.strip(" '\"").casefold() for part in parts)))

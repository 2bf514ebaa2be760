"""Turns a body into samples for a model that was trained on a table, with any column types."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from mxtrain.data.tables.schema import TableSchema
from mxtrain.inference.rows import indices_in_header, rows_in, transform_rows
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.decoding import BodyDecoder, DecodedSamples, load_json, split_csv_line
from mxtrain.serving.messages import HttpError
from mxtrain.settings.data import DataSettings


def table_decoder(
    schema: TableSchema, config: HandlerConfig
) -> Callable[[bytes, str], DecodedSamples]:
    numbers, rows = BodyDecoder((len(schema.columns),), config), _RowDecoder(schema, config)

    def numbers_first(body: bytes, content_type: str) -> DecodedSamples:
        """Tries the numeric decoder first, which gives the same values several times faster."""
        with contextlib.suppress(HttpError):
            return numbers.decode(body, content_type)
        return rows.decode(body, content_type)

    return numbers_first if schema.is_plain and not schema.has_decimal_comma else rows.decode


class _RowDecoder(BodyDecoder):
    def __init__(self, schema: TableSchema, config: HandlerConfig) -> None:
        super().__init__((len(schema.columns),), config)
        self._schema, self._settings = schema, DataSettings()

    def decode(self, body: bytes, content_type: str) -> DecodedSamples:
        return super().decode(body, content_type)._replace(features=self._schema.features)

    def _of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        self._check_rows(len(array) if array.ndim > 1 else 1)
        return self._of_json(array.tolist())

    def _of_json(self, content: Any) -> NDArray[Any]:
        rows = rows_in(self._unwrapped(content))
        if rows is None:
            raise HttpError(
                400, "The body must be a row, as a list or an object, or a list of them."
            )
        return self._encoded(rows, lambda index: f"Row {index + 1}")

    def _read_json_lines(self, lines: list[str]) -> NDArray[Any]:
        numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
        rows = [self._unwrapped(load_json(lines[n - 1], f"Line {n}")) for n in numbers]
        # Like a whole body, a line may contain a batch of one.
        rows = [row[0] if _is_batch_of_one(row) else row for row in rows]
        return self._encoded(rows, lambda index: f"Line {numbers[index]}")

    def _read_csv_text(self, text: str) -> DecodedSamples:
        first, newline, _ = text.lstrip("\r\n").partition("\n")
        delimiter = self._delimiter_of(first)
        header = split_csv_line(first, 1, delimiter) if first.strip() else []
        indices = indices_in_header(header, self._schema) if header else None
        if indices is None:
            return self.read_lines(text, lambda lines: self._read_rows(lines, delimiter))
        if self._config.batch_transform and indices != list(range(len(header))):
            raise HttpError(
                400,
                "Batch transform splits a file into requests, and only the first has the header. "
                "Send only the features, in the training table's order, or use JSON Lines.",
            )
        # Blank the header instead of removing it, so that reply lines still match request lines.
        blanked = text.replace(first + newline, "\n", 1)
        return self.read_lines(
            blanked, lambda lines: self._read_rows(lines, delimiter, indices, len(header))
        )

    def _delimiter_of(self, line: str) -> str:
        """The first delimiter that yields a header or a row. With decimal commas, `;` is first."""
        order = ";\t," if self._schema.has_decimal_comma else ",;\t"
        if len(present := [each for each in order if each in line]) < 2:
            return "".join(present) if present and len(self._schema.columns) > 1 else ","
        for delimiter in present:
            with contextlib.suppress(HttpError):
                cells = split_csv_line(line, 1, delimiter)
                if len(cells) == len(self._schema.columns) or indices_in_header(
                    cells, self._schema
                ):
                    return delimiter
        return max(present, key=line.count)

    def _read_rows(
        self, lines: list[str], delimiter: str, indices: Sequence[int] = (), width: int = 0
    ) -> NDArray[Any]:
        numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
        rows = [split_csv_line(lines[number - 1], number, delimiter) for number in numbers]
        for number, row in zip(numbers, rows if indices else (), strict=False):
            if len(row) != width:
                raise HttpError(
                    400, f"Line {number} has {len(row)} values, but the header has {width}."
                )
            row[:] = [row[index] for index in indices]
        return self._encoded(rows, lambda index: f"Line {numbers[index]}")

    def _unwrapped(self, content: Any) -> Any:
        """The clients of AWS's built-in algorithms put rows under these keys."""
        if isinstance(content, dict) and isinstance(content.get("instances"), list):
            return list(map(_features_of, content["instances"]))
        return _features_of(content)

    def _encoded(self, rows: Sequence[Any], where: Callable[[int], str]) -> NDArray[Any]:
        self._check_rows(len(rows))
        return transform_rows(rows, self._schema, self._settings, where)


def _features_of(row: Any) -> Any:
    is_wrapped = isinstance(row, dict) and isinstance(row.get("features"), list | dict)
    return row["features"] if is_wrapped else row


def _is_batch_of_one(row: Any) -> bool:
    return isinstance(row, list) and len(row) == 1 and isinstance(row[0], list | dict)

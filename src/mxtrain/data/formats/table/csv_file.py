"""Delimited text. Rows are checked line by line, and Arrow splits the good ones in bulk."""

import csv
import itertools
import re
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.table.rows import Body, RowFilter, head_of
from mxtrain.data.tables.numbers import DecimalMark, is_number, shown_mark
from mxtrain.data.text import TextFile
from mxtrain.job.errors import UserError, excerpt

_NO_DELIMITER = "\x1f"
_SNIFFED_CHARACTERS = 1 << 13
_BLOCK_CELLS = 1 << 20
_USUAL_BLANKS = ["", "NA", "N/A", "NULL", "null", "?"]
_EXCELS_HINT = re.compile(r"sep=(.)\n?")


class CsvFile:
    line_word, names, other_parts = "line", None, ()

    def __init__(
        self, text: TextFile, options: ReadOptions, is_one_cell: Callable[[str], bool]
    ) -> None:
        """The table has one column if `is_one_cell` is true for every line after the first."""
        self._text, self._settings = text, options.settings
        lines = head_of((n.strip("\n ") for n in self._text.lines() if n.strip('\t;,| "\n')), len)
        usual = "\t;," if options.labels.several else "\t;,|"  # multi-label cells use cat|dog
        self._delimiter = options.settings.delimiter or _find_delimiter(
            lines, text.origin, usual, is_one_cell
        )
        rows = self._rows(is_plain=lambda number, line: False)
        self.head = head_of(RowFilter.filled(rows), lambda numbered: len(numbered[1]) * 8)

    def body(self, row_filter: RowFilter, text_columns: Collection[int]) -> Body:
        """Columns of plain numbers become floats, unless they are in `text_columns`."""
        import pandas as pd
        import pyarrow as pa

        numbers, columns, marks = self._read(row_filter, text_columns)
        if mixed := {n for n, parts in enumerate(columns) if len({p.type for p in parts}) > 1}:
            del columns  # some blocks were parsed as numbers, so re-read to get their text
            numbers, columns, marks = self._read(row_filter, {*text_columns, *mixed})
        series = {}
        for index, parts in enumerate(columns):
            whole = pa.chunked_array(parts, None if parts else pa.string())
            is_text = whole.type == pa.string()
            series[index] = pd.arrays.ArrowExtensionArray(whole) if is_text else _floats(whole)
            parts.clear()
        pa.default_memory_pool().release_unused()
        return Body(pd.DataFrame(series, copy=False), np.array(numbers, np.uint32), marks)

    def _read(
        self, row_filter: RowFilter, text_columns: Collection[int]
    ) -> tuple[list[int], list[list[Any]], dict[int, DecimalMark]]:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        names, numbers, marks = (
            list(map(str, range(row_filter.width))),
            list[int](),
            dict[int, DecimalMark](),
        )
        columns: list[list[Any]] = [[] for _ in names]
        lines = self._sample_lines(row_filter, numbers)
        while block := "".join(
            itertools.islice(lines, _BLOCK_CELLS // max(50, row_filter.width) + 1)
        ):
            table = arrow_csv.read_csv(
                pa.py_buffer(content := block.encode(errors="backslashreplace")),
                arrow_csv.ReadOptions(column_names=names, block_size=len(content) + 1),
                arrow_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            for index, (parts, cells) in enumerate(zip(columns, table.columns, strict=True)):
                cells = cells.combine_chunks()
                if index not in text_columns and not (parts and parts[-1].type == pa.string()):
                    cells, mark = _as_numbers(cells, marks.get(index), self._settings.decimal_mark)
                    marks |= {index: mark} if mark else {}
                parts.append(cells)
        return numbers, columns, marks

    def _sample_lines(self, row_filter: RowFilter, numbers: list[int]) -> Iterator[str]:
        """Yield each sample as plain CSV, and add its line number to `numbers`."""
        delimiter, count = self._delimiter, row_filter.width - 1 if self._delimiter != " " else -1
        as_line = csv.writer(types.SimpleNamespace(write=str), delimiter=delimiter).writerow
        odd_starts = ("#", " ", "\t", "\n", "sep=", delimiter, *filter(None, row_filter.header[:1]))

        def is_plain(number: int, line: str) -> bool:
            fits = number >= row_filter.first and line.count(delimiter) == count
            return fits and '"' not in line and not line.startswith(odd_starts)

        for number, row in self._rows(is_plain):
            if sample := row if isinstance(row, str) else row_filter.sample(number, row):
                numbers.append(number)
                yield sample if isinstance(sample, str) else as_line(sample)

    def _rows(self, is_plain: Callable[[int, str], bool]) -> Iterator[tuple[int, Any]]:
        """Yield each row's line number, and its cells or, if it `is_plain`, its line."""
        lines = enumerate(self._text.lines(), 1)
        for number, line in lines:
            if is_plain(number, line):
                yield number, line
                continue
            line = "" if _EXCELS_HINT.fullmatch(line) else line
            # A quoted cell may go on in the next lines.
            text = itertools.chain(
                [line.strip() if self._delimiter == " " else line], (text for _, text in lines)
            )
            rows = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True, strict=True)
            try:
                yield number, next(rows)
            except csv.Error as error:
                raise UserError(
                    f"{self._text.origin}, line {number} cannot be split into cells ({error}). "
                    "Look for an unclosed quotation mark."
                ) from None


def _find_delimiter(
    lines: list[str], origin: str, usual: str, is_one_cell: Callable[[str], bool]
) -> str:
    if lines and (hint := _EXCELS_HINT.fullmatch(lines[0])):
        return hint[1]
    lines = [line for line in lines if not line.startswith("#")]
    later = lines[len(lines) // 2 :]  # past any title lines
    if all(map(is_one_cell, lines[1:] or lines)):
        return _NO_DELIMITER
    candidates = [each for each in usual if 2 * sum(each in line for line in later) >= len(later)]
    if len(candidates) < 2:
        has_numbers = any(is_number(word) for word in later[-1].split() if " " in later[-1])
        return "".join(candidates) or (" " if has_numbers else _NO_DELIMITER)
    import clevercsv

    sizes = itertools.accumulate(map(len, lines), initial=0)
    sample = [line for line, size in zip(lines, sizes, strict=False) if size < _SNIFFED_CHARACTERS]
    if len(sample) < len(lines):
        sample.append(later[-1])
    dialect = clevercsv.Sniffer().sniff("\n".join(sample) + "\n", candidates)
    if not dialect or dialect.delimiter not in candidates:
        choices = " or ".join(map(excerpt, candidates))
        raise UserError(
            f"The delimiter in {origin} could be {choices}. Set delimiter to choose one."
        )
    return dialect.delimiter


def _as_numbers(
    cells: Any, mark: DecimalMark | None, stated: DecimalMark | None
) -> tuple[Any, DecimalMark | None]:
    """An Arrow array as floats, and its decimal mark, if all its cells are plainly numbers."""
    import pyarrow as pa
    import pyarrow.compute as pc

    mark = stated or mark or shown_mark(cells[:20].to_pylist())
    mark, text = mark or shown_mark(cells[:500].to_pylist()), pc.ascii_trim_whitespace(cells)
    if mark != "point":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return cells, None
        text = pc.replace_substring(text, ",", ".") if mark else text
    try:
        values = pc.if_else(pc.is_in(text, pa.array(_USUAL_BLANKS)), None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        return cells, None
    is_exact = (pc.max(pc.abs(values)).as_py() or 0) < 2**53  # else it is a long code, or too large
    return (values, mark) if is_exact else (cells, None)


def _floats(column: Any) -> Any:
    """Convert to float32, the network's type, unless that would merge long ids."""
    values = column.to_numpy()
    return values if (np.abs(values) >= 2**24).any() else values.astype(np.float32)

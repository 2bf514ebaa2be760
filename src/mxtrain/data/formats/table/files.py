"""Opens a table file of any type: delimited text, a workbook, Parquet or JSON."""

import contextlib
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mxtrain.data.formats.reader import ReadOptions
from mxtrain.data.formats.table.csv_file import CsvFile
from mxtrain.data.formats.table.rows import Body, NumberedRow, RowFilter, head_of
from mxtrain.data.limits import check_fits_memory, check_plain_file, memory_limit
from mxtrain.data.tables.cells import Row, as_text, filled_width, usual_width
from mxtrain.data.text import COMPRESSED, TextFile, decompressed
from mxtrain.job.errors import UserError, excerpt, first_line

_TYPES = (r"\.(csv|tsv|tab)", r"\.(parquet|pq)", r"\.(jsonl|ndjson)", r"\.(xls[xmb]?|ods)")
"""In order of priority. Only one type per channel is read: others are usually copies or notes."""
EXTENSIONS = f"({'|'.join(_TYPES)}){COMPRESSED}"
_WORKBOOK_STARTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
_RECORDS_AT_ONCE = 50_000


class TableFile(Protocol):
    @property
    def line_word(self) -> str:
        """What messages call a row: "line" or "row"."""

    @property
    def head(self) -> list[NumberedRow]:
        """The first rows that have cells, as text."""

    @property
    def names(self) -> Row | None:
        """The column names, if the file type stores them separately from the rows."""

    @property
    def other_parts(self) -> Sequence[str]:
        """The sheets that are not read."""

    def body(self, row_filter: RowFilter, text_columns: Collection[int]) -> Body: ...


def file_type(name: str) -> int:
    """The priority of a table's file type; the lowest is read."""
    types = enumerate((*_TYPES, r"\.json"))
    return next((rank for rank, each in types if re.search(f"(?i){each}{COMPRESSED}$", name)), 0)


def open_table(
    path: str,
    origin: str,
    options: ReadOptions,
    is_one_cell: Callable[[str], bool] = lambda line: False,
) -> TableFile:
    """Open a table, detecting its type by content: pipes have no name, and extensions mislead."""
    check_plain_file(path, origin)
    with _errors_named(origin), decompressed(Path(path)) as file:
        start = file.read(4)
        if start == b"PAR1" or start in _WORKBOOK_STARTS:
            content = start + file.read(memory_limit(Path(path)))
            kind = _parquet_file if start == b"PAR1" else _Workbook
            return kind(io.BytesIO(content), Path(path))
    text = TextFile(path, options.settings.encoding, origin)
    if _JSON_START.match("".join(itertools.islice(text.lines(), 9))):
        return _json_file(text.lines(), origin)
    return CsvFile(text, options, is_one_cell)


def peek(path: str, options: ReadOptions) -> list[Row]:
    """A table's header and first rows. Empty if unreadable: its reader reports the error later."""
    try:
        file = open_table(path, path, options)
    except UserError:
        return []
    rows = [row for _, row in file.head]
    width = usual_width(rows)
    return [file.names, *rows] if file.names else [r for r in rows if filled_width(r) >= width]


@contextlib.contextmanager
def _errors_named(origin: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the parsers raise many error types on corrupt files
        raise UserError(
            f"{origin} cannot be read ({first_line(error)[:100]}). Save it again, without password "
            "protection."
        ) from None


class _Workbook:
    """One sheet of an Excel or OpenDocument file."""

    line_word, names = "row", None

    def __init__(self, content: io.BytesIO, path: Path) -> None:
        from python_calamine import CalamineWorkbook

        if zipfile.is_zipfile(content):
            check_fits_memory(path, sum(e.file_size for e in zipfile.ZipFile(content).infolist()))
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        sheet = _data_sheet(book, path)
        self.other_parts = [name for name in book.sheet_names if name != sheet.name]
        (top, left), cells = sheet.start or (0, 0), sheet.to_python()
        for (first, column), (last, _) in sheet.merged_cell_ranges or ():
            # Only the first row of a merged cell contains its value.
            for row in cells[first - top + 1 : last - top + 1] if first >= top else ():
                if 0 <= column - left < len(row):
                    row[column - left] = cells[first - top][column - left]
        self._rows = list(enumerate(cells, top + 1))
        texts = ((number, list(map(as_text, cells))) for number, cells in self._rows)
        self.head = head_of(RowFilter.filled(texts), lambda numbered: len(numbered[1]))

    def body(self, row_filter: RowFilter, text_columns: Collection[int]) -> Body:
        import pandas as pd

        found = {n: cells for n, row in self._rows if (cells := row_filter.sample(n, row))}
        frame = pd.DataFrame(found.values(), columns=range(row_filter.width), dtype=object)
        return Body(frame, np.array(list(found), np.uint32), {})


def _data_sheet(book: Any, path: Path) -> Any:
    """The largest visible sheet, provided the others look like notes or lookup tables."""
    from python_calamine import SheetVisibleEnum

    visible = (each for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible)
    sheets = [book.get_sheet_by_name(each.name) for each in visible]
    main = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    for index, other in enumerate(sheets):
        is_table = other is not main and other.width > 1 and other.height >= 10
        if is_table and (other.width == main.width or (index == 0 and other.width > 3)):
            raise UserError(
                f"{path} has tables on the sheets {excerpt(main.name)} and {excerpt(other.name)}. "
                "Save each sheet that you want to use as a separate file."
            )
    return main


class _NamedColumns:
    """A Parquet or JSON table, read whole, with its column names."""

    other_parts = ()

    def __init__(
        self, frame: Any, line_word: str, numbers: Sequence[int], bad: dict[int, str]
    ) -> None:
        self.line_word, self._numbers, self._bad = line_word, numbers, bad
        self.names = list(map(str, frame.columns))
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
        head = self._frame.head(200).astype(object)
        rows = head.where(head.notna(), None).to_numpy().tolist()
        self.head = [(n, list(map(as_text, row))) for n, row in zip(numbers, rows, strict=False)]

    def body(self, row_filter: RowFilter, text_columns: Collection[int]) -> Body:
        row_filter.bad |= self._bad
        return Body(self._frame, np.array(self._numbers, np.uint32), {})


def _parquet_file(content: io.BytesIO, path: Path) -> _NamedColumns:
    import pandas as pd
    import pyarrow as pa
    from pyarrow import parquet

    file = parquet.ParquetFile(content)
    check_fits_memory(path, 4 * file.metadata.num_rows * file.metadata.num_columns)
    texts = {kind: pd.ArrowDtype(kind) for kind in (pa.string(), pa.large_string())}
    frame = file.read().to_pandas(types_mapper=texts.get)
    frame = frame.reset_index(drop={*frame.index.names} <= {None, *frame.columns})
    return _NamedColumns(_flat(frame), "row", range(1, len(frame) + 1), {})


def _json_file(lines: Iterator[str], origin: str) -> _NamedColumns:
    """JSON Lines with an object on each line, or one document in a form that pandas writes."""
    import pandas as pd

    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first = list(itertools.islice(numbered, 2))
    entry = _object_on(first[0][1]) or {}
    is_document = len(first) == 1 and any(isinstance(v, list | dict) for v in entry.values())
    if is_document or not (entry or _object_on(first[-1][1])):
        with _errors_named(origin):
            content = json.loads("".join(line for _, line in itertools.chain(first, numbered)))
            frame = _document_frame(content)
        return _NamedColumns(_flat(frame), "row", range(1, len(frame) + 1), {})
    rest, frames, numbers, bad = itertools.chain(first, numbered), [], list[int](), dict[int, str]()
    while block := {n: _object_on(line) for n, line in itertools.islice(rest, _RECORDS_AT_ONCE)}:
        bad |= {n: "it is not a valid JSON object" for n, entry in block.items() if entry is None}
        with _errors_named(origin):
            frames.append(_flat(pd.DataFrame([entry or {} for entry in block.values()])))
        numbers += block
    return _NamedColumns(pd.concat(frames), "line", numbers, bad)


def _document_frame(content: Any) -> Any:
    """Any of pandas' layouts, or an object that wraps a list of records, as web services send."""
    import pandas as pd

    parts = content if isinstance(content, dict) else {}
    if isinstance(parts.get("data"), list):
        return pd.DataFrame(parts["data"], columns=parts.get("columns"))
    lists = [part for part in parts.values() if isinstance(part, list) and part]
    if len(lists) == 1 and isinstance(lists[0][0], dict):
        return pd.DataFrame(lists[0])
    frame = pd.DataFrame(content)
    is_by_row = parts and all(map(str.isdecimal, parts)) and not str(frame.index[0]).isdecimal()
    return frame.T if is_by_row else frame


def _object_on(line: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        return entry if isinstance(entry := json.loads(line), dict) else None
    return None


def _flat(frame: Any) -> Any:
    """Lists and objects in cells become text, such as `['a', 'b']`, which can be counted."""
    for name in frame.columns[frame.dtypes.eq(object)]:
        frame[name] = frame[name].map(lambda c: c.tolist() if isinstance(c, np.ndarray) else c)
        frame[name] = frame[name].map(lambda c: str(c) if isinstance(c, list | dict) else c)
    return frame

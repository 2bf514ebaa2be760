"""Lists a channel's files, skipping desktop and notebook clutter, and detects their kinds."""

import contextlib
import os
import re
import tempfile
import zlib
from pathlib import Path

from mxtrain.data.formats.record_framing import MAGIC
from mxtrain.data.formats.registry import format_of
from mxtrain.data.images.files import is_image_name
from mxtrain.data.text import decoded_name
from mxtrain.job.errors import UserError
from mxtrain.job.files import cannot_write

MAX_DEPTH = 32
_IGNORED = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "$recycle.bin", "@eadir")
ARCHIVE = re.compile(r"(?i)\.(tar|tar\.gz|tgz|zip)$")
_IDX_START = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]")
_PREDICTIONS_START = re.compile(
    rb"(\xef\xbb\xbf)?sample[,;]((prediction|cluster)[,;]confidence|(prediction[,;])?output_0)\b"
    rb'|{"sample": "[^\n]*", ("(prediction|cluster)": [^\n]*, )?"(confidence|output)": '
)


class Folders(contextlib.ExitStack):
    """The folders that contain samples. Closing this removes the scratch folders among them."""

    def __init__(self) -> None:
        super().__init__()
        self._known: list[Path] = []

    def add_channel(self, path: Path) -> None:
        self._known.append(path.resolve().parent if os.path.isfile(path) else path)  # noqa: PTH113

    def new_scratch(self) -> Path:
        try:
            folder = tempfile.TemporaryDirectory(prefix="mxtrain-")
        except OSError as error:
            raise cannot_write(Path(os.environ.get("TMPDIR", "/tmp")), error) from None
        self._known.append(Path(self.enter_context(folder)))
        return self._known[-1]

    def shortened(self, text: str) -> str:
        """Strip these folders from the paths in `text`: they mean nothing outside the job."""
        for folder in self._known:
            text = text.replace(f"{folder}/", "")
        return text


def is_predictions_file(path: str) -> bool:
    """Whether `mxtrain predict` wrote this file, judging by its first line."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return bool(_PREDICTIONS_START.match(file.read(8192)))
    return False


def kind_of(name: str) -> str | None:
    """A key of `FORMATS`, or "archive", based on the file extension."""
    if is_image_name(name):  # a channel can have millions of these
        return "image"
    return format_of(name) or ("archive" if ARCHIVE.search(name) else None)


def _name(file_name: str) -> str:
    """A file's name as text, whatever the locale."""
    return decoded_name(os.fsencode(file_name))


def list_files(path: Path) -> dict[str, str]:
    """Each file's path by its relative name, in the order in which im2rec lists them."""
    files: dict[str, str] = {}
    try:
        if path.is_file():
            # A channel that links to one file has the channel's name, not the file's.
            return {_name(path.resolve().name): str(path.resolve())}
        _walk(str(path), "", frozenset(), files)
    except OSError as error:
        raise UserError(
            f"Cannot list {error.filename}: {error.strerror}. Check the channel's path and "
            "permissions."
        ) from None
    if len(files) == 1:  # this may be a local job's symlink; messages should name the real file
        ((name, file),) = files.items()
        if (real := Path(file).resolve()).name == Path(file).name:
            files[name] = str(real)
    return files


def _walk(folder: str, prefix: str, above: frozenset[str], files: dict[str, str]) -> None:
    real = os.path.realpath(folder)
    if real in above:  # a symlink loop
        return
    if len(above) > MAX_DEPTH:
        raise UserError(
            f"{folder} is nested more than {MAX_DEPTH} folders deep. Move it higher up."
        )
    with os.scandir(folder) as found:
        entries = sorted(
            (entry.is_dir(), _name(entry.name), entry.path)
            for entry in found
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _IGNORED
        )
    for is_folder, name, path in entries:
        if is_folder:
            _walk(path, f"{prefix}{name}/", above | {real}, files)
        else:
            add_file(files, prefix + name, path)


def add_file(files: dict[str, str], name: str, path: str) -> None:
    """Add a file, renaming it if its name is taken (by another archive or Unicode spelling)."""
    folder, slash, base = name.rpartition("/")
    if name in files:
        name = f"{folder}{slash}{len(files)}\0{base}"
    files[name] = path


def kind_of_content(start: bytes) -> str | None:
    """The kind of a pipe, or of a file with no extension such as Spark's part-00000."""
    if start.startswith(MAGIC):
        return "recordio"
    if start.startswith(b"PK\x03\x04"):
        is_workbook = re.search(rb"\[Content_Types]\.xml|xl/|opendocument\.spreadsheet", start)
        return "table" if is_workbook else "npz" if b".npy" in start[:200] else "archive"
    if _IDX_START.match(start):
        return "idx"
    if start[257:262] == b"ustar":
        return "archive"
    if start.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            inside = zlib.decompressobj(wbits=31).decompress(start, 512)
            if not inside.startswith(b"\x1f\x8b"):
                kind = kind_of_content(inside)
                return kind if kind in ("archive", "table", "idx") else None
    elif start.startswith((b"\xff\xfe", b"\xfe\xff", b"PAR1", b"BZh", b"\xfd7zXZ")) or (
        start and b"\0" not in start
    ):
        return "table"
    return None

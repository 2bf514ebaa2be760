"""Reading small JSON files as people save them, and writing files whole or not at all."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mxtrain.job.errors import JobError, UserError

# SageMaker's checkpoint agent does not upload files with this suffix.
PARTIAL_SUFFIX = ".sagemaker-ignore"
MAX_JSON_BYTES = 32 << 20


def read_json(path: Path) -> Any:
    """Parse a JSON file in UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB for JSON.")
        return json.loads(content)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, "
            f"column {error.colno}. Correct the file."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read as JSON.") from None
    except ValueError:
        raise UserError(f"{path} is not JSON text. Save it as UTF-8.") from None


def visible_files(path: Path) -> list[Path]:
    """The files of a folder, except those that operating systems and editors leave behind."""
    if not path.is_dir():
        return [path] if path.exists() else []
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    )


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


@contextlib.contextmanager
def replacing_together(
    folder: Path, obsolete: Iterable[Path] = ()
) -> Iterator[Callable[[str], Path]]:
    """Yield a function that gives a temporary file for each name in the folder.

    Once all are safely on disk, they are renamed in order and `obsolete` files are deleted. The
    last of several is missing meanwhile, so its presence shows that the set is complete.
    """
    partials: dict[Path, Path] = {}

    def new(name: str) -> Path:
        return partials.setdefault(folder / name, folder / (name + PARTIAL_SUFFIX))

    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield new
        for partial in partials.values():
            _flush(partial)
        for path in [*list(partials)[1:][-1:], *set(obsolete) - partials.keys()]:
            path.unlink(missing_ok=True)
        for path, partial in partials.items():
            partial.replace(path)
        with contextlib.suppress(OSError):  # some network file systems cannot flush a folder
            _flush(folder)
    except OSError as error:
        raise cannot_write(next(reversed(partials), folder), error) from None
    finally:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name; what is written there replaces `path` once it is safely on disk."""
    with replacing_together(path.parent) as new:
        yield new(path.name)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, suffix=PARTIAL_SUFFIX) as probe:
            probe.write(b"x")
    except OSError as error:
        raise cannot_write(folder, error) from None


def cannot_write(path: Path, error: OSError) -> JobError:
    return UserError(
        f"Cannot write {path}: {error.strerror}. Make that folder writable and free some space "
        "(volume_size on SageMaker)."
    )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

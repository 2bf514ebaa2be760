"""The limits on what is read: the size of a sample, and the memory that a file may take."""

from pathlib import Path

from mxtrain.job.errors import UserError
from mxtrain.runtime.memory import half_the_memory

MAX_FEATURES = 200_000
MAX_SAMPLE_BYTES = 256 << 20
MAX_EXPANSION = 1000
_ALWAYS_ALLOWED_BYTES = 256 << 20


def check_plain_file(path: str, origin: str) -> None:
    """Reject a FIFO, which would block, or a broken symlink."""
    if not Path(path).is_file():
        raise UserError(f"{origin} is not a regular file, or is a broken symlink. Replace it.")


def memory_limit(file: Path) -> int:
    """The maximum size in bytes that a file may expand to in memory."""
    return min(half_the_memory(), max(_ALWAYS_ALLOWED_BYTES, file.stat().st_size * MAX_EXPANSION))


def too_large(file: object, limit: int) -> UserError:
    return UserError(
        f"{file} expands beyond the limit of {limit >> 20:,} MiB (at most half the memory, and "
        f"{MAX_EXPANSION} times the file's size). If the file is not corrupt, save its data as one "
        "pair of NPY files, which are read from disk as needed."
    )


def check_fits_memory(file: Path, size: int) -> None:
    if size > (limit := memory_limit(file)):
        raise too_large(file, limit)

"""What every reader is given, and the limits they share."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mxtrain.data.skipped import Skipped
from mxtrain.job.errors import UserError
from mxtrain.job.settings.data import DataSettings

Role = Literal["train", "validation"]

MAX_SAMPLE_BYTES = 256 << 20
MAX_EXPANSION = 1000
_ALWAYS_ALLOWED_BYTES = 256 << 20


@dataclass(frozen=True)
class Reading:
    settings: DataSettings
    skipped: Skipped
    resources: contextlib.ExitStack
    """Closed with the job's data."""

    def scratch_folder(self) -> Path:
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="mxtrain-")))


def check_fits_memory(file: Path, size: int) -> None:
    """Refuse, before reading it, a file that expands beyond reason or beyond half the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = min(memory // 2, max(_ALWAYS_ALLOWED_BYTES, file.stat().st_size * MAX_EXPANSION))
    if size > allowed:
        raise UserError(
            f"{file} claims {size >> 20:,} MiB of data; the limit is {allowed >> 20:,} MiB (half "
            f"the memory, and {MAX_EXPANSION} times the file). If it is whole, save it as NPY "
            "files, which are read from disk."
        )

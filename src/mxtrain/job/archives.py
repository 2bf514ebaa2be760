"""Unpacks users' tar and zip archives, within limits and never outside the target folder."""

import contextlib
import posixpath
import shutil
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python has no extraction filters
    from backports import tarfile

MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_MEMBERS = 2_000_000
# Real weights and photos hardly compress; small archives are not checked.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 256 << 20
_UTF8_FLAG = 0x800

_Filter = Callable[[tarfile.TarInfo, str], tarfile.TarInfo | None]


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def unpack_archive(
    archive: Path, folder: Path, *, origin: str | None = None, is_code: bool = False
) -> None:
    """Unpack `archive`, which messages call `origin`, into `folder`.

    Data and models may contain only plain files. Code may also contain links within the folder,
    and anything unsafe in it is skipped with a warning, as on AWS's images.
    """
    origin = origin or str(archive)
    try:
        member_filter = _member_filter(origin, archive.stat().st_size, is_code)
        with archive.open("rb") as file:
            is_zip = file.read(4) == b"PK\3\4" or archive.suffix.lower() == ".zip"
        if is_zip:
            _extract_zip(archive, folder, member_filter)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, tar, filter=member_filter)
    except UserError:
        raise
    except Exception as error:  # the decompressors raise all kinds on damaged archives
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"Cannot unpack {origin} into {folder}: {error}.") from None
        reason = str(error).partition("\n")[0][:100].rstrip(":")
        raise UserError(
            f"{origin} is not a complete .tar.gz, .tar or .zip archive ({reason}). Pack it again, "
            "with no password, and upload it."
        ) from None


def _member_filter(origin: str, size: int, is_code: bool) -> _Filter:
    """Return tarfile's data filter, with the limits for an archive of `size` bytes."""
    allowed = min(MAX_ARCHIVE_BYTES, max(_ALWAYS_ALLOWED_BYTES, size * MAX_EXPANSION))
    total = count = 0

    def member_filter(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        nonlocal total, count
        total, count = total + member.size, count + 1
        if total > allowed or count > MAX_ARCHIVE_MEMBERS:
            raise UserError(
                f"{origin} expands beyond the limit ({allowed >> 20} MiB for its size, "
                f"{MAX_ARCHIVE_MEMBERS:,} files). Unpack it and pass the folder."
            )
        with contextlib.suppress(tarfile.FilterError):
            if is_code:  # Python's tarfile packs "../train.py" under that very name
                name = posixpath.normpath(f"/{member.name}")
                return tarfile.data_filter(member.replace(name=name), folder)
            if member.isfile() or member.isdir():
                return tarfile.data_filter(member, folder)
        if is_code:
            log.warning("%s: %r is skipped: it is a device or points outside.", origin, member.name)
            return None
        raise UserError(
            f"{origin}: {excerpt(member.name)} is a link or points outside the archive. "
            "Pack plain files with relative names (tar --dereference --hard-dereference)."
        )

    return member_filter


def _extract_zip(path: Path, folder: Path, member_filter: _Filter) -> None:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            name = entry.filename
            if not entry.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            member = tarfile.TarInfo(name.replace("\\", "/"))
            member.size = entry.file_size  # zipfile never gives more than an entry declares
            if not member.name.endswith("/") and (safe := member_filter(member, str(folder))):
                target = folder / safe.name
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as content, target.open("wb") as file:
                    shutil.copyfileobj(content, file)

"""Unpacks users' tar archives, within limits and never outside the target folder."""

import gzip
import lzma
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from mxtrain.job.errors import UserError, excerpt

MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_MEMBERS = 2_000_000
# Real weights and photos hardly compress; small archives are spared the test.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 256 << 20
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith(TAR_SUFFIXES)


def unpack_tar(archive: Path, folder: Path) -> None:
    """Write the archive's plain files under `folder`. Links and devices are refused."""
    allowed = min(
        MAX_ARCHIVE_BYTES, max(_ALWAYS_ALLOWED_BYTES, archive.stat().st_size * MAX_EXPANSION)
    )
    total = 0
    try:
        with tarfile.open(archive) as tar:
            for count, member in enumerate(tar, 1):
                total += member.size
                if total > allowed or count > MAX_ARCHIVE_MEMBERS:
                    raise UserError(
                        f"{archive} expands beyond the limit ({allowed >> 20} MiB for its size, "
                        f"{MAX_ARCHIVE_MEMBERS:,} files). Unpack it and pass the folder."
                    )
                if not member.isdir():
                    _write_member(archive, tar, member, folder)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{archive} is cut or damaged ({reason}). Upload it again.") from None
    except OSError as error:
        raise UserError(f"Cannot unpack {archive} into {folder}: {error}.") from None


def _write_member(
    archive: Path, tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path
) -> None:
    name = PurePosixPath(member.name)
    inside = not name.is_absolute() and ".." not in name.parts
    content = tar.extractfile(member) if inside and member.isfile() else None
    if content is None:
        raise UserError(
            f"{archive}: {excerpt(member.name)} is a link or points outside the archive. "
            "Pack plain files with relative names (tar --dereference --hard-dereference)."
        )
    target = folder / name
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)

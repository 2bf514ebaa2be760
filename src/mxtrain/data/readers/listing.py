"""Lists a channel's files, without the litter that desktops and notebooks leave in it."""

import os
import re
import unicodedata
from pathlib import Path

from mxtrain.job.errors import UserError

MAX_DEPTH = 32
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "$recycle.bin", "@eadir")
_KINDS = {
    "image": r"\.(jpe?g|jpe|jfif|png|bmp|webp|gif|tiff?|p[bgpn]m|heic|heif|avif)",
    "recordio": r"\.(rec|recordio)",
    "list": r"\.lst",
    "manifest": r"\.(manifest|jsonl|ndjson)",
    "idx": r"(idx\d[-._]?(ubyte|byte|short|int|float|double)|-ubyte|\.idx\d)(\.gz)?",
    "npz": r"\.npz",
    "npy": r"\.npy",
    "table": r"\.(csv|tsv|tab)(\.gz)?",
    "archive": r"\.(tar|tar\.gz|tgz)",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{end})$" for kind, end in _KINDS.items()), re.IGNORECASE)


def kind_of(name: str) -> str | None:
    match = _KIND.search(name, max(0, len(name) - 16))
    return match.lastgroup if match else None


def composed(text: str) -> str:
    """macOS writes an accent apart from its letter; other systems write them as one."""
    return unicodedata.normalize("NFC", text)


def list_files(path: Path) -> dict[str, str]:
    """Each file's real path under its composed, relative name; folder by folder, as im2rec goes."""
    files: dict[str, str] = {}
    try:
        if path.is_file():
            # A channel that links to one file has the channel's name, not the file's.
            return {composed(path.resolve().name): str(path.resolve())}
        _walk(str(path), "", frozenset(), files)
    except OSError as error:
        raise UserError(
            f"Cannot list {error.filename}: {error.strerror}. Check the channel's address and "
            "permissions."
        ) from None
    return files


def _walk(folder: str, prefix: str, above: frozenset[str], files: dict[str, str]) -> None:
    real = os.path.realpath(folder)
    if real in above:  # a link back up
        return
    if len(above) > MAX_DEPTH:
        raise UserError(f"{folder} is over the limit of {MAX_DEPTH} folders deep. Move it up.")
    with os.scandir(folder) as found:
        entries = sorted(
            (entry.is_dir(), composed(entry.name), entry.path)
            for entry in found
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _LITTER
        )
    for is_folder, name, path in entries:
        if is_folder:
            _walk(path, f"{prefix}{name}/", above | {real}, files)
        else:
            # Both spellings of a name can lie side by side; neither may be lost.
            files[prefix + ("\0" if prefix + name in files else "") + name] = path

"""Checks that a path which the user gave can be reached."""

from pathlib import Path

from mxtrain.job.errors import UserError


def check_reachable(path: Path, prefix: str = "") -> None:
    """Raise a clear error if the path is missing, or is below a folder that we may not enter."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise UserError(f"{prefix}{path} does not exist. Check the path.") from None
    except OSError as error:
        raise UserError(
            f"{prefix}{path} cannot be reached: {error.strerror}. Check the path, and the "
            "permissions of the folders above it."
        ) from None

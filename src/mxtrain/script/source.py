"""Copies or downloads a script's code into the folder that it runs in."""

import shutil
import tarfile
import tempfile
from pathlib import Path

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from mxtrain.job.archives import is_tar, unpack_archive
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.logs import log
from mxtrain.script.spec import ScriptSpec


def fetch_code(spec: ScriptSpec) -> None:
    """Fetch the code unless the folder already has some, as AWS's images do."""
    folder = Path(spec.code)
    if spec.source and not any(folder.iterdir()):
        log.info("Code: %s", spec.source)
        _fetch(spec.source.removeprefix("file://"), spec.program, folder)
    if not spec.file.is_file() and not (folder / "setup.py").is_file():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in folder.iterdir())
        raise UserError(
            f"There is no {excerpt(spec.program, 200)} in {folder}, which contains "
            f"{some_of(names) or 'nothing'}. Use a path relative to the source folder or archive, "
            "and pass that folder or archive as source_dir or as the `code` channel."
        )


def _fetch(source: str, program: str, folder: Path) -> None:
    path = Path(source)
    if path.resolve() in folder.resolve().parents:
        raise UserError(
            f"The code in {source} would be copied into itself, as {folder}. Keep the code in a "
            "separate folder, and set sagemaker_submit_directory to it."
        )
    if path.is_dir() and not (path / program).exists():
        archives = [entry for entry in path.iterdir() if is_tar(entry)]
        path = archives[0] if len(archives) == 1 else path
    try:
        if source.startswith("s3://"):
            # Imported late: the import creates folders under the current SAGEMAKER_BASE_DIR.
            from sagemaker_training.files import s3_download

            with tempfile.TemporaryDirectory() as scratch:
                s3_download(source, f"{scratch}/code")
                unpack_archive(Path(scratch, "code"), folder, origin=source, is_code=True)
        elif path.is_dir():
            shutil.copytree(path, folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        elif is_tar(path) or tarfile.is_tarfile(path):
            unpack_archive(path, folder, is_code=True)
        else:
            shutil.copy2(path, folder)
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise UserError(
            f"Cannot download the code from {source}: {str(error).rstrip('.')}. "
            "sagemaker_submit_directory must be a .tar.gz file that the job's role can read."
        ) from None
    except (OSError, EOFError) as error:
        raise UserError(
            f"Cannot copy the code from {source}: {error}. Check sagemaker_submit_directory."
        ) from None

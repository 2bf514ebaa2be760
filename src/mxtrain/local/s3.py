"""S3 for local jobs: channels come down into a folder, and the model goes up as model.tar.gz."""

import contextlib
import json
import re
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log

MODEL_ARCHIVE = "model.tar.gz"
MANIFEST = ".s3-objects.jsonl"
"""The name and ETag of each file that was fetched. No other file is ever skipped or removed."""
_ATTEMPTS = 5
_OBJECTS_AT_ONCE = 8
_PARTS_AT_ONCE = 4
_SMALL_BYTES = 8 << 20
_REPORT_SECONDS = 5.0
_REMEDIES = {
    "NoSuchBucket": "Check the bucket's name.",
    "AccessDenied": "Give your AWS identity access to it, or choose another with AWS_PROFILE.",
    "NoCredentialsError": "Run `aws configure`, or set AWS_PROFILE.",
    "ExpiredToken": "Sign in to AWS again.",
}
_ANY_REMEDY = "Check the address, your AWS keys and region, and the network."


def download(uri: str, folder: Path) -> None:
    """Make `folder` hold the object or the prefix at `uri`, fetching only what has changed."""
    bucket, key = _parse(uri)
    with _as_user_error(f"Cannot download {uri} to {folder}"):
        client = _client()
        objects = _list(client, bucket, key)
        if not objects:
            raise UserError(f"There is nothing at {uri}. Check the address; it is case-sensitive.")
        folder.mkdir(parents=True, exist_ok=True)
        current = _keep_current(folder, objects)
        wanted = [name for name in objects if name not in current]
        log.info("%s: fetching %d of %d objects.", uri, len(wanted), len(objects))
        progress = _Progress(uri, sum(objects[name]["Size"] for name in wanted))

        def fetch(name: str) -> str:
            _fetch(client, bucket, objects[name], _target(folder, name), progress)
            return name

        pool = ThreadPoolExecutor(_OBJECTS_AT_ONCE)
        try:
            with _manifest_of(folder).open("w", buffering=1) as manifest:
                for names in (current, pool.map(fetch, wanted)):
                    for name in names:
                        print(json.dumps([name, objects[name]["ETag"]]), file=manifest)
        finally:
            pool.shutdown(cancel_futures=True)
        if wanted:
            progress.report()


def check_destination(uri: str) -> None:
    """Fail now, not after training, if the model could not be uploaded. Leaves no object."""
    bucket, key = _model_key(uri)
    with _as_user_error(f"Cannot write to {uri}"):
        client = _client()
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)
        # Aborting takes a permission that uploading does not.
        with contextlib.suppress(client.exceptions.ClientError):
            client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])


def upload_model(model_dir: Path, uri: str) -> str:
    """Pack the folder's files at the root of an archive, as SageMaker does; returns its URI."""
    bucket, key = _model_key(uri)
    destination = f"s3://{bucket}/{key}"
    with (
        _as_user_error(f"The model is in {model_dir}, but cannot be uploaded to {destination}"),
        tempfile.TemporaryDirectory(prefix="mxtrain-") as scratch,
    ):
        archive = Path(scratch, MODEL_ARCHIVE)
        # Weights hardly compress, so the quickest level loses nothing.
        with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
            for entry in sorted(model_dir.iterdir()):
                tar.add(entry, entry.name)
        progress = _Progress(destination, archive.stat().st_size)
        _client().upload_file(str(archive), bucket, key, Callback=progress.add)
        progress.report()
    return destination


def _parse(uri: str) -> tuple[str, str]:
    # Not urlparse: ? and # are ordinary characters in a key.
    match = re.fullmatch(r"(?i:s3)://([\w.-]+)(?:/(.*))?", uri, re.DOTALL)
    if not match:
        raise UserError(f"{excerpt(uri)} is not an S3 address. Write it as s3://BUCKET/PREFIX.")
    return match[1], match[2] or ""


def _model_key(uri: str) -> tuple[str, str]:
    bucket, key = _parse(uri)
    if key.endswith(".tar.gz"):
        return bucket, key
    return bucket, f"{key.rstrip('/')}/{MODEL_ARCHIVE}".lstrip("/")


def _client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        connect_timeout=10,
        max_pool_connections=_OBJECTS_AT_ONCE * _PARTS_AT_ONCE,
    )
    return boto3.Session().client("s3", config=config)


def _list(client: Any, bucket: str, key: str) -> dict[str, Any]:
    """The objects in the folder `key`, or else that object, or else all with that prefix."""

    def below(prefix: str) -> dict[str, Any]:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        found = (entry for page in pages for entry in page.get("Contents", ()))
        start = prefix.rfind("/") + 1
        return {e["Key"][start:]: e for e in found if not e["Key"].endswith(("/", "_$folder$"))}

    if not key or key.endswith("/"):
        objects = below(key)
    else:
        # The folder first, so that `train` does not bring `train_lst` with it.
        try:
            objects = below(f"{key}/") or below(key)
        except client.exceptions.ClientError as denied:
            objects = _exact_object(client, bucket, key, denied)
        objects = {name: entry for name, entry in objects.items() if entry["Key"] == key} or objects
    for name, entry in objects.items():
        if ".." in name.split("/") or "\0" in name:
            raise UserError(
                f"The key {excerpt(entry['Key'], 200)} in {bucket} points outside its folder. "
                "Rename or delete that object."
            )
    return objects


def _exact_object(client: Any, bucket: str, key: str, denied: Exception) -> dict[str, Any]:
    """Look up one object, which needs no permission to list its bucket."""
    try:
        head = client.head_object(Bucket=bucket, Key=key)
    except client.exceptions.ClientError:
        raise denied from None
    entry = {"Key": key, "ETag": head["ETag"], "Size": head["ContentLength"]}
    return {key.rpartition("/")[2]: entry}


def _manifest_of(folder: Path) -> Path:
    """The manifest's path. It is beside the channel, so that no script sees it."""
    return folder.with_name(f".{folder.name}{MANIFEST}")


def _target(folder: Path, name: str) -> Path:
    # A doubled slash in a key leaves a name that starts with one.
    target = folder / name.lstrip("/")
    if not target.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{target} leads out of {folder}. Remove the link, or use a new folder.")
    return target


def _keep_current(folder: Path, objects: dict[str, Any]) -> set[str]:
    """Remove fetched files whose objects changed or went away, and return the others' names."""
    manifest, current = _manifest_of(folder), set()
    for line in manifest.read_text().splitlines() if manifest.exists() else ():
        try:
            name, etag = json.loads(line)
        except ValueError:  # the last line of an interrupted run
            continue
        target, entry = _target(folder, name), objects.get(name, {})
        if not target.is_file():
            continue
        if (entry.get("ETag"), entry.get("Size")) == (etag, target.stat().st_size):
            current.add(name)
            continue
        target.unlink()
        with contextlib.suppress(OSError):  # at the first folder that is not empty
            for parent in target.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
    return current


def _fetch(client: Any, bucket: str, entry: Any, target: Path, progress: "_Progress") -> None:
    from boto3.s3.transfer import TransferConfig

    target.parent.mkdir(parents=True, exist_ok=True)
    config = TransferConfig(
        max_concurrency=_PARTS_AT_ONCE,
        num_download_attempts=_ATTEMPTS,
        use_threads=entry["Size"] > _SMALL_BYTES,
    )
    client.download_file(bucket, entry["Key"], str(target), Config=config, Callback=progress.add)


class _Progress:
    def __init__(self, uri: str, total: int) -> None:
        self._uri, self._total, self._done = uri, total, 0
        self._reported = time.monotonic()
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() - self._reported >= _REPORT_SECONDS:
                self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        log.info("%s: %.1f of %.1f MB.", self._uri, self._done / 1e6, self._total / 1e6)


@contextlib.contextmanager
def _as_user_error(what: str) -> Iterator[None]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        text = f"{type(error).__name__}: {error}".replace("(403)", "(AccessDenied)")
        remedy = next((advice for code, advice in _REMEDIES.items() if code in text), _ANY_REMEDY)
        raise UserError(f"{what}: {str(error)[:400].rstrip('.')}. {remedy}") from None
    except OSError as error:
        raise UserError(
            f"{what}: {error}. Check that folder's permissions and free space."
        ) from None

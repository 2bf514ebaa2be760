"""Published weights, from the Docker image or from Hugging Face."""

import os
import time
from pathlib import Path

from safetensors import SafetensorError, safe_open

from mxtrain.job.communicator import Communicator
from mxtrain.job.errors import UserError
from mxtrain.job.files import write_whole
from mxtrain.job.logs import log
from mxtrain.networks.sources import SavedModel, read_arrays
from mxtrain.settings.network import TIMM_MODELS, TRANSFORMER_MODELS

FOLDER_VARIABLE = "MXTRAIN_WEIGHTS_DIR"
"""Names a folder of OWNER/NAME/model.safetensors files. The images set it."""
_FILE = "model.safetensors"
_REPOSITORIES = TRANSFORMER_MODELS | TIMM_MODELS
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_RETRY_SECONDS = (1, 2, 4, 8)
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)


class WeightsUnavailable(UserError):
    """The weights are not on this machine and cannot be downloaded. All hosts raise this."""


def pretrained_weights(
    network: str,
    checkpoint_dir: Path,
    comm: Communicator,
    without: str = "set use_pretrained_model=false to train from scratch",
) -> SavedModel:
    """The leader loads the weights and broadcasts them. `without` is an error's last advice."""
    repository = _REPOSITORIES.get(network)
    if repository is None:
        raise UserError(
            f"use_pretrained_model has no weights for {network}. Use one of "
            f"{', '.join(_REPOSITORIES)}, or pass weights in a `model` channel."
        )
    content, failure = b"", ""
    if comm.rank == 0:
        try:
            content = _read(repository, checkpoint_dir)
        except WeightsUnavailable as error:
            failure = f"{error} Or {without}, which is far less accurate."
    if failure := comm.broadcast(failure.encode()).decode():
        raise WeightsUnavailable(failure)
    arrays = read_arrays(Path(repository, _FILE), comm.broadcast(content))
    return SavedModel(repository, arrays, from_pytorch=True)


def _read(repository: str, checkpoint_dir: Path) -> bytes:
    """Reads the weights file. A download is kept with the checkpoints, for when the job resumes."""
    kept = checkpoint_dir / f"pretrained-{repository.rpartition('/')[2]}.safetensors"
    if _is_whole(kept):
        return kept.read_bytes()
    if (folder := os.environ.get(FOLDER_VARIABLE)) and Path(folder, repository, _FILE).is_file():
        log.info("Loading %s from %s", repository, folder)
        return Path(folder, repository, _FILE).read_bytes()
    write_whole(kept, content := _download(repository).read_bytes())
    return content


def _is_whole(file: Path) -> bool:
    try:
        with safe_open(file, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache

    log.info("Fetching %s from Hugging Face", repository)
    revision = REVISIONS.get(repository)
    if revision and isinstance(
        cached := try_to_load_from_cache(repository, _FILE, revision=revision), str
    ):
        return Path(cached)
    address = hf_hub_url(repository, _FILE, revision=revision)
    # With no network, the download would retry for half a minute before it looked in its cache.
    offline = not _is_reachable(address)
    try:
        return Path(hf_hub_download(repository, _FILE, revision=revision, local_files_only=offline))
    except Exception as error:  # its errors share no base class, and change between versions
        raise WeightsUnavailable(
            f"Cannot fetch {repository} ({type(error).__name__}); the job may have no network. "
            f"Download {address} and pass it in a channel named `model`, or put it in "
            f"${FOLDER_VARIABLE}/{repository}/."
        ) from None


def _is_reachable(address: str) -> bool:
    from huggingface_hub import get_hf_file_metadata

    for pause in (*_RETRY_SECONDS, None):
        try:
            return bool(get_hf_file_metadata(address))
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
        if status not in _TRANSIENT_STATUSES or pause is None:
            break
        log.warning("Hugging Face answered %d; trying again in %g s", status, pause)
        time.sleep(pause)
    return False

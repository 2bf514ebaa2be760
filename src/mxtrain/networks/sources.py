"""Reads a saved model's files: weights, and any symbol and metadata next to them."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from mxtrain.job.archives import is_tar, unpack_archive
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.files import read_json, visible_files
from mxtrain.model.card import CARD_NAME, ModelCard
from mxtrain.networks.symbols import read_symbol
from mxtrain.runtime.mxnet_import import mx

_NUMBERED = re.compile(r"(.*)-(\d{4,})\.params", re.IGNORECASE)
_SHAPES = "model-shapes.json"


@dataclass(frozen=True)
class SavedModel:
    name: str
    arrays: dict[str, NDArray[Any]] = field(repr=False)
    symbol: Any = None
    card: ModelCard | None = None
    """Present for a model that mxtrain exported."""
    from_pytorch: bool = False
    shapes: Any = None
    """The content of model-shapes.json, in which AWS's images keep the input's name and shape."""


def read_model_channel(path: Path, load_epoch: int | None, prefix: str | None = None) -> SavedModel:
    """Read the model in a channel. A `prefix` chooses among several in one folder."""
    files = visible_files(path) if prefix is None else _files_of_prefix(path, prefix)
    archives = [file for file in files if is_tar(file)]
    if len(archives) == 1 and not _weight_files(files):
        with tempfile.TemporaryDirectory() as folder:
            unpack_archive(archives[0], Path(folder))
            return _read_files(archives[0], visible_files(Path(folder)), load_epoch)
    return _read_files(path, files, load_epoch)


def _files_of_prefix(folder: Path, prefix: str) -> list[Path]:
    own = rf"{re.escape(prefix)}(-symbol\.json|(-\d{{4,}})?\.params)|model-shapes\.json"
    names = rf"{own}|{CARD_NAME}" if prefix == "model" else own
    return sorted(file for file in folder.iterdir() if re.fullmatch(names, file.name))


def _weight_files(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in (".params", ".safetensors")]


def _read_files(origin: Path, files: list[Path], load_epoch: int | None) -> SavedModel:
    file = _choose(origin, _weight_files(files), load_epoch)
    numbered = _NUMBERED.fullmatch(file.name)
    symbol, card, shapes = (
        _part_of(file, name, files)
        for name in (f"{numbered[1] if numbered else file.stem}-symbol.json", CARD_NAME, _SHAPES)
    )
    return SavedModel(
        file.name,
        read_arrays(file),
        symbol=read_symbol(symbol) if symbol else None,
        card=ModelCard.read(card) if card else None,
        from_pytorch=file.suffix.lower() == ".safetensors",
        shapes=read_json(shapes) if shapes else None,
    )


def _part_of(weights: Path, name: str, files: list[Path]) -> Path | None:
    """Find the model's file called `name`: beside the weights, or else anywhere in `files`."""
    named = [file for file in files if file.name.lower() == name.lower()]
    if beside := [file for file in named if file.parent == weights.parent]:
        return beside[-1]
    others = {file.parent for file in _weight_files(files)}
    named = [file for file in named if file.parent not in others]
    if len(named) > 1:
        raise UserError(
            f"There are {len(named)} files named {name}, and none is beside {weights.name}. Put "
            "the model's files in one folder."
        )
    return named[0] if named else None


def _choose(origin: Path, files: list[Path], load_epoch: int | None) -> Path:
    numbered = {file: match for file in files if (match := _NUMBERED.fullmatch(file.name))}
    series = {(file.parent, match[1]) for file, match in numbered.items()}
    chosen = files
    if load_epoch is not None:
        chosen = [file for file, match in numbered.items() if int(match[2]) == load_epoch]
    elif len(numbered) == len(files) and len(series) == 1:
        # mxtrain saves its final weights as number 0, next to the snapshots of single epochs.
        pick = min if files[0].with_name(CARD_NAME).exists() else max
        chosen = [pick(numbered, key=lambda file: int(numbered[file][2]))]
    if len(chosen) == 1:
        return chosen[0]
    wanted = "one set of weights" if load_epoch is None else f"weights for load_epoch={load_epoch}"
    raise UserError(
        f"{origin} must contain {wanted}: a model.tar.gz, a .params or a .safetensors file. "
        f"It contains {some_of([file.name for file in files]) or 'none'}."
    )


def read_arrays(file: Path, content: bytes | None = None) -> dict[str, NDArray[Any]]:
    """Reads a weights file. Pass `content` for a safetensors file that was already read."""
    try:
        if file.suffix.lower() == ".params":
            arrays = {name: array.asnumpy() for name, array in mx.nd.load(str(file)).items()}
        else:
            arrays = safetensors.numpy.load(content or file.read_bytes())
    except (mx.MXNetError, SafetensorError, AttributeError, TypeError, ValueError, MemoryError):
        # A damaged file may ask for any amount of memory. This raises only if memory is short.
        np.empty(2 * file.stat().st_size, np.uint8)
        raise UserError(
            f"{file.name} is truncated or corrupt, or does not contain named float arrays. "
            "Copy it again."
        ) from None
    if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise UserError(
            f"{file.name} has NaN or infinity in {some_of(broken)}. Use an earlier checkpoint."
        )
    # A quantized model's weights are integers, and so may a block's constants be.
    kept = "iu" if file.suffix.lower() == ".params" else ""
    return {
        re.sub(r"^(arg|aux):", "", name): a if a.dtype.kind in kept else a.astype(np.float32)
        for name, a in arrays.items()
    }

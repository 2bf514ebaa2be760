"""Writes a model that stock MXNet and AWS's default inference handler load."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.job.files import json_bytes, read_json, replacing_together
from mxtrain.job.logs import log
from mxtrain.job.output_folder import model_files
from mxtrain.model.card import CARD_NAME, ModelCard, output_names
from mxtrain.model.onnx_export import Weights, export_onnx
from mxtrain.runtime.mxnet_import import mx

_ONNX = "model.onnx"


def export_model(
    folder: Path,
    symbol_json: str,
    weights: Weights,
    card: ModelCard,
    snapshots: Iterable[tuple[int, Weights]] = (),
    *,
    with_onnx: bool = False,
) -> None:
    """Writes the model's files, replacing an earlier model only once all of them are on disk.

    model.json is written last, so a folder that has it contains one complete model.
    """
    symbol, onnx_failure = mx.sym.load_json(symbol_json), None
    card = card.model_copy(update={"outputs": card.outputs or output_names(symbol)})
    with replacing_together(folder, obsolete=_earlier_files(folder)) as stage:
        written: list[str] = []

        def new(name: str) -> Path:
            written.append(name)
            return stage(name)

        _write_params(new("model-0000.params"), symbol, weights, card)
        for number, snapshot in snapshots:
            _write_params(new(f"model-{number:04d}.params"), symbol, snapshot, card)
        new("model-symbol.json").write_bytes(symbol_json.encode())
        shapes = [{"name": name, "shape": [1, *each.shape]} for name, each in card.inputs.items()]
        new("model-shapes.json").write_bytes(json_bytes(shapes))
        if with_onnx:
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    difference = export_onnx(
                        file := Path(scratch, _ONNX), symbol_json, weights, card
                    )
                    shutil.copyfile(file, new(_ONNX))
                log.info("Wrote %s; onnxruntime matches MXNet to %.1g", _ONNX, difference)
            except UserError as error:  # the MXNet model is still usable
                onnx_failure = error
        stage(CARD_NAME).write_bytes(json_bytes(card.model_dump(mode="json") | {"files": written}))
    if onnx_failure:
        raise onnx_failure


def _earlier_files(folder: Path) -> list[Path]:
    """The files of the last export. The oldest models do not list them, so go by file name."""
    try:
        listed = read_json(folder / CARD_NAME).get("files")
    except (UserError, AttributeError):
        return []
    # `mxtrain export` may have added an ONNX file, which must not outlive its weights.
    return [f for f in model_files(folder) if listed is None or f.name in (*listed, _ONNX)]


def _write_params(file: Path, symbol: Any, weights: Weights, card: ModelCard) -> None:
    names = {f"arg:{name}": name for name in symbol.list_arguments() if name not in card.inputs}
    names |= {f"aux:{name}": name for name in symbol.list_auxiliary_states()}
    arrays = {key: mx.nd.array(weights[name], mx.cpu(), "float32") for key, name in names.items()}
    file.touch()  # Python's error says why a folder is not writable; MXNet's does not
    try:
        mx.nd.save(str(file), arrays)
        mx.nd.load(str(file))  # MXNet ignores an error at close, which could truncate the file
    except mx.MXNetError:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None

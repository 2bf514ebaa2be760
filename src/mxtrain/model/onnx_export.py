"""Exports a model to ONNX. The file is written only if onnxruntime's outputs match MXNet's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mxtrain.job.files import write_whole
from mxtrain.model.card import ModelCard
from mxtrain.runtime.extras import require_extras

Weights = Mapping[str, NDArray[Any]]


def export_onnx(file: Path, symbol_json: str, weights: Weights, card: ModelCard) -> float:
    """Returns the largest difference between onnxruntime's outputs and MXNet's."""
    require_extras(onnx="Exporting to ONNX")
    from mxtrain.model.onnx.verified import verified_model

    content, difference = verified_model(symbol_json, weights, card)
    write_whole(file, content)
    return difference

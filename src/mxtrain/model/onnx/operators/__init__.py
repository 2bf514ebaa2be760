"""Converters for the operators that MXNet's converters omit, reject or get wrong.

Each converter's docstring says why it is needed. Any other operator goes to MXNet's converter.
"""

from mxtrain.model.onnx.node import Converter
from mxtrain.model.onnx.operators import (
    boxes,
    elementwise,
    indexing,
    layers,
    reductions,
    resizing,
    sequences,
    shapes,
)

CONVERTERS: dict[str, Converter] = {
    name: converter
    for module in (boxes, elementwise, indexing, layers, reductions, resizing, sequences, shapes)
    for name, converter in module.CONVERTERS.items()
}

"""Options that describe a model that has no model.json."""

import re
from collections.abc import Iterable

from mxtrain.job.errors import UserError, excerpt

BARE_MODEL_OPTIONS = (
    *("image_shape", "resize", "image_fit", "normalization", "rgb_mean", "rgb_std"),
    "num_classes",
)
_SHAPE = re.compile(r"(?:([^=]+)=)?([1-9]\d{0,6}(?:[,x][1-9]\d{0,6}){0,7})?")

Shape = tuple[int, ...]


def parse_input_shapes(texts: Iterable[str]) -> Shape | dict[str, Shape] | None:
    """Parses `3,224,224`, or a `NAME=16` for each input, separated by spaces or semicolons."""
    shapes: dict[str, Shape] = {}
    for text in " ".join(texts).replace(";", " ").split():
        if not (found := _SHAPE.fullmatch(text)) or "" in shapes or (shapes and not found[1]):
            raise UserError(
                f"input_shape={excerpt(text)}: expected one sample's sizes separated by commas, "
                "such as 3,224,224. For several inputs, pass NAME=SIZES for each."
            )
        shapes[found[1] or ""] = tuple(map(int, re.findall(r"\d+", found[2] or "")))
    return shapes.get("") or shapes or None
